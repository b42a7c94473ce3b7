"""Resolution of thresholds and removal of drift, from the evaluations of the baseline."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.space import Mask
from bbo_env.task import Task
lazy from bbo_env.policies.surrogate.block_effects.adjustment import remove_block_effects


class PolicyInputs(NamedTuple):
    """The data of a run as a policy receives it.

    Attributes:
        task: The task, with absolute thresholds.
        warm_start: The warm-start rows, followed by the controls.
        is_replayable: Marks the rows of `warm_start` that a stateful policy may take for its own results.
        results: The results of the proposals.
    """

    task: Task
    warm_start: History
    is_replayable: Mask
    results: History


def adjust_history(problem: OptimizationProblem, results: History) -> tuple[Task, History]:
    """Return the task with absolute thresholds, and the warm-start rows and `results` without block effects.

    Thresholds that refer to a baseline without a result are placeholders; see `check_baseline_result`.
    """
    task, history = problem.task, problem.history + results if results else problem.history
    if task.baseline is not None and not _find_measured_controls(history).any():
        task = replace(task, constraints=tuple(item.resolve_baseline(0.0) for item in task.constraints))
    return remove_block_effects(task, history)


def check_baseline_result(problem: OptimizationProblem, results: History) -> None:
    """Raise `InputError` if there are results, but no baseline result for the constraints that need one."""
    relative = [constraint for constraint in problem.task.constraints if constraint.baseline_multiplier]
    if problem.task.baseline is None or not relative:
        return
    history = problem.history + results
    if history.has_result.any() and not _find_measured_controls(history).any():
        cause = "its evaluation failed" if history.has_control else "it has not been told"
        raise InputError(f"The constraint '{relative[0]}' needs the result of `baseline`, but {cause}.")


def build_policy_inputs(
    problem: OptimizationProblem, results: History, *, models_drift: bool
) -> PolicyInputs:
    """Separate the controls from the other `results`, and remove drift from both.

    Args:
        results: With `control` and `time` columns if the task has a baseline.
        models_drift: Whether to fit a block-effect model, which revises all rows after every batch.
            Otherwise each batch is shifted by its control's difference from the first control, so a value
            never changes after a policy has seen it.
    """
    if problem.task.concurrent_control and not models_drift:
        results = _subtract_control_differences(problem.history, results)
        problem = replace(problem, history=replace(problem.history, time=None))
    task, history = adjust_history(problem, results)
    is_replayable = np.append(problem.in_bounds, np.zeros(len(results), bool))
    is_warm_start = np.arange(len(history)) < len(problem.history)
    if task.baseline is not None and history.control is not None:
        is_warm_start |= history.control
        is_replayable &= ~history.control
    return PolicyInputs(task, history[is_warm_start], is_replayable[is_warm_start], history[~is_warm_start])


def _find_measured_controls(history: History) -> Mask:
    return ~np.isnan(history.y) & (False if history.control is None else history.control)


def _subtract_control_differences(warm_start: History, results: History) -> History:
    """Shift `results` to the level of the first control, and drop the later controls and the times."""
    history = warm_start + results
    control_indices = np.flatnonzero(_find_measured_controls(history))
    if results.time is None or results.control is None or not len(control_indices):
        return replace(results, time=None)
    first_index, *later_indices = control_indices
    shifts = np.zeros_like(results.outcomes)
    for index in later_indices:  # a batch whose control failed keeps the previous shift
        if index >= len(warm_start):
            is_affected = results.time >= results.time[index - len(warm_start)]
            shifts[is_affected] = history.outcomes[index] - history.outcomes[first_index]
    is_first_control = np.arange(len(warm_start), len(history)) == first_index
    shifts[is_first_control] = 0
    return replace(results, outcomes=results.outcomes - shifts, time=None)[
        ~results.control | is_first_control
    ]
