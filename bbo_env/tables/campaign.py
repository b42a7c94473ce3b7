"""Load a campaign from its spec: the search space, the existing rows, the rules and the candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.space import Array, Level, Mask, Space
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.tables.candidates import CandidateTable, ScreenedCandidates
from bbo_env.tables.constraints import split_constraints
from bbo_env.tables.earlier import PartitionedRows, partition_rows
from bbo_env.tables.factor_notes import report_widened_factors
from bbo_env.tables.factors import encode_rows, infer_space
from bbo_env.tables.percentages import check_outcome_scales, get_percent_sign_threshold
from bbo_env.tables.pins import apply_pins
from bbo_env.tables.reading.files import read_bytes
from bbo_env.tables.reading.header import normalize_column_name
from bbo_env.tables.reading.sheet import MissingHeaderError, Sheet
from bbo_env.tables.row_metadata import add_row_metadata
from bbo_env.tables.rows import read_rows
from bbo_env.tables.rule_scales import check_rule_scales
from bbo_env.tables.spec import TableSpec


@dataclass(frozen=True)
class Campaign:
    """The state of an experimental campaign, from which the next settings are chosen.

    Attributes:
        factor_columns: The factors' names as the table's header spells them.
        rows: The rows of the current task. Their constraints are those that need an evaluation.
        in_bounds: Marks the `rows` within the bounds.
        related: The results of source tasks, in the format of `Task.related`.
        header: All column names of the table.
        row_numbers: The number in the file of each of `rows`.
        percent_thresholds: The thresholds for `add_percent_signs`, by column name.
    """

    spec: TableSpec
    space: Space
    factor_columns: list[str]
    rules: ParameterConstraints
    rows: History
    in_bounds: Mask
    candidates: ScreenedCandidates | None
    notes: list[str]
    related: History | None
    spec_directory: Path
    header: list[str]
    row_numbers: NDArray[np.intp]
    percent_thresholds: dict[str, float]

    @cached_property
    def prior(self) -> str | None:
        """The prior's source code. Its file need not exist before the first access."""
        return self.spec.read_prior_source(self.spec_directory)


def read_campaign(path: Path, pins: Mapping[str, Level] | None = None) -> Campaign:
    """Read the spec at `path` and its tables. `pins` fixes factors, or other columns, to single values."""
    spec = TableSpec.from_file(path)
    notes: list[str] = []
    table = _open_results(spec, path.parent / spec.table, notes)
    candidate_table = CandidateTable.from_spec(spec, path.parent, table) if spec.candidates else None
    candidate_sheet = candidate_table.sheet if candidate_table else None
    sheets = [sheet for sheet in dict.fromkeys([table, candidate_sheet]) if sheet is not None]
    declarations, pin_notes = apply_pins(spec.factors, pins or {}, table)
    notes += pin_notes
    space = infer_space(declarations, sheets)
    check_rule_scales(spec.rules, spec.parsed_constraints, space, sheets)
    for sheet in sheets:
        check_outcome_scales(sheet, (), spec.parsed_constraints)
    goal_names = [goal.outcome for goal in spec.goals]
    derived_rules, constraints = split_constraints(spec.parsed_constraints, space, sheets, goal_names)
    rules = ParameterConstraints.from_rules([*spec.rules, *derived_rules], space)
    measured_constraints = constraints
    if candidate_table:
        measured_constraints = candidate_table.select_measured_constraints(constraints, goal_names)
    config = OptimizationConfig(spec.goals, measured_constraints)
    rows = _read_campaign_rows(spec, table, candidate_table, space, config)
    candidates = None
    if candidate_table:
        candidates = candidate_table.screen_candidates(space, rules, constraints, goal_names, table)
    factor_columns = [
        name if table is None else table.header[table.get_column_index(name)] for name in space.factors
    ]
    if table is not None and candidate_table is None:
        outcome_columns = filter(table.has_column, config.outcome_names)
        if pending_masks := [table.find_status_cells(name, "pending") for name in outcome_columns]:
            report_widened_factors(table, declarations, ~np.all(pending_masks, axis=0))
    percent_thresholds = {
        column: get_percent_sign_threshold(name, declarations[name], sheets)
        for column, (name, factor) in zip(factor_columns, space.factors.items(), strict=True)
        if not factor.is_categorical
    }
    for name in space.pinned_names:
        if not declarations[name]:
            notes.append(f"{name!r} has one value so far, and keeps it. To vary it, declare it in [factors].")
    if spec.time_format and not spec.time:
        notes.append("`time_format` does not apply, as no `time` column is named.")
    notes += [note for sheet in sheets for note in sheet.notes]
    return Campaign(
        spec=spec,
        space=space,
        factor_columns=factor_columns,
        rules=rules,
        rows=rows.current,
        in_bounds=rows.in_bounds,
        candidates=candidates,
        notes=notes,
        related=rows.related,
        spec_directory=path.parent,
        header=_build_default_header(spec, space, config) if table is None else table.header,
        row_numbers=rows.row_numbers,
        percent_thresholds=percent_thresholds,
    )


def _open_results(spec: TableSpec, path: Path, notes: list[str]) -> Sheet | None:
    """Open the table of results. Return None if it is empty or missing; the latter appends to `notes`."""
    if not path.exists():
        notes.append(f"{path} does not exist, so there are no rows to learn from.")
        return None
    try:
        return Sheet(path, read_bytes(path), [*spec.factors, spec.objective], spec)
    except MissingHeaderError as error:
        if error.column_count:
            raise
        return None


def _build_default_header(spec: TableSpec, space: Space, config: OptimizationConfig) -> list[str]:
    metadata_columns = filter(None, [spec.tasks, spec.time, *spec.strata, spec.baseline, spec.weight])
    return list(
        dict.fromkeys([*space.factors, *config.outcome_names, *spec.errors.values(), *metadata_columns])
    )


def _read_campaign_rows(
    spec: TableSpec,
    table: Sheet | None,
    candidate_table: CandidateTable | None,
    space: Space,
    config: OptimizationConfig,
) -> PartitionedRows:
    if table is None:
        no_rows = _make_pending_rows(config, np.empty((0, space.dim)))
        return PartitionedRows(no_rows, np.empty(0, bool), None, np.empty(0, np.intp), [])
    if sum(map(bool, table.header)) > len(space.factors):
        rows, in_bounds = read_rows(table, space, config)
        if rows.has_result.any():
            rows = add_row_metadata(rows, table, spec, _select_strata_columns(spec, space, table))
    else:  # the file has only factor columns, as in the saved output of `bbo suggest`
        x, in_bounds = encode_rows(table, space)
        rows = _make_pending_rows(config, x)
    is_included = np.ones(len(rows), bool)
    if candidate_table is not None and candidate_table.is_unevaluated is not None:
        is_included = ~candidate_table.is_unevaluated
    has_result = rows.has_result
    if rows.weight is not None:
        has_zero_weight = (rows.weight == 0) & has_result & ~rows.failed
        table.add_row_note(has_zero_weight, "left out: the weight is 0")
        is_included &= ~has_zero_weight
    partition = partition_rows(table, space, rows, in_bounds, is_included)
    is_current = np.isin(table.row_numbers, partition.row_numbers)
    table.add_row_note(is_current & rows.pending & ~has_result, "pending: no outcome yet")
    table.add_row_note(is_current & rows.pending & has_result, "still lack an outcome; the others count")
    table.add_row_note(is_current & rows.failed, "failed")
    table.add_row_note(is_current & ~in_bounds, "outside the declared bounds, and still learnt from")
    if rows.control is not None and not rows.control.any():
        message = f"{table.path}: column {spec.baseline!r} marks no row as the control"
        if any(constraint.baseline_multiplier for constraint in config.constraints):
            raise InputError(f"{message}, which a constraint needs. Mark it with true, yes or 1.")
        table.notes.append(f"{message}, so `baseline` does not apply.")
    return partition


def _select_strata_columns(spec: TableSpec, space: Space, table: Sheet) -> tuple[str, ...]:
    """Return `spec.strata`, plus `spec.tasks` unless it is a factor, so that all tasks share an optimum."""
    if spec.tasks is None:
        return spec.strata
    table.get_column_index(spec.tasks)  # raises if the column is missing
    if normalize_column_name(spec.tasks) in map(normalize_column_name, space.factors):
        table.notes.append(f"`tasks` does not apply here, where {spec.tasks!r} is a factor.")
        return spec.strata
    table.notes.append(f"No task is chosen, so all count alike. Choose one: --set {spec.tasks}=NAME.")
    return (*spec.strata, spec.tasks)


def _make_pending_rows(config: OptimizationConfig, x: Array) -> History:
    return History(config, x, np.full((len(x), len(config.outcome_names)), np.nan), np.zeros(len(x), bool))
