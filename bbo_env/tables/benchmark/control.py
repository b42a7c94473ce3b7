"""The deployed (control) setting of a benchmark, and the constraints that are relative to it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.space import Array, Mask
from bbo_env.tables.benchmark.candidates import AggregatedCandidates
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.row_metadata import read_strata
from bbo_env.tables.spec import TableSpec


def find_deployed_rows(
    sheet: Sheet, column: str, is_control: Mask, setting_ids: NDArray[np.intp], is_usable: Mask
) -> Mask:
    """Mark the usable replicates of the single setting that `is_control` flags in `column`."""
    if not is_control.any():
        raise InputError(f"{sheet.path}: column {column!r} marks no row as deployed, or none of some task.")
    is_usable_control = is_control & is_usable
    if not is_usable_control.any():
        description = "marked as deployed, but without outcomes or out of bounds"
        raise InputError(sheet.describe_rows(is_control, description))
    if len(set(setting_ids[is_usable_control])) > 1:
        description = "marked as deployed, but only one setting can be"
        raise InputError(sheet.describe_rows(is_usable_control, description))
    return is_usable & (setting_ids == setting_ids[is_usable_control][0])


def aggregate_deployed_rows(sheet: Sheet, rows: History, is_deployed: Mask, weights: Array) -> History:
    """Return the weighted mean of the deployed rows as one row. Raise if it is infeasible."""
    zeros = np.zeros(is_deployed.sum(), dtype=np.intp)
    candidate = AggregatedCandidates(
        rows[is_deployed], setting_ids=zeros, weights=weights[is_deployed], strata=zeros
    )
    _, outcomes = candidate.compute_mean_outcomes()
    config = rows.optimization_config
    for constraint, slack in zip(config.constraints, outcomes[1:, 0], strict=True):
        if slack < 0:
            raise InputError(
                f"{sheet.path}: the deployed row (row {sheet.row_numbers[is_deployed][0]}) is infeasible, "
                f"so it cannot be the fallback: {constraint.recover_value(slack):g} violates {constraint}."
            )
    return History.from_scores(config, candidate.x, outcomes[0], outcomes[1:].T)


def resolve_relative_constraints(
    sheet: Sheet,
    spec: TableSpec,
    rows: History,
    is_deployed: Mask,
    weights: Array,
    task_ids: NDArray[np.intp],
) -> History:
    """Replace `baseline` in each constraint by the control's mean, as an environment's thresholds are fixed.

    The constrained outcome is rescaled to that mean: a row that was 1% above the control of its own task,
    time and stratum becomes 1% above the mean.
    """
    config = rows.optimization_config
    relative_constraints = {
        constraint.outcome: constraint for constraint in config.constraints if constraint.baseline_multiplier
    }
    if not relative_constraints:
        return rows
    time_columns = (spec.time,) if spec.time else ()
    # From coarse to fine: each row uses the finest group in which the control was measured.
    groupings = [
        read_strata(sheet, columns) * (task_ids.max() + 1) + task_ids
        for columns in [(), time_columns, time_columns + spec.strata]
    ]
    outcomes = rows.outcomes.copy()
    means = {}
    for name, constraint in relative_constraints.items():
        values = rows.get_outcome(name)
        baselines = np.full(len(rows), np.nan)
        for groups in groupings:
            sums = np.bincount(groups[is_deployed], (weights * values)[is_deployed], groups.max() + 1)
            totals = np.bincount(groups[is_deployed], weights[is_deployed], groups.max() + 1)
            group_means = sums[groups] / np.where(totals > 0, totals, 1)[groups]
            baselines = np.where(totals[groups] > 0, group_means, baselines)
        means[name] = mean = float(np.average(values[is_deployed], weights=weights[is_deployed]))
        if not constraint.threshold and (baselines[is_deployed] * mean > 0).all():
            adjusted = values / baselines * mean
        else:
            adjusted = values + (mean - baselines) * constraint.baseline_multiplier
        # The control must equal its own baseline exactly, without rounding error.
        outcomes[:, config.outcome_names.index(name)] = np.where(is_deployed, mean, adjusted)
    constraints = tuple(
        constraint.resolve_baseline(means.get(constraint.outcome, 0.0)) for constraint in config.constraints
    )
    return replace(rows, optimization_config=OptimizationConfig(config.goals, constraints), outcomes=outcomes)
