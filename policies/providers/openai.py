"""The provider for OpenAI and OpenAI-compatible servers, which uses the `openai` SDK."""

from typing import Any

import httpx2
import openai
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion
from pydantic_ai.providers.openai import OpenAIProvider as PydanticAIProvider

from bbo_env.policies.providers.base import ModelSettings, Reply, Request, RequestOptions, Transport, Usage
from bbo_env.policies.providers.endpoint import Endpoint
from bbo_env.policies.providers.model_validation import (
    check_effort,
    check_not_retired,
    make_unsupported_option_error,
    make_unsupported_thinking_error,
)
from bbo_env.policies.providers.moderation import is_content_policy_error
from bbo_env.policies.providers.remote import BLOCKED_REPLY, RemoteProvider, make_reply
from bbo_env.policies.providers.retry import AttemptError

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh")
_NON_REASONING_PREFIXES = ("gpt-3", "gpt-4", "chatgpt-4")
# Any other reason, such as length or model_length, maps to "cut_off".
_OUTCOME_BY_FINISH_REASON = {
    **dict.fromkeys(("stop", "stop_sequence", "end_turn", "eos", "eos_token")),
    "content_filter": "blocked",
}


class OpenAIProvider(RemoteProvider):
    """Calls the Chat Completions API."""

    key_variables = ("OPENAI_API_KEY",)
    url_variable = "OPENAI_BASE_URL"

    def __init__(self, settings: ModelSettings, transport: Transport) -> None:
        super().__init__(settings, transport)
        profile: Any = PydanticAIProvider.model_profile(settings.name)
        # No prompt extends an earlier one, so the implicit cache write would be billed and never read.
        # This cannot change a reply, so it is not part of the sealed `request_options`.
        self._cache_options: RequestOptions = {}
        if profile.get("openai_supports_prompt_cache_breakpoints") and not settings.has_own_server:
            self._cache_options = {"prompt_cache_options": {"mode": "explicit"}}

    @classmethod
    def get_request_variants(cls, settings: ModelSettings) -> list[RequestOptions]:
        profile: Any = PydanticAIProvider.model_profile(settings.name)
        check_not_retired(settings, profile)
        common_options = {} if settings.temperature is None else {"temperature": settings.temperature}
        if profile.get("openai_supports_reasoning"):
            limit_parameters = ["max_completion_tokens"]
            efforts = _get_known_model_efforts(settings, profile)
        else:
            # Some servers ignore `max_completion_tokens`, and every reasoning model rejects `max_tokens`.
            limit_parameters = ["max_tokens", "max_completion_tokens"]
            efforts = _get_unknown_model_efforts(settings)
        return [
            common_options
            | {limit_parameter: settings.max_tokens}
            | ({"reasoning_effort": effort} if effort else {})
            for effort in efforts
            for limit_parameter in limit_parameters
        ]

    def connect(self, endpoint: Endpoint, http_client: httpx2.Client) -> openai.OpenAI:
        # The URL is explicit, because the SDK would use an empty environment variable as its URL.
        url = endpoint.url or "https://api.openai.com/v1"
        return openai.OpenAI(api_key=endpoint.key, base_url=url, http_client=http_client, max_retries=0)

    def ask(self, request: Request) -> Reply:
        system = [{"role": "system", "content": request.system}] if request.system else []
        messages = [*system, {"role": "user", "content": request.prompt}]
        options = self.request_options | self._cache_options
        try:
            return _parse_completion(
                self.client.chat.completions.create(model=self.model, messages=messages, **options)
            )
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if "prompt_cache_options" not in options or "prompt_cache_options" not in error.response.text:
                raise
        self._cache_options = {}  # a gateway rejected `prompt_cache_options`, so stop sending it
        return self.ask(request)


def _get_known_model_efforts(settings: ModelSettings, profile: RequestOptions) -> list[str | None]:
    """Return the `reasoning_effort` values to try for a known reasoning model. None omits the parameter."""
    supported = [effort for effort in _EFFORTS if effort in profile.get("openai_reasoning_efforts", _EFFORTS)]
    if not profile.get("openai_supports_reasoning_effort_none"):
        supported = [effort for effort in supported if effort != "none"]
    if not profile.get("openai_supports_minimal_reasoning_effort"):
        supported = [effort for effort in supported if effort != "minimal"]
    check_effort(settings, [effort for effort in supported if effort != "none"])
    uses_reasoning = settings.thinking or "none" not in supported
    if uses_reasoning and settings.temperature is not None:
        raise make_unsupported_option_error(
            settings, "temperature", "it has no effect while reasoning is enabled"
        )
    if settings.thinking:
        return [settings.effort or ("medium" if "medium" in supported else None)]
    return [*supported[:2], None]


def _get_unknown_model_efforts(settings: ModelSettings) -> list[str | None]:
    """Return the `reasoning_effort` values to try for any other model, such as an Azure deployment."""
    if settings.name.startswith(_NON_REASONING_PREFIXES) and not settings.has_own_server:
        if settings.thinking:
            raise make_unsupported_thinking_error(settings)
        return [None]
    return [settings.effort or "medium"] if settings.thinking else ["none", "minimal", "low", None]


def _parse_completion(completion: ChatCompletion) -> Reply:
    choice = completion.choices[0] if completion.choices else None
    # Gateways report upstream errors with status 200.
    if error := getattr(completion, "error", None) or getattr(choice, "error", None):
        if is_content_policy_error(error):
            return BLOCKED_REPLY
        raise AttemptError(str(error), is_transient=True, may_be_billed=choice is not None)
    if choice and choice.finish_reason in ("error", "abort"):
        reason = f"the server ended the reply with `{choice.finish_reason}`."
        raise AttemptError(reason, is_transient=True, may_be_billed=True)
    usage = _parse_usage(completion.usage) if completion.usage else None
    outcome = _OUTCOME_BY_FINISH_REASON.get(
        str((choice and choice.finish_reason) or "stop").lower(), "cut_off"
    )
    if not (choice and choice.message):
        return make_reply("", outcome, usage, completion.model)
    message = choice.message
    thoughts = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return make_reply(
        _extract_text(message.content) or message.refusal or "",
        "refused" if message.refusal else outcome,
        usage,
        completion.model,
        _extract_text(thoughts) or _extract_text(message.content, "thinking"),
    )


def _extract_text(content: Any, part_type: str = "text") -> str:
    """Return the `part_type` text in `content`: a string or, on some servers, a list of typed parts."""
    if isinstance(content, list):
        return "".join(
            _extract_text(part.get(part_type) if isinstance(part, dict) else part) for part in content
        )
    return content if isinstance(content, str) and part_type == "text" else ""


def _parse_usage(sdk_usage: CompletionUsage) -> Usage:
    prompt_tokens = sdk_usage.prompt_tokens or 0
    completion_tokens = sdk_usage.completion_tokens or 0
    reasoning_tokens = getattr(sdk_usage.completion_tokens_details, "reasoning_tokens", None) or 0
    # Some servers exclude reasoning tokens from `completion_tokens`, but still bill them.
    excluded_tokens = max(
        (sdk_usage.total_tokens or 0) - prompt_tokens - completion_tokens,
        reasoning_tokens if reasoning_tokens > completion_tokens else 0,
    )
    return Usage(
        input_tokens=prompt_tokens,
        output_tokens=completion_tokens + excluded_tokens,
        thinking_tokens=reasoning_tokens or excluded_tokens,
        cached_tokens=getattr(sdk_usage.prompt_tokens_details, "cached_tokens", None) or 0,
        cache_write_tokens=getattr(sdk_usage.prompt_tokens_details, "cache_write_tokens", None) or 0,
    )
