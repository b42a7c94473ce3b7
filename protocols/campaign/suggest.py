"""Suggestion of the next batch of experiments, given the rows of a table."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError, RunFailedError, RunInterruptedError
from bbo_env.history import History
from bbo_env.policies.ask_tell.candidate_generator import SearchSpaceExhausted
from bbo_env.policies.ask_tell.optimizer import Optimizer
from bbo_env.policies.ask_tell.policy_driver import NoUsableReplyError, resolve_policy
from bbo_env.policies.ask_tell.recommender import build_recommender
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.policies.providers.spending import CapReachedError
from bbo_env.policies.registry import requires_model
from bbo_env.settings import Setting
from bbo_env.space import Level
from bbo_env.space.candidates import decode_table_point
from bbo_env.tables.campaign import Campaign, read_campaign
from bbo_env.tables.write import add_percent_signs, format_csv
lazy from bbo_env.policies.providers.base import Provider


@dataclass(frozen=True)
class Suggestions:
    """A suggested batch.

    Attributes:
        settings: The settings, with the table's column names and units.
        notes: Messages for the user.
        header: All columns of the table.
        predictions: The prediction for each setting, if requested.
        percent_thresholds: By column, the magnitude below which a value is written with a percent sign.
    """

    settings: list[Setting]
    notes: list[str]
    header: list[str]
    predictions: list[dict[str, Any]] | None = None
    percent_thresholds: dict[str, float] = field(default_factory=dict)

    def to_records(self, *, full_rows: bool = False) -> list[dict[str, Any]]:
        """Return a dict for each setting and its prediction. `full_rows` adds the other columns as None."""
        empty_row = dict.fromkeys(filter(None, self.header)) if full_rows else {}
        predictions = self.predictions or [{}] * len(self.settings)
        return [
            empty_row | setting | prediction
            for setting, prediction in zip(self.settings, predictions, strict=True)
        ]

    def format_csv(self, *, full_rows: bool = False) -> str:
        """Return the settings and predictions as CSV. `full_rows` adds the other columns as empty cells."""
        columns = self.header if full_rows else list(self.settings[0])
        prediction_cells = list(map(_flatten_prediction, self.predictions or [{}] * len(self.settings)))
        settings = [add_percent_signs(setting, self.percent_thresholds) for setting in self.settings]
        rows = [
            [*map(setting.get, columns), *cells.values()]
            for setting, cells in zip(settings, prediction_cells, strict=True)
        ]
        return format_csv([[*columns, *prediction_cells[0]], *rows])


def suggest_next(
    spec: str | os.PathLike[str],
    count: int = 1,
    policy: str | Policy = "default",
    seed: int = 0,
    model: str | Provider | None = None,
    *,
    pins: Mapping[str, Level] | None = None,
    repeats: bool = False,
    explain: bool = False,
    max_dollars: float | None = None,
) -> Suggestions:
    """Suggest distinct settings that are not yet in a spec's table. No file is modified.

    Args:
        spec: The path of the spec.
        count: The batch size.
        policy: A policy's spec string, or a policy instance.
        seed: The policy's random seed.
        model: The language model, for policies that call one.
        pins: Values at which to pin factors, by column name.
        repeats: Fill the batch with replicates once the search space is exhausted.
        explain: Include a prediction for each setting.
        max_dollars: The cap on the cost of `model`.

    Raises:
        InputError: If no setting can be suggested.
    """
    campaign = read_campaign(Path(spec), pins)
    problem = OptimizationProblem.from_campaign(campaign)
    problem = replace(problem, task=replace(problem.task, budget=max(problem.task.budget, count)))
    policy_instance = resolve_policy(policy, model, max_dollars)
    with Optimizer.from_problem(problem, policy_instance, seed, rounded=True) as optimizer:
        notes = [*campaign.notes, *optimizer.notes, *_collect_warnings(campaign, optimizer.history)]
        if problem.task.description and isinstance(policy, str) and not requires_model(policy):
            notes.append("`description` does not apply to this policy, as only a model reads it.")
        settings, stop_error = _ask_batch(optimizer, count)
        notes += [
            f"Setting {index + 1} is random: the model gave no usable answer."
            for index in np.flatnonzero(optimizer.random_fallbacks)
        ]
        stop_reason = str(stop_error) or "The policy has nothing more to propose."
        is_exhausted = isinstance(stop_error, SearchSpaceExhausted)
        if is_exhausted and repeats:
            row_indices = build_recommender(problem).select_replicates(count - len(settings))
            settings += [
                decode_table_point(campaign.space, point) for point in problem.history.x[row_indices]
            ]
            if row_indices:
                notes.append(f"{stop_reason} The last {len(row_indices)} of these settings are repeats.")
        elif is_exhausted:
            stop_reason += " With --repeats you get the repeats that would best settle which setting wins."
        elif repeats:
            notes.append("--repeats does not apply while untried settings are left.")
        if not settings:
            raise InputError("\n".join([stop_reason, *notes]))
        if len(settings) < count:
            notes.append(f"Only {len(settings)} of {count} settings. {stop_reason}")
        predictions = optimizer.predict(settings) if explain else None
    if predictions:
        outcome_names = problem.task.optimization_config.outcome_names
        if unpredicted := [name for name in outcome_names if name not in predictions[0]["predicted"]]:
            notes.append(f"There are too few results to predict {', '.join(map(repr, unpredicted))}.")
    rows = [dict(zip(campaign.factor_columns, setting.values(), strict=True)) for setting in settings]
    return Suggestions(rows, notes, campaign.header, predictions, campaign.percent_thresholds)


def _ask_batch(optimizer: Optimizer, count: int) -> tuple[list[Setting], Exception | None]:
    """Return up to `count` settings, and the exception that ended the batch early, if any.

    If a language model reaches its cost cap or stops giving usable replies, the settings so far are kept.
    """
    settings: list[Setting] = []
    stop_error: Exception | None = None
    try:
        while len(settings) < count:
            settings.append(optimizer.ask())
    except Finished as error:
        stop_error = error
    except CapReachedError as error:
        stop_error = RunInterruptedError(f"{error} Give a higher --max-dollars to go on.")
        if not settings:
            raise stop_error from None
    except PolicyError as error:
        stop_error = RunFailedError(f"The policy failed: {error}")
        if not isinstance(error, NoUsableReplyError):
            raise stop_error from error
    if optimizer.random_fallbacks and all(optimizer.random_fallbacks):
        raise RunFailedError(f"The policy failed: {NoUsableReplyError()}")
    return settings, stop_error


def _collect_warnings(campaign: Campaign, history: History) -> list[str]:
    """Return notes on a spent budget, an unused `baseline`, and the absence of feasible rows."""
    notes = []
    spec = campaign.spec
    if len(history) >= spec.budget:
        notes.append(
            f"The budget of {spec.budget} experiments is spent, so these plan for {spec.budget} more. "
            "Set `budget` in the spec to the number that you plan in all."
        )
    if spec.baseline and not (
        spec.time
        or spec.strata
        or any(constraint.baseline_multiplier for constraint in spec.parsed_constraints)
    ):
        notes.append(
            "`baseline` does not apply to suggestions without `time`, `strata` or a limit that names it."
        )
    is_satisfied = history.slack[~history.failed] >= 0
    if (~history.pending & ~history.failed).any() and not is_satisfied.all(axis=1).any():
        constraints = campaign.rows.optimization_config.constraints
        never_satisfied = [
            repr(str(constraint))
            for constraint, column in zip(constraints, is_satisfied.T, strict=True)
            if not column.any()
        ]
        notes.append(
            f"No row is feasible so far: none meets {', '.join(never_satisfied) or 'every constraint'}."
        )
    elif history.failed.any() and (history.failed | history.pending).all():
        notes.append("No row is feasible so far: every run has failed.")
    return notes


def _flatten_prediction(prediction: dict[str, Any]) -> dict[str, float]:
    """Convert a prediction to CSV cells by column, rounded to about 1% of the interval's width."""
    cells: dict[str, float] = {}
    for outcome, interval in prediction.get("predicted", {}).items():
        width = interval["high"] - interval["low"] or abs(interval["mean"]) or 1.0
        digits = 2 - int(np.floor(np.log10(width)))
        columns = {"mean": f"predicted {outcome}", "low": f"{outcome} low", "high": f"{outcome} high"}
        cells |= {column: round(interval[key], digits) for key, column in columns.items()}
    if "chance" in prediction:
        cells["chance of meeting limits"] = round(prediction["chance"], 2)
    return cells
