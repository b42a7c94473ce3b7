"""The provider for Gemini, which uses the `google-genai` SDK, directly or on Vertex."""

import math
import os
import re
from typing import Any

import httpx2
from google import genai
from google.genai import types
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.profiles.google import GOOGLE_THINKING_LEVEL_SCALE, GOOGLE_THINKING_LEVELS
from pydantic_ai.providers.google import GoogleProvider

from bbo_env.policies.providers.base import ModelSettings, Outage, Reply, Request, RequestOptions, Usage
from bbo_env.policies.providers.connection import get_tls_context, make_http_client
from bbo_env.policies.providers.endpoint import Endpoint, load_vertex_credentials
from bbo_env.policies.providers.model_validation import (
    check_effort,
    check_not_retired,
    make_unsupported_option_error,
    make_unsupported_thinking_error,
)
from bbo_env.policies.providers.remote import RemoteProvider, make_reply
from bbo_env.policies.providers.retry import AttemptError
from bbo_env.policies.providers.spending import charge_lost_attempt, estimate_max_usage, get_or_estimate_usage

_CONTENT_FILTER_REASONS = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MODEL_ARMOR",
    "ESCALATION",
)
# Any other reason, such as MAX_TOKENS or MALFORMED_RESPONSE, maps to "cut_off".
_OUTCOME_BY_FINISH_REASON = {"STOP": None, **dict.fromkeys(_CONTENT_FILTER_REASONS, "blocked")}
_MIN_THINKING_BUDGET = 128
_MAX_REQUESTS_PER_REPLY = 32


class _PartialReply(Reply):
    """A reply that reached the service's token limit for one request, and can be continued."""

    continuation_token: bytes


class _ContinuationRequest(Request):
    """A request for the next part of a `_PartialReply`."""

    continuation_token: bytes
    max_output_tokens: int


class GeminiProvider(RemoteProvider):
    """Calls `generateContent`, and joins the parts of a continued reply."""

    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    vertex_url_variable = "GOOGLE_VERTEX_BASE_URL"

    @classmethod
    def get_request_variants(cls, settings: ModelSettings) -> list[RequestOptions]:
        profile = _load_model_profile(settings)
        check_not_retired(settings, profile)
        common_options: RequestOptions = {"max_output_tokens": settings.max_tokens}
        if settings.temperature is not None:
            if profile.get("google_ignores_sampling_params"):
                raise make_unsupported_option_error(settings, "temperature", "it would ignore it")
            common_options["temperature"] = settings.temperature
        if settings.code_execution:
            common_options["tools"] = [{"code_execution": {}}]
        if profile.get("supports_thinking"):
            return [
                common_options | {"thinking_config": config}
                for config in _get_thinking_configs(settings, profile)
            ]
        if settings.thinking:
            raise make_unsupported_thinking_error(settings)
        return [common_options]

    def connect(self, endpoint: Endpoint, http_client: httpx2.Client) -> genai.Client:
        return _create_genai_client(
            endpoint, http_client, self.transport.timeout, vertex=self.settings.vertex
        )

    def complete(self, request: Request) -> Reply:
        """Request a reply, and continue it for as long as the tokens reserved for the call allow."""
        replies = [super().complete(request)]
        while isinstance(last_reply := replies[-1], _PartialReply) and len(replies) < _MAX_REQUESTS_PER_REPLY:
            if (token_count := _count_remaining_tokens(self.settings, request, replies)) <= 0:
                break
            continuation = _ContinuationRequest(
                **vars(request),
                continuation_token=last_reply.continuation_token,
                max_output_tokens=token_count,
            )
            try:
                replies.append(super().complete(continuation))
            except Outage:
                charge_lost_attempt()  # the parts that were already received are billed
                raise
        return _join_replies(replies)

    def ask(self, request: Request) -> Reply:
        options = dict(self.request_options)
        if isinstance(request, _ContinuationRequest):
            options |= request.model_dump(include={"continuation_token", "max_output_tokens"})
        config = types.GenerateContentConfig(
            system_instruction=request.system or None,
            # Either of these would make further paid requests that no cap has counted.
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            **options,
        )
        return _parse_response(
            self.client.models.generate_content(model=self.model, contents=request.prompt, config=config)
        )

    def get_retry_delay(self, response: httpx2.Response) -> float:
        """Return the `retryDelay` in the error body, in seconds, or else the delay in the headers."""
        delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', response.text)
        return float(delay[1]) if delay else super().get_retry_delay(response)


def _create_genai_client(
    endpoint: Endpoint, http_client: httpx2.Client, timeout: float, *, vertex: bool
) -> genai.Client:
    tls_options = {"verify": get_tls_context()}  # for the SDK's other HTTP clients, which are unused
    options = types.HttpOptions(
        base_url=endpoint.url,
        timeout=math.ceil(timeout * 1000),  # in milliseconds; the SDK also sends it as X-Server-Timeout
        httpx_client=http_client,
        client_args=tls_options,
        async_client_args={**tls_options, "ssl": get_tls_context()},
    )
    if not vertex:
        return genai.Client(enterprise=False, api_key=endpoint.key, http_options=options)
    credentials, project = load_vertex_credentials(endpoint, "GOOGLE_CLOUD_PROJECT")
    location = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
    return genai.Client(
        enterprise=True, credentials=credentials, project=project, location=location, http_options=options
    )


def _load_model_profile(settings: ModelSettings) -> Any:
    """Return the model's pydantic-ai profile.

    pydantic-ai requires a client to distinguish Vertex from the Gemini API. This client has no credentials
    and sends no request.
    """
    keyless_endpoint = Endpoint(None, is_trusted=False)
    with make_http_client(keyless_endpoint, timeout=1) as http_client:
        client = _create_genai_client(keyless_endpoint, http_client, timeout=1, vertex=settings.vertex)
        return GoogleModel(settings.name, provider=GoogleProvider(client=client)).profile


def _get_thinking_configs(settings: ModelSettings, profile: RequestOptions) -> list[RequestOptions]:
    """Return the candidate values of `thinking_config`, in order of preference."""
    if not profile.get("google_supports_thinking_level"):
        check_effort(settings, [])
        if settings.thinking:
            return [{"thinking_budget": -1, "include_thoughts": True}]
        return [{"thinking_budget": _MIN_THINKING_BUDGET if profile.get("thinking_always_enabled") else 0}]
    supported_levels = profile.get("google_thinking_levels", GOOGLE_THINKING_LEVELS)
    levels: list[str] = [level for level in GOOGLE_THINKING_LEVEL_SCALE if level in supported_levels]
    check_effort(settings, [level.lower() for level in levels])
    if settings.thinking:
        # The level is explicit, because Lite models default to no thinking.
        levels = [(settings.effort or ("medium" if "MEDIUM" in levels else "high")).upper()]
    elif profile.get("google_disables_thinking_with_zero_budget"):
        return [{"thinking_budget": 0}]
    return [{"thinking_level": level, "include_thoughts": True} for level in levels[:2]]


def _parse_response(response: types.GenerateContentResponse) -> Reply:
    candidate = response.candidates[0] if response.candidates else types.Candidate()
    if candidate.finish_reason == "PUP_LIMITED_DISABLED":
        raise AttemptError(
            "Google has limited or disabled this account (PUP_LIMITED_DISABLED).", is_transient=False
        )
    parts = (candidate.content.parts if candidate.content else None) or []
    code_runs: list[tuple[str, str]] = []
    for part in parts:
        if part.executable_code:
            code_runs.append((part.executable_code.code or "", ""))
        if part.code_execution_result and code_runs:
            code_runs[-1] = (code_runs[-1][0], part.code_execution_result.output or "")
    finish_reason = candidate.finish_reason or ("CONTINUATION" if candidate.continuation_token else "STOP")
    outcome = _OUTCOME_BY_FINISH_REASON.get(finish_reason, "cut_off")
    if response.prompt_feedback and response.prompt_feedback.block_reason:
        outcome = "blocked"
    reply = make_reply(
        "".join(part.text or "" for part in parts if not part.thought),
        outcome,
        _parse_usage(response.usage_metadata) if response.usage_metadata else None,
        response.model_version,
        "".join(part.text or "" for part in parts if part.thought),
        code_runs,
    )
    if finish_reason == "CONTINUATION" and candidate.continuation_token:
        return _PartialReply(**vars(reply), continuation_token=candidate.continuation_token)
    return reply


def _count_remaining_tokens(settings: ModelSettings, request: Request, replies: list[Reply]) -> int:
    """Return the output tokens left in the call's reservation. Each continuation bills the prompt again."""
    reserved = estimate_max_usage(settings, request)
    usages = [get_or_estimate_usage(request.system + request.prompt, reply) for reply in replies]
    used = _sum_usage(usages)
    excess_input = max(0, used.input_tokens + usages[-1].input_tokens - reserved.input_tokens)
    return reserved.output_tokens - used.output_tokens - excess_input


def _join_replies(replies: list[Reply]) -> Reply:
    """Join the parts of a continued reply. The final part determines the outcome."""
    last_reply = replies[-1]
    usages = [reply.usage for reply in replies if reply.usage]
    joined = make_reply(
        "".join(reply.text for reply in replies),
        None if last_reply.outcome in ("answered", "empty") else last_reply.outcome,
        _sum_usage(usages) if len(usages) == len(replies) else None,
        last_reply.model_version,
        "".join(reply.thoughts for reply in replies),
        [(run.code, run.output) for reply in replies for run in reply.code_runs],
    )
    return joined.model_copy(update={"sent": last_reply.sent})


def _sum_usage(usages: list[Usage]) -> Usage:
    return Usage(**{name: sum(getattr(usage, name) for usage in usages) for name in Usage.model_fields})


def _parse_usage(sdk_usage: types.GenerateContentResponseUsageMetadata) -> Usage:
    thinking_tokens = sdk_usage.thoughts_token_count or 0
    return Usage(
        input_tokens=(sdk_usage.prompt_token_count or 0) + (sdk_usage.tool_use_prompt_token_count or 0),
        output_tokens=(sdk_usage.candidates_token_count or 0) + thinking_tokens,
        thinking_tokens=thinking_tokens,
        cached_tokens=sdk_usage.cached_content_token_count or 0,
    )
