"""The provider for Claude, which uses the `anthropic` SDK, directly or on Vertex."""

import json
import os
from typing import Any

import anthropic
import httpx2
from anthropic.types import Message
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP
from pydantic_ai.providers.anthropic import AnthropicProvider as PydanticAIProvider

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import ModelSettings, Reply, Request, RequestOptions, Usage
from bbo_env.policies.providers.connection import restart_timeout
from bbo_env.policies.providers.endpoint import Endpoint, load_vertex_credentials
from bbo_env.policies.providers.model_validation import check_effort, check_not_retired
from bbo_env.policies.providers.moderation import is_content_policy_error
from bbo_env.policies.providers.remote import BLOCKED_REPLY, RemoteProvider, make_reply
from bbo_env.policies.providers.retry import AttemptError

_CODE_TOOL = {"name": "code_execution", "type": "code_execution_20250825"}
_ADAPTIVE_THINKING = {"thinking": {"type": "adaptive", "display": "summarized"}}
_MIN_THINKING_BUDGET = ANTHROPIC_THINKING_BUDGET_MAP["minimal"]
_MAX_UNSTREAMED_TOKENS = 21_333  # above this, the SDK expects over 10 minutes and requires streaming
# Any other reason, such as max_tokens, maps to "cut_off".
_OUTCOME_BY_FINISH_REASON = {
    "end_turn": None,
    "stop_sequence": None,
    "refusal": "refused",
    "pause_turn": "paused",
}


class AnthropicProvider(RemoteProvider):
    """Calls the Messages API, with streaming if `max_tokens` exceeds `_MAX_UNSTREAMED_TOKENS`."""

    key_variables = ("ANTHROPIC_API_KEY",)
    url_variable = "ANTHROPIC_BASE_URL"
    vertex_url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    http_client_class = anthropic.DefaultHttpxClient  # enables TCP keep-alive

    @classmethod
    def get_request_variants(cls, settings: ModelSettings) -> list[RequestOptions]:
        profile: Any = PydanticAIProvider.model_profile(settings.name)
        if not settings.vertex:  # Vertex has its own retirement dates
            check_not_retired(settings, profile)
        common_options: RequestOptions = {"max_tokens": settings.max_tokens}
        if settings.code_execution:
            common_options["tools"] = [_CODE_TOOL]
        variants = (
            _get_thinking_variants(settings, profile)
            if settings.thinking
            else _get_minimal_thinking_variants(profile)
        )
        return [common_options | variant for variant in variants]

    def connect(self, endpoint: Endpoint, http_client: httpx2.Client) -> Any:
        options: dict[str, Any] = {
            "http_client": http_client,
            "max_retries": 0,
            "timeout": self.transport.timeout,
        }
        if not self.settings.vertex:
            # The URL is explicit, because the SDK would use an empty environment variable as its URL.
            url = endpoint.url or "https://api.anthropic.com"
            return anthropic.Anthropic(api_key=endpoint.key, base_url=url, **options)
        credentials, project = load_vertex_credentials(endpoint, "ANTHROPIC_VERTEX_PROJECT_ID")
        region = os.environ.get("CLOUD_ML_REGION") or "global"
        return anthropic.AnthropicVertex(
            credentials=credentials, project_id=project, region=region, base_url=endpoint.url, **options
        )

    def ask(self, request: Request) -> Reply:
        arguments = {
            "model": self.model,
            "system": request.system or anthropic.omit,
            "messages": [{"role": "user", "content": request.prompt}],
            "timeout": self.transport.timeout,
            **self.request_options,
        }
        if self.settings.max_tokens <= _MAX_UNSTREAMED_TOKENS:
            return _parse_message(self.client.messages.create(**arguments))
        with self.client.messages.stream(**arguments) as stream:
            return _parse_stream(stream, self.transport.timeout)


def _get_minimal_thinking_variants(profile: RequestOptions) -> list[RequestOptions]:
    """Return the options for `thinking = false` that the model may support, least thinking first."""
    variants: list[RequestOptions] = [{"thinking": {"type": kind}} for kind in ("disabled", "between_tools")]
    variants.append(_ADAPTIVE_THINKING | {"output_config": {"effort": "low"}})
    if profile.get("thinking_always_enabled"):
        return variants[2:]
    return variants[1:] if profile.get("anthropic_disables_thinking_with_between_tools") else variants


def _get_thinking_variants(settings: ModelSettings, profile: RequestOptions) -> list[RequestOptions]:
    """Return the options for `thinking = true`: adaptive thinking if supported, or else a token budget."""
    is_known_model = profile.get("anthropic_max_output_tokens") is not None
    if is_known_model and not profile.get("anthropic_supports_adaptive_thinking"):
        return [_build_budget_options(settings)]
    highest_efforts = [
        effort
        for effort in ("xhigh", "max")
        if not is_known_model or profile.get(f"anthropic_supports_{effort}_effort")
    ]
    check_effort(settings, ["low", "medium", "high", *highest_efforts])
    return [_ADAPTIVE_THINKING | ({"output_config": {"effort": settings.effort}} if settings.effort else {})]


def _build_budget_options(settings: ModelSettings) -> RequestOptions:
    check_effort(settings, ["minimal", "low", "medium", "high", "xhigh"])
    budget = max(_MIN_THINKING_BUDGET, settings.max_tokens * 3 // 4)
    if settings.effort:
        budget = ANTHROPIC_THINKING_BUDGET_MAP[settings.effort]
    if budget >= settings.max_tokens:
        raise InputError(
            f"{settings.spec} has a thinking budget of {budget:,} tokens, so `max_tokens` must be higher, "
            f"got {settings.max_tokens:,}."
        )
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _parse_stream(stream: anthropic.MessageStream[Any], timeout: float) -> Reply:
    """Parse a streamed message. `timeout` applies to each event, in seconds, and pings do not restart it."""
    event_types: set[str] = set()
    try:
        for event in stream:
            event_types.add(event.type)
            restart_timeout(stream.response.request, timeout)
    except anthropic.APIStatusError as error:  # an error event, after status 200
        if is_content_policy_error(error.body):
            return BLOCKED_REPLY
        reason = f"the stream ended with the error {error.body}."
    else:
        if "message_stop" in event_types:
            return _parse_message(stream.get_final_message())
        reason = "the stream ended before `message_stop`."
    raise AttemptError(reason, is_transient=True, may_be_billed="message_start" in event_types)


def _parse_message(message: Message) -> Reply:
    blocks: list[Any] = message.content or []
    outputs = {
        block.tool_use_id: _extract_output(block.content)
        for block in blocks
        if block.type.endswith("_result")
    }
    return make_reply(
        "".join(block.text or "" for block in blocks if block.type == "text"),
        _OUTCOME_BY_FINISH_REASON.get(message.stop_reason or "end_turn", "cut_off"),
        _parse_usage(message.usage) if message.usage else None,
        message.model,
        "\n\n".join(block.thinking or "" for block in blocks if block.type == "thinking"),
        [
            (_extract_code(block), outputs.get(block.id, ""))
            for block in blocks
            if block.type == "server_tool_use"
        ],
    )


def _extract_code(call: Any) -> str:
    """Return the command of a shell tool call, or the JSON arguments of a file-editing tool call."""
    return call.input["command"] if call.name == "bash_code_execution" else json.dumps(call.input)


def _extract_output(result: Any) -> str:
    return result.stdout + result.stderr if hasattr(result, "stdout") else result.to_json(indent=None)


def _parse_usage(sdk_usage: anthropic.types.Usage) -> Usage:
    cache_read_tokens = sdk_usage.cache_read_input_tokens or 0
    cache_write_tokens = sdk_usage.cache_creation_input_tokens or 0
    details = sdk_usage.output_tokens_details
    return Usage(
        input_tokens=(sdk_usage.input_tokens or 0) + cache_write_tokens + cache_read_tokens,
        output_tokens=sdk_usage.output_tokens or 0,
        thinking_tokens=(details.thinking_tokens or 0) if details else 0,
        cached_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
    )
