"""Optuna's GP and TPE samplers, with fewer startup trials: the default of 10 is half of a budget of 20."""

from collections.abc import Callable
from typing import Any

from optuna.samplers import BaseSampler, GPSampler, TPESampler

from bbo_env.errors import InputError
from bbo_env.policies.adapters.from_optuna import OptunaPolicy
from bbo_env.policies.extras import require_extra


def make_optuna_gp(n_startup_trials: int = 5, **options: Any) -> OptunaPolicy:
    """Create the `optuna-gp` policy, which requires the extra `torch`. The arguments are `GPSampler`'s."""
    require_extra("torch", "torch", "optuna-gp")
    return _make_policy(GPSampler, n_startup_trials, options)


def make_optuna_tpe(n_startup_trials: int = 3, **options: Any) -> OptunaPolicy:
    """Create the `optuna-tpe` policy. The arguments are `TPESampler`'s."""
    return _make_policy(TPESampler, n_startup_trials, options)


def _make_policy(
    sampler: Callable[..., BaseSampler], n_startup_trials: int, options: dict[str, Any]
) -> OptunaPolicy:
    if not isinstance(n_startup_trials, int) or n_startup_trials < 0:
        raise InputError(f"`n_startup_trials` must be a non-negative integer, got {n_startup_trials!r}.")
    if options:
        try:
            sampler(seed=0, **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"Invalid options {options}: {error}") from None
    return OptunaPolicy(sampler, n_startup_trials=n_startup_trials, **options)
