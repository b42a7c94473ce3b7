"""Model prices, and spending caps that account for in-flight calls."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pydantic import Field
lazy import genai_prices
lazy from genai_prices.types import PriceCalculation

from bbo_env.errors import RunInterruptedError
from bbo_env.policies.providers.base import ModelSettings, Reply, Request, Usage
from bbo_env.schema import Record

DEFAULT_MAX_DOLLARS = 25.0
_PRICE_LIST_BY_PROVIDER = {"gemini": "google", "anthropic": "anthropic", "openai": "openai"}
# Set by `SpendingMeter.reserve_spend` in the calling thread, as retries occur inside `complete`.
_LOST_ATTEMPT_HANDLER: ContextVar[Callable[[], None]] = ContextVar("lost_attempt_handler")


class CapReachedError(RunInterruptedError):
    """The next call could exceed a spending cap. The caller appends instructions for raising the cap.

    Attributes:
        cap: The name of the cap: "calls", "tokens" or "dollars".
    """

    def __init__(self, cap: str, spent: float, limit: float) -> None:
        super().__init__(
            f"Stopped before a call that could pass the cap on {cap} ({spent:,.6g} of {limit:,.6g} spent)."
        )
        self.cap = cap


class Price(Record):
    """A model's prices, in dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


def is_billed(spec: str) -> bool:
    """Return whether calls to the model `spec` can cost money."""
    return not spec.startswith(("files:", "replay:"))


def estimate_max_usage(settings: ModelSettings, request: Request) -> Usage:
    """Return the usage to reserve for `request`: one input token per character, and `max_tokens`."""
    return Usage(input_tokens=len(request.system + request.prompt), output_tokens=settings.max_tokens)


def get_or_estimate_usage(input_text: str, reply: Reply) -> Usage:
    """Return the reported usage, or else an overestimate of one token per character."""
    return reply.usage or Usage(input_tokens=len(input_text), output_tokens=len(reply.text + reply.thoughts))


def charge_lost_attempt() -> None:
    """Charge an attempt that returned no reply, but may be billed, to the current call's caps, if any.

    This may block until other calls finish, so the caller must not hold a lock.

    Raises:
        CapReachedError: A further attempt could exceed a cap.
    """
    if handler := _LOST_ATTEMPT_HANDLER.get(None):
        handler()


def compute_cost(settings: ModelSettings, usage: Usage | None, prices: Mapping[str, Price]) -> float | None:
    """Return the cost of `usage` in dollars, or None if the usage or the price is unknown.

    `prices` is keyed by model spec, and takes precedence over the price lists of `genai-prices`.
    """
    if usage is None:
        return None
    if price := prices.get(settings.spec):
        return (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6
    calculation = _calculate_list_price(settings, settings.name, usage)
    return None if calculation is None else float(calculation.total_price)


def find_price_list_id(settings: ModelSettings, model_name: str) -> str | None:
    """Return the ID of `model_name` in the vendor's price list. Aliases and dated versions share an ID."""
    calculation = _calculate_list_price(settings, model_name, Usage())
    return None if calculation is None else calculation.model.id


def _calculate_list_price(settings: ModelSettings, model_name: str, usage: Usage) -> PriceCalculation | None:
    vendor = _PRICE_LIST_BY_PROVIDER.get(settings.spec.partition(":")[0])
    if vendor is None or settings.has_own_server:
        return None
    cache_read_tokens = min(usage.cached_tokens, usage.input_tokens)
    token_counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cache_read_tokens),
    )
    try:
        return genai_prices.calc_price(token_counts, model_name, provider_id=vendor)
    except LookupError:
        return None


@dataclass(frozen=True)
class Spend:
    """An amount of calls, tokens and dollars: spent, reserved, or allowed by the caps."""

    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def __add__(self, other: Spend) -> Spend:
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.dollars + other.dollars)


class SpendingMeter:
    """Enforces caps across threads, by reserving the maximum spend of every in-flight call."""

    def __init__(self, caps: Spend) -> None:
        self._caps = caps
        self._spent = Spend()
        self._reservations: list[Spend] = []
        self._condition = threading.Condition()

    def record_spend(self, spend: Spend) -> None:
        """Add `spend` to the total that counts against the caps."""
        with self._condition:
            self._spent += spend

    @contextmanager
    def reserve_spend(self, max_spend: Spend, record_lost_attempt: Callable[[], object]) -> Iterator[None]:
        """Reserve `max_spend` for each attempt of one call, blocking while other reservations prevent it.

        Args:
            max_spend: An upper bound on the spend of one attempt.
            record_lost_attempt: Called for an attempt that returned no reply but may be billed. It must
                call `record_spend`.

        Raises:
            CapReachedError: `max_spend` would exceed a cap, even without any other reservation.
        """
        with ExitStack() as reservation:

            def handle_lost_attempt() -> None:
                record_lost_attempt()
                reservation.close()
                reservation.enter_context(self._reserve_attempt(max_spend))

            reservation.enter_context(self._reserve_attempt(max_spend))
            with _LOST_ATTEMPT_HANDLER.set(handle_lost_attempt):
                yield

    @contextmanager
    def _reserve_attempt(self, max_spend: Spend) -> Iterator[None]:
        with self._condition:
            while cap := self._find_exceeded_cap(sum(self._reservations, self._spent + max_spend)):
                if not self._reservations:
                    raise CapReachedError(cap, getattr(self._spent, cap), getattr(self._caps, cap))
                self._condition.wait()
            self._reservations.append(max_spend)
        try:
            yield
        finally:
            with self._condition:
                self._reservations.remove(max_spend)
                self._condition.notify_all()

    def _find_exceeded_cap(self, total: Spend) -> str | None:
        return next((name for name, cap in vars(self._caps).items() if getattr(total, name) > cap), None)
