"""Retries with exponential backoff, and the concurrency limit of each provider."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx2
import tenacity

from bbo_env.policies.providers.base import Transport
from bbo_env.policies.providers.spending import charge_lost_attempt

INITIAL_BACKOFF_SECONDS = 0.5  # doubles with each attempt
MAX_RETRY_AFTER_SECONDS = 120.0  # a longer requested delay is treated as an outage


@dataclass
class AttemptError(Exception):
    """One attempt returned no reply.

    Attributes:
        reason: The error description. It may contain the API key, so redact it before display.
        is_transient: Whether a retry may succeed.
        retry_after: The delay that the provider requested, in seconds.
        may_be_billed: Whether the model may have run, as when the response timed out.
    """

    reason: str
    is_transient: bool
    retry_after: float = 0.0
    may_be_billed: bool = False


class UnsupportedOptionsError(AttemptError):
    """The service rejected the request's thinking or token-limit parameters."""


def is_transient(response: httpx2.Response) -> bool:
    """Return whether to retry, from the `x-should-retry` header if present, or else the status code."""
    if (header := response.headers.get("x-should-retry")) in ("true", "false"):
        return header == "true"
    return response.status_code in (408, 409, 429) or response.status_code >= 500


def parse_retry_after(retry_after: str) -> float:
    """Parse a Retry-After header, a number or an HTTP date, as a delay in seconds. Returns 0 if invalid."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0


class _ConcurrencyLimiter:
    """A semaphore whose limit is passed per call, because callers may have different `Transport` values."""

    def __init__(self) -> None:
        self._active_count = 0
        self._condition = threading.Condition()

    @contextmanager
    def acquire_slot(self, max_concurrency: int) -> Iterator[None]:
        """Block until fewer than `max_concurrency` slots are in use, and hold one within the context."""
        with self._condition:
            self._condition.wait_for(lambda: self._active_count < max_concurrency)
            self._active_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify()


_LIMITER_BY_PROVIDER: dict[str, _ConcurrencyLimiter] = {}


def call_with_retries[T](run_attempt: Callable[[], T], provider_name: str, transport: Transport) -> T:
    """Call `run_attempt` under the concurrency limit until it succeeds, or raise its last `AttemptError`."""
    limiter = _LIMITER_BY_PROVIDER.setdefault(provider_name, _ConcurrencyLimiter())

    def run_limited_attempt() -> T:
        try:
            with limiter.acquire_slot(transport.concurrency):
                return run_attempt()
        except AttemptError as error:
            if error.may_be_billed:
                charge_lost_attempt()
            raise

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_retryable),
        stop=tenacity.stop_after_attempt(transport.attempts),
        wait=_compute_retry_delay,
        reraise=True,
    )(run_limited_attempt)


def _is_retryable(error: BaseException) -> bool:
    return (
        isinstance(error, AttemptError)
        and error.is_transient
        and error.retry_after <= MAX_RETRY_AFTER_SECONDS
    )


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, AttemptError)
    # The jitter desynchronises the retries of calls that failed at the same time.
    backoff = tenacity.wait_random_exponential(
        INITIAL_BACKOFF_SECONDS, max=30, min=INITIAL_BACKOFF_SECONDS / 2
    )
    return error.retry_after + backoff(state)
