"""The base class of HTTP providers, which converts the errors of an attempt to retries or an `Outage`."""

import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar

import httpx2

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import (
    MAX_REPLY_CHARACTERS,
    CodeRun,
    ModelSettings,
    Outage,
    Reply,
    Request,
    RequestOptions,
    Transport,
    Usage,
)
from bbo_env.policies.providers.connection import make_http_client
from bbo_env.policies.providers.endpoint import Endpoint, resolve_endpoint
from bbo_env.policies.providers.moderation import is_content_policy_error
from bbo_env.policies.providers.retry import (
    AttemptError,
    UnsupportedOptionsError,
    call_with_retries,
    is_transient,
    parse_retry_after,
)

MAX_REASON_CHARACTERS = 1000
_VARIANT_OPTION_PATTERN = re.compile(
    r"think|reasoning|effort|budget|max_tokens|max_completion_tokens", re.IGNORECASE
)
# These errors have status 429, like a rate limit, but persist for hours or until a payment.
_EXHAUSTED_QUOTA_PATTERN = re.compile(
    r"\w{0,60}(?:PerDay|per[ _]day|insufficient_quota|credit_balance|(?:hard|spend|usage)_limit)[\w-]{0,60}"
)
# These occur after the whole request was sent, so the model may have run.
_LOST_RESPONSE_ERRORS = (
    httpx2.ReadTimeout,
    httpx2.ReadError,
    httpx2.RemoteProtocolError,
    httpx2.DecodingError,
)
_GATEWAY_TIMEOUT_STATUSES = (504, 524)
BLOCKED_REPLY = Reply(text="", outcome="blocked")


class RemoteProvider(ABC):
    """Base class of providers that call a model over HTTP.

    A subclass sets the class variables, and implements `connect` and `ask`.

    Attributes:
        key_variables: The environment variables that may contain the API key, in order of precedence.
        url_variable: The environment variable that overrides the base URL.
        vertex_url_variable: The same for Vertex. Required only if the provider supports `vertex`.
        http_client_class: The class of the HTTP client that `connect` receives.
        request_variants: The remaining candidates for `request_options`, in order of preference.
        request_options: The options that `ask` must send.
    """

    key_variables: ClassVar[tuple[str, ...]]
    url_variable: ClassVar[str]
    vertex_url_variable: ClassVar[str]
    http_client_class: ClassVar[type[httpx2.Client]] = httpx2.Client

    def __init__(self, settings: ModelSettings, transport: Transport) -> None:
        self.settings = settings
        self.transport = transport
        self.name, _, self.model = settings.spec.partition(":")
        self.request_variants = self.get_request_variants(settings)
        self.request_options = self.request_variants[0]
        self._negotiation_lock = threading.Lock()
        if settings.vertex:
            self.endpoint = resolve_endpoint(settings.base_url, self.vertex_url_variable)
        else:
            self.endpoint = resolve_endpoint(settings.base_url, self.url_variable, self.key_variables)
        http_client = make_http_client(self.endpoint, transport.timeout, self.http_client_class)
        weakref.finalize(self, http_client.close)
        self.client = self.connect(self.endpoint, http_client)

    @classmethod
    def get_request_variants(cls, settings: ModelSettings) -> list[RequestOptions]:
        """Return the candidate request options for `settings`, in order of preference. Needs no API key.

        There are several if the model's name does not determine which it accepts. Rejected requests are not
        billed, and the first accepted variant is used for all later calls.

        Raises:
            InputError: The model is retired, or cannot apply one of the settings.
        """
        return [{}]

    @abstractmethod
    def connect(self, endpoint: Endpoint, http_client: httpx2.Client) -> Any:
        """Create the SDK's client on top of `http_client`, with the SDK's own retries disabled."""

    @abstractmethod
    def ask(self, request: Request) -> Reply:
        """Make one attempt with `self.request_options`, and let the SDK's exceptions propagate."""

    def get_retry_delay(self, response: httpx2.Response) -> float:
        """Return the delay that `response` requests before a retry, in seconds, or 0."""
        with suppress(ValueError):
            return max(0.0, float(response.headers.get("retry-after-ms", "")) / 1000)
        return parse_retry_after(response.headers.get("retry-after", ""))

    def complete(self, request: Request) -> Reply:
        """Send `request` with retries. Raises `Outage`, with the API key redacted, if no reply arrives."""
        try:
            return call_with_retries(lambda: self._run_attempt(request), self.name, self.transport)
        except AttemptError as error:
            reason = error.reason.replace(self.endpoint.key, "[key]")
            reason = "".join(c if c.isprintable() else " " for c in reason[: 2 * MAX_REASON_CHARACTERS])
            raise Outage(f"{self.settings.spec} gave no reply: {reason}") from None

    def pin_request_options(self, options: RequestOptions) -> None:
        """Use `options` for all later requests.

        They may come from an untrusted run record, so they must be one of `request_variants`.
        """
        if options not in self.request_variants:
            raise InputError(
                f"This run asked {self.settings.spec} with {options}, and would now ask with "
                f"{self.request_options}. "
                "Resume it with the versions of bbo-env and pydantic-ai-slim that began it."
            )
        self.request_options = options
        self.request_variants = [options]

    def _run_attempt(self, request: Request) -> Reply:
        with self._negotiation_lock:
            if len(self.request_variants) > 1:
                return self._negotiate_options(request)
        return self._send_and_classify_errors(request)

    def _negotiate_options(self, request: Request) -> Reply:
        """Try each request variant in order, and pin the first that the service accepts."""
        for options in self.request_variants:
            self.request_options = options
            try:
                reply = self._send_and_classify_errors(request)
            except UnsupportedOptionsError as error:
                last_error = error
            else:
                # A content filter may block the prompt before the service validates the options.
                if reply.outcome != "blocked" or reply.usage:
                    self.pin_request_options(options)
                return reply
        raise last_error

    def _send_and_classify_errors(self, request: Request) -> Reply:
        try:
            return self.ask(request).model_copy(update={"sent": self.request_options})
        except AttemptError:
            raise
        except Exception as error:
            if isinstance(response := getattr(error, "response", None), httpx2.Response):
                if is_content_policy_error(response.text):
                    return BLOCKED_REPLY.model_copy(update={"sent": self.request_options})
                raise self._classify_http_error(response) from None
            cause = error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error
            raise AttemptError(
                f"{type(cause).__name__}: {cause}",
                is_transient=isinstance(cause, httpx2.TransportError),
                may_be_billed=isinstance(cause, _LOST_RESPONSE_ERRORS),
            ) from None

    def _classify_http_error(self, response: httpx2.Response) -> AttemptError:
        status = response.status_code
        retry_delay = self.get_retry_delay(response)
        token = response.request.headers.get("authorization", "").removeprefix("Bearer ")
        # Some services quote part of an invalid key, so the body of a 401 response is omitted.
        body = "the credentials were refused" if status == 401 else response.text
        body = " ".join(body.replace(token or self.endpoint.key, "[key]").split())
        reason = f"HTTP {status}, {body[:MAX_REASON_CHARACTERS].rstrip('.')}."
        if status in (400, 422) and _VARIANT_OPTION_PATTERN.search(body):
            return UnsupportedOptionsError(reason, is_transient=False)
        if status == 429 and (quota := _EXHAUSTED_QUOTA_PATTERN.search(body, 0, 100_000)):
            return AttemptError(f"a quota is exhausted ({quota[0]}). {reason}", is_transient=False)
        if retry_delay:
            reason += f" The server requested a retry delay of {retry_delay:.0f} s."
        if status in (401, 403):
            reason += f" {self._format_credentials_hint()}"
        return AttemptError(
            reason,
            is_transient=is_transient(response),
            retry_after=retry_delay,
            may_be_billed=status in _GATEWAY_TIMEOUT_STATUSES,
        )

    def _format_credentials_hint(self) -> str:
        if not self.endpoint.is_trusted:
            variable = self.vertex_url_variable if self.settings.vertex else self.url_variable
            return f"No key is sent to a `base_url` unless {variable} is set to the same URL."
        if self.settings.vertex:
            return "Check your Google Cloud login."
        return f"Check {' or '.join(self.key_variables)}."


def make_reply(
    text: str,
    outcome: str | None,
    usage: Usage | None,
    model_version: str | None,
    thoughts: str = "",
    code_runs: Iterable[tuple[str, str]] = (),
) -> Reply:
    """Build a `Reply` from the fields of an SDK response.

    Args:
        text: The reply text. Above `MAX_REPLY_CHARACTERS` it is truncated, and the outcome is "cut_off".
        outcome: A value of `Reply.outcome`, or None if the model ended its turn normally.
        usage: The token counts, if reported.
        model_version: The model version, if reported.
        thoughts: The model's thinking, or its summary.
        code_runs: Pairs of executed code and its output.

    Raises:
        AttemptError: `text`, `outcome`, `usage` and `model_version` are all empty.
    """
    if not (text or outcome or usage or model_version):  # the response came from a gateway, not a model
        raise AttemptError("the response contains no reply.", is_transient=True)
    if len(text) > MAX_REPLY_CHARACTERS:
        outcome = "cut_off"
    return Reply.model_validate(
        {
            "text": _sanitize_text(text),
            "outcome": outcome or ("answered" if text.strip() else "empty"),
            "thoughts": _sanitize_text(thoughts),
            "code_runs": [
                CodeRun(code=_sanitize_text(code), output=_sanitize_text(output))
                for code, output in code_runs
            ],
            "usage": usage,
            "model_version": model_version or None,
        }
    )


def _sanitize_text(text: str) -> str:
    """Truncate `text`, and replace lone surrogates, which are valid in JSON but not in UTF-8."""
    return text[:MAX_REPLY_CHARACTERS].encode(errors="replace").decode()
