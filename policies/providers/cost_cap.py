"""A provider with a spending cap in dollars, for calls outside a run."""

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import ModelSettings, Provider, Reply, Request, Usage
from bbo_env.policies.providers.model_validation import check_not_rerouted
from bbo_env.policies.providers.registry import make_provider
from bbo_env.policies.providers.spending import (
    DEFAULT_MAX_DOLLARS,
    Spend,
    SpendingMeter,
    compute_cost,
    estimate_max_usage,
    get_or_estimate_usage,
    is_billed,
)


def make_capped_provider(model: str | ModelSettings, max_dollars: float | None = None) -> Provider:
    """Build a provider whose `complete` raises `CapReachedError` if the call could exceed the cap.

    Args:
        model: A model spec or model settings.
        max_dollars: The cap on the total cost. The default is `DEFAULT_MAX_DOLLARS` if the model's price is
            known, and no cap otherwise.
    """
    settings = ModelSettings.from_input(model, "model")
    if max_dollars is not None and not max_dollars >= 0:
        raise InputError(f"A cap in dollars must be 0 or more, got {max_dollars}.")
    provider = make_provider(settings)
    if compute_cost(settings, Usage(), {}) is not None:
        return _CappedProvider(
            provider, settings, DEFAULT_MAX_DOLLARS if max_dollars is None else max_dollars
        )
    if max_dollars is not None and is_billed(settings.spec):
        raise InputError(f"The price of {settings.spec} is unknown, so a cap in dollars cannot be enforced.")
    return provider


class _CappedProvider:
    """Wraps a provider, and reserves each call's maximum cost against `max_dollars`."""

    def __init__(self, provider: Provider, settings: ModelSettings, max_dollars: float) -> None:
        self._provider = provider
        self._settings = settings
        self._meter = SpendingMeter(Spend(dollars=max_dollars))  # calls and tokens are always recorded as 0

    def complete(self, request: Request) -> Reply:
        max_spend = self._compute_spend(estimate_max_usage(self._settings, request))
        with self._meter.reserve_spend(max_spend, lambda: self._meter.record_spend(max_spend)):
            reply = self._provider.complete(request)
            usage = get_or_estimate_usage(request.system + request.prompt, reply)
            self._meter.record_spend(self._compute_spend(usage))
        check_not_rerouted(self._settings, reply)
        return reply

    def _compute_spend(self, usage: Usage) -> Spend:
        return Spend(dollars=compute_cost(self._settings, usage, {}) or 0.0)
