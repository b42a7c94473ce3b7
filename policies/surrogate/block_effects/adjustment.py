"""Removal of block effects from a history, and resolution of constraints that refer to the control."""

from dataclasses import replace

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.policies.surrogate.block_effects.block_shift import NO_SHIFT, BlockShift
from bbo_env.policies.surrogate.block_effects.covariates import compute_row_noise, normalize_times
from bbo_env.policies.surrogate.block_effects.model import BlockEffectFit, BlockEffectModel
from bbo_env.space import Mask
from bbo_env.space.transforms import NormalizedSpace
from bbo_env.task import Task

_MIN_ROW_COUNT = 3


def remove_block_effects(task: Task, history: History) -> tuple[Task, History]:
    """Return `task` with numeric thresholds, and `history` adjusted to the latest time and mean stratum."""
    effects = BlockEffects(task, history)
    return effects.task, effects.history


class BlockEffects:
    """The effects of time and stratum on each outcome.

    Attributes:
        history: The rows, adjusted to the reference level: the latest time and the mean stratum.
        baselines: At that level, the control's value of each outcome that a constraint compares with it.
        task: The task, with those values substituted into its constraints.
    """

    def __init__(self, task: Task, history: History) -> None:
        self._fits = _fit_block_effects(NormalizedSpace(task.space), history)
        history = _subtract_effects(history, self._fits)
        self.baselines = {
            constraint.outcome: _estimate_baseline(history, constraint.outcome)
            for constraint in task.constraints
            if constraint.baseline_multiplier
        }
        constraints = tuple(
            constraint.resolve_baseline(self.baselines[constraint.outcome])
            if constraint.baseline_multiplier
            else constraint
            for constraint in task.constraints
        )
        resolved_config = OptimizationConfig(task.goals, constraints)
        earlier, related = (
            rows and replace(rows, optimization_config=resolved_config)
            for rows in (task.earlier, task.related)
        )
        self.task = replace(task, constraints=constraints, earlier=earlier, related=related)
        self.history = replace(history, optimization_config=resolved_config)

    def predict_shift(self, outcome: str) -> BlockShift:
        """Return the distribution of the shift from `history` to a new stratum at the next time."""
        return self._fits[outcome].new_block_shift if outcome in self._fits else NO_SHIFT


def _find_observed_rows(history: History, column: int) -> Mask:
    return np.isfinite(history.outcomes[:, column]) & ~history.failed


def _fit_block_effects(normalized_space: NormalizedSpace, history: History) -> dict[str, BlockEffectFit]:
    """Return a fit for each outcome that varies and was observed in several blocks."""
    if not normalized_space.dim or (history.time is None and history.group is None):
        return {}
    fits = {}
    for column, outcome in enumerate(history.optimization_config.outcome_names):
        rows = history[_find_observed_rows(history, column)]
        has_variation = len(rows) >= _MIN_ROW_COUNT and np.ptp(rows.outcomes[:, column]) > 0
        if has_variation and (fit := BlockEffectModel(normalized_space, rows, column).fit()):
            fits[outcome] = fit
    return fits


def _subtract_effects(history: History, fits: dict[str, BlockEffectFit]) -> History:
    """Return a copy of `history` at the reference level. A multiplicative effect also rescales the errors."""
    outcomes = history.outcomes.copy()
    errors = None if history.errors is None else history.errors.copy()
    for outcome, fit in fits.items():
        column = history.optimization_config.outcome_names.index(outcome)
        is_observed = _find_observed_rows(history, column)
        outcomes[is_observed, column] = fit.row_shifts.remove_shifts(outcomes[is_observed, column])
        if errors is not None and fit.is_multiplicative:
            errors[is_observed, column] = fit.row_shifts.remove_shifts(errors[is_observed, column])
    return replace(history, outcomes=outcomes, errors=errors)


def _estimate_baseline(history: History, outcome: str) -> float:
    """Return the precision-weighted mean of the control rows that have the latest control's setting."""
    column = history.optimization_config.outcome_names.index(outcome)
    values = history.get_outcome(outcome)
    if np.isnan(values[~history.failed]).all():
        return 0.0  # without observations, the threshold cannot affect a proposal
    is_control = False if history.control is None else history.control
    control_rows = np.flatnonzero(is_control & _find_observed_rows(history, column))
    if not len(control_rows):
        raise InputError(
            f"A constraint compares {outcome!r} with the baseline, but no row of the control holds it. "
            "Mark the control's rows in the column that `baseline` names, or give the threshold as a number."
        )
    latest_row = control_rows[np.argsort(normalize_times(history)[control_rows], kind="stable")[-1]]
    control_rows = control_rows[(history.x[control_rows] == history.x[latest_row]).all(axis=1)]
    noise = compute_row_noise(history, column)
    has_errors = noise.stated_variance[control_rows].all()
    variances = noise.stated_variance if has_errors else noise.relative_variance
    return float(np.average(values[control_rows], weights=1 / variances[control_rows]))
