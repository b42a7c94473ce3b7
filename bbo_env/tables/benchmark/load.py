"""Load a spec and its table as the candidates and the deployed setting of each task."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.space import Array, Mask, Space
from bbo_env.space.grid import factorize_rows
from bbo_env.tables.benchmark.candidates import AggregatedCandidates
from bbo_env.tables.benchmark.control import (
    aggregate_deployed_rows,
    find_deployed_rows,
    resolve_relative_constraints,
)
from bbo_env.tables.benchmark.tasks import check_factor_overlap, read_tasks, require_multiple_tasks
from bbo_env.tables.benchmark.train_test_split import TableHalf, split_by_setting, split_by_task
from bbo_env.tables.earlier import find_related_rows
from bbo_env.tables.factor_notes import report_widened_factors
from bbo_env.tables.factors import infer_space
from bbo_env.tables.reading.files import read_bytes
from bbo_env.tables.reading.header import normalize_column_name
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.reading.versions import ReaderConfig
from bbo_env.tables.row_metadata import read_control_mask, read_strata, read_weights
from bbo_env.tables.rows import read_rows
from bbo_env.tables.spec import TableSpec

_IGNORED_KEY_REASONS = {
    "rules": "a benchmark serves every row of the table",
    "candidates": "a benchmark serves every row of the table",
    "budget": "a benchmark takes its budget from the command or the study",
    "errors": "a benchmark serves the outcomes as they were measured",
}


@dataclass(frozen=True)
class TaskPool:
    """The candidates from which one task's instances are sampled. `task_name` is "" without `tasks`."""

    task_name: str
    candidates: AggregatedCandidates
    deployed: History | None


class BenchmarkTable:
    """The usable rows of a table, with their tasks and their development/test split.

    Args:
        spec: The table's spec, which must have one goal.
        spec_directory: The base of the spec's relative paths.
        reader_config: The reader's features, which depend on the run format.
        needs_split: Split the settings into halves. A table with `tasks` is always split, by task.
    """

    def __init__(
        self, spec: TableSpec, spec_directory: Path, reader_config: ReaderConfig, *, needs_split: bool
    ) -> None:
        if len(spec.goals) > 1:
            names = ", ".join(goal.outcome for goal in spec.goals)
            raise InputError(
                f"Environments and the protocol take one objective, and this spec has {len(spec.goals)}: "
                f"{names}. Keep one, and make the others constraints. `bbo suggest` takes them all."
            )
        self.prior = spec.read_prior_source(spec_directory)
        sheet, self.fingerprint, self.sheet_id = _open_sheet(
            spec, spec_directory / spec.table, self.prior, reader_config
        )
        self._row_numbers = sheet.row_numbers
        self._hides_test_tasks = bool(spec.tasks) and reader_config.hide_test_tasks
        declarations = {
            name: declaration
            for name, declaration in spec.factors.items()
            if normalize_column_name(name) != normalize_column_name(spec.tasks or "")
        }
        self.space = infer_space(declarations, [sheet])
        rows, in_bounds = read_rows(sheet, self.space, spec.optimization_config)
        report_widened_factors(sheet, declarations, rows.has_result)
        is_measured = ~np.isnan(rows.y)
        self._weights = read_weights(sheet, spec.weight, is_measured) if spec.weight else np.ones(len(sheet))
        self._strata = read_strata(sheet, spec.strata)
        self._setting_ids = factorize_rows(rows.x)
        self._task_names, self._task_ids = read_tasks(sheet, spec.tasks)
        related, self._is_related, is_usable = _classify_rows(
            sheet, self.space, rows, in_bounds, self._weights
        )
        is_deployed = np.zeros(len(sheet), dtype=bool)
        if spec.baseline:
            is_control = read_control_mask(sheet, spec.baseline)
            for task_id in np.unique(self._task_ids[is_usable]):
                in_task = self._task_ids == task_id
                is_deployed |= in_task & find_deployed_rows(
                    sheet, spec.baseline, is_control & in_task, self._setting_ids, is_usable & in_task
                )
            rows = resolve_relative_constraints(sheet, spec, rows, is_deployed, self._weights, self._task_ids)
        self._rows = rows = _convert_target_to_distance(rows)
        self.optimization_config = rows.optimization_config
        self._related = None
        if related is not None and reader_config.provide_related_rows:
            related = replace(related, optimization_config=self.optimization_config)
            self._related = _convert_target_to_distance(related)
        self._deployed_by_task = {
            task_id: aggregate_deployed_rows(
                sheet, rows, is_deployed & (self._task_ids == task_id), self._weights
            )
            for task_id in np.unique(self._task_ids[is_deployed]).tolist()
        }
        self._is_candidate = is_usable & ~is_deployed
        self._halves = self._split_rows(sheet, spec, needs_split=needs_split)
        numeric_names = [name for name, factor in self.space.factors.items() if not factor.is_categorical]
        columns = [*numeric_names, *spec.optimization_config.outcome_names]
        self.units = {name: unit for name in columns if (unit := sheet.read_quantities(name).unit)}
        self.notes = sheet.notes + _describe_ignored_keys(spec)

    def build_pools(self, half: TableHalf | None) -> list[TaskPool]:
        """Build one pool for each task in `half`, or in the whole table if `half` is None."""
        is_selected = self._get_candidate_mask(half)
        task_ids = np.flatnonzero(np.bincount(self._task_ids[is_selected])).tolist() or [0]
        pools = []
        for task_id in task_ids:
            in_task = is_selected & (self._task_ids == task_id)
            rows = slice(None) if in_task.all() else in_task  # a slice avoids copying a large table
            candidates = AggregatedCandidates(
                self._rows[rows], self._setting_ids[rows], self._weights[rows], self._strata[rows]
            )
            pools.append(TaskPool(self._task_names[task_id], candidates, self._deployed_by_task.get(task_id)))
        return pools

    def select_related_rows(self, half: TableHalf | None) -> History | None:
        """Return the related rows that a policy receives on `half`."""
        if self._related is None:
            return None
        return self._related[self._get_related_mask(half)[self._is_related]] or None

    def get_row_numbers(self, half: TableHalf | None) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the sheet's row numbers of the candidates of `half`, and of its related rows."""
        return self._row_numbers[self._get_candidate_mask(half)], self._row_numbers[
            self._get_related_mask(half)
        ]

    def _split_rows(
        self, sheet: Sheet, spec: TableSpec, *, needs_split: bool
    ) -> dict[TableHalf, Mask] | InputError:
        """Return the mask of each half, or the error to raise when a half is requested."""
        is_candidate, task_ids = self._is_candidate, self._task_ids
        if spec.tasks:
            require_multiple_tasks(sheet, spec.tasks, self._task_names, task_ids, is_candidate)
            halves = split_by_task(sheet, spec, task_ids, is_candidate)
            check_factor_overlap(sheet, self.space, self._rows.x, self._task_names, task_ids, is_candidate)
            return halves
        if needs_split and is_candidate.any():
            return split_by_setting(sheet, spec, self._setting_ids, is_candidate)
        return {"development": is_candidate, "test": is_candidate}

    def _get_candidate_mask(self, half: TableHalf | None) -> Mask:
        if half is None:
            return self._is_candidate
        if isinstance(self._halves, InputError):
            raise self._halves
        return self._halves[half]

    def _get_related_mask(self, half: TableHalf | None) -> Mask:
        if half == "development" and self._hides_test_tasks:
            test_task_ids = self._task_ids[self._get_candidate_mask("test")]
            return self._is_related & ~np.isin(self._task_ids, test_task_ids)
        return self._is_related


def _open_sheet(
    spec: TableSpec, path: Path, prior_source: str | None, reader_config: ReaderConfig
) -> tuple[Sheet, str, str]:
    """Return the sheet, the fingerprint, and an id that is equal for all specs of this sheet."""
    content = read_bytes(path)
    digest = hashlib.sha256(content)
    sheet_id = f"{digest.hexdigest()}:{spec.sheet or ''}"
    digest.update(spec.model_dump_json(exclude={"table", "prior"}, exclude_defaults=True).encode())
    digest.update((prior_source or "").encode())
    sheet = Sheet(path, content, [*spec.factors, spec.objective], spec, reader_config)
    if not len(sheet):
        raise InputError(f"{path} has no rows below its header.")
    return sheet, digest.hexdigest(), sheet_id


def _classify_rows(
    sheet: Sheet, space: Space, rows: History, in_bounds: Mask, weights: Array
) -> tuple[History | None, Mask, Mask]:
    """Classify rows as related (another pinned value), excluded (such as an undeclared level) or usable.

    Returns:
        The related rows, their mask, and the mask of the usable rows.
    """
    free_axes = [space.axes[name].start for name in space.factors if name not in space.pinned_names]
    may_be_related = ~np.isnan(rows.x[:, free_axes]).any(axis=1) if space.pinned_names else False
    is_included = may_be_related & rows.has_result & (weights != 0)
    related = find_related_rows(sheet, space, rows, is_included)
    is_usable = ~(related.row_mask & may_be_related)
    for is_excluded, reason in [
        (np.isnan(rows.y), "an outcome is empty or failed"),
        (~in_bounds, "outside the declared bounds or levels"),
        (~(weights > 0), "the weight is 0"),
    ]:
        sheet.add_row_note(is_usable & is_excluded, f"left out: {reason}")
        is_usable &= ~is_excluded
    if not is_usable.any():
        raise InputError(" ".join([f"{sheet.path} has no usable row.", *sheet.notes]))
    return related.results, related.row_mask & is_included, is_usable


def _convert_target_to_distance(rows: History) -> History:
    """Replace a target goal by a new outcome to minimise, since an environment exposes only the distance."""
    (goal,) = rows.optimization_config.goals
    if isinstance(goal.direction, str):
        return rows
    distance_goal = replace(goal, outcome=f"distance of {goal.outcome}", direction="min")
    config = OptimizationConfig((distance_goal,), rows.optimization_config.constraints)
    columns = [goal.compute_loss(rows.outcomes[:, 0]), *map(rows.get_outcome, config.outcome_names[1:])]
    return replace(rows, optimization_config=config, outcomes=np.column_stack(columns), errors=None)


def _describe_ignored_keys(spec: TableSpec) -> list[str]:
    """Return a note for each key that is set in `spec` and has no effect on a benchmark."""
    notes = [
        f"`{key}` does not apply: {reason}."
        for key, reason in _IGNORED_KEY_REASONS.items()
        if key in spec.model_fields_set
    ]
    if spec.description:
        notes.append("`description` does not apply to policies that ask no model.")
    if spec.time_format and not spec.time:
        notes.append("`time_format` does not apply, as no `time` column is named.")
    return notes
