"""Generate the TOML text of a draft spec for a table."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.paths import to_stored_path
from bbo_env.space import Factor, Space
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.space.grid import factorize_rows
from bbo_env.tables.factor_notes import report_similar_levels, report_widened_factors
from bbo_env.tables.labels import read_merged_labels
from bbo_env.tables.reading.files import read_bytes
from bbo_env.tables.reading.options import SheetOptions
from bbo_env.tables.reading.sheet import MissingHeaderError, Sheet
from bbo_env.tables.reading.workbooks import count_expected_columns, is_workbook, load_worksheets
from bbo_env.tables.spec_inference.factor_ranges import find_constant_sums, infer_declaration

_MAX_LISTED_LEVELS = 30  # for a column that is not selected
_OPTIONAL_KEYS_COMMENT = """\
# constraints = ["COLUMN >= 0.8"]  # limits on measured columns
# errors = { OUTCOME = "COLUMN" }  # standard errors
# weight = "COLUMN"                # how far each row is trusted, such as its number of users
# baseline = "COLUMN"              # marks the control, or the setting in use
# time = "COLUMN"                  # when each row was run
# strata = ["COLUMN"]              # plates, days or sites, each with an offset of its own"""


class SpecDraft:
    """Drafts a spec for a table, once goals and factors are selected from its `columns`.

    Args:
        table_path: The table's file.
        column_lists: Comma-separated lists of column names, which identify the header row.
    """

    def __init__(self, table_path: Path, column_lists: Sequence[str] = ()) -> None:
        self._table_path = table_path
        expected_columns = [name.strip() for names in column_lists for name in names.split(",")]
        self._sheet, self._options = _open_sheet(table_path, expected_columns)
        self.columns = [name for name in self._sheet.header if name and self._sheet.header.count(name) == 1]

    @property
    def notes(self) -> list[str]:
        """Notes on the skipped rows, and on suspect values that affected the last `format_spec`."""
        return self._sheet.notes

    def resolve_columns(self, column_lists: Iterable[str]) -> list[str]:
        """Resolve lists such as `a,b,c` to distinct column names, which may contain commas themselves."""
        sheet, names = self._sheet, []
        for column_list in column_lists:
            tokens = column_list.split(",")
            while tokens:
                lengths = range(len(tokens), 1, -1)
                length = next(
                    (length for length in lengths if sheet.has_column(",".join(tokens[:length]))), 1
                )
                if name := ",".join(tokens[:length]).strip():
                    names.append(sheet.header[sheet.get_column_index(name)])
                tokens = tokens[length:]
        return list(dict.fromkeys(names))

    def format_spec(
        self, spec_directory: Path, maximize: list[str], minimize: list[str], factors: list[str]
    ) -> str:
        """Return TOML for a spec in `spec_directory`. It is invalid until it has goals and factors."""
        goals = maximize + minimize
        if duplicates := [name for name in goals if [*goals, *factors].count(name) > 1]:
            raise InputError(
                f"{duplicates[0]!r} is chosen twice. A column is maximised, minimised or a factor."
            )
        table = _format_toml_value(to_stored_path(self._table_path.resolve(), spec_directory.resolve()))
        lines = [f"table = {table}"]
        if self._options.columns:
            lines.append(f"columns = {_format_toml_value(self._options.columns)}  # the file has no header")
        if self._options.sheet:
            lines.append(f"sheet = {_format_toml_value(self._options.sheet)}")
        for key, names in [("maximize", maximize), ("minimize", minimize)]:
            if names:
                lines.append(f"{key} = {_format_toml_value(names[0] if len(names) == 1 else names)}")
        if not goals:
            lines += ["", "# Choose what to improve, from the columns below.", '# maximize = "COLUMN"']
            lines += ['# minimize = "COLUMN"']
        declarations = {name: infer_declaration(self._sheet, name) for name in factors}
        if is_candidate_table := self._is_candidate_table(factors, goals):
            lines.append(f"candidates = {table}  # its rows without a result are the settings left to run")
        elif _count_settings(declarations) < 2 * len(self._sheet):
            declarations = {
                name: infer_declaration(self._sheet, name, use_finest_step=True) for name in factors
            }
        self._report_suspect_values(declarations, [] if is_candidate_table else goals)
        if rules := self._infer_sum_rules(declarations):
            lines.append(f"rules = {_format_toml_value(rules)}  # as in every row so far")
        lines += ["", _OPTIONAL_KEYS_COMMENT, "", "[factors]"]
        lines += [self._format_factor(name, declaration) for name, declaration in declarations.items()]
        unselected = [name for name in self.columns if name not in goals + factors]
        lines += self._format_unselected_columns(unselected, factors)
        return "\n".join(lines) + "\n"

    def _is_candidate_table(self, factors: list[str], goals: list[str]) -> bool:
        """Return whether the table is a full factorial design in which most results are pending."""
        if not (goals and len(factors) > 1):
            return False
        if self._sheet.find_status_cells(goals[0], "pending").mean() <= 0.5:
            return False
        levels, codes = zip(*(read_merged_labels(self._sheet, name) for name in factors), strict=True)
        return bool(factorize_rows(np.array(codes).T).max() + 1 == math.prod(map(len, levels)))

    def _report_suspect_values(self, declarations: dict[str, dict[str, Any]], goals: list[str]) -> None:
        readable = {name: declaration for name, declaration in declarations.items() if declaration}
        for name, declaration in readable.items():
            if Factor(**declaration).is_categorical:
                report_similar_levels(self._sheet, name)
        if goals:
            is_pending = np.all([self._sheet.find_status_cells(goal, "pending") for goal in goals], axis=0)
            report_widened_factors(self._sheet, {name: {} for name in readable}, ~is_pending)

    def _format_factor(self, name: str, declaration: dict[str, Any]) -> str:
        """Return the factor's TOML line, with percent signs if its column has a percent format."""

        def add_percent_sign(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(add_percent_sign, value))
            return f"{value!r}%" if type(value) in (int, float) else value

        if declaration and self._sheet.has_percent_format(name):
            declaration = {key: add_percent_sign(value) for key, value in declaration.items()}
        return f"{_format_toml_key(name)} = {_format_toml_value(declaration)}"

    def _infer_sum_rules(self, declarations: dict[str, dict[str, Any]]) -> list[str]:
        """Return a rule per constant sum, and remove from `declarations` steps that make it infeasible."""
        columns = {
            name: self._sheet.read_numbers(name)
            for name, declaration in declarations.items()
            if "low" in declaration
        }
        rules = []
        for names, total in find_constant_sums(columns):
            rule = f"{' + '.join(names)} == {total!r}"
            rules.append(f"{rule}%" if any(map(self._sheet.has_percent_format, names)) else rule)
            try:
                ParameterConstraints.from_rules(rule, Space({name: declarations[name] for name in names}))
            except InputError:
                for name in names:
                    declarations[name].pop("step", None)
        return rules

    def _format_unselected_columns(self, names: list[str], factors: list[str]) -> Iterator[str]:
        """Yield a commented-out declaration for each of `names`."""
        if names:
            yield "" if factors else "# Choose the factors: remove the # before each column that you can set."
        for name in names:
            declaration = infer_declaration(self._sheet, name)
            if len(declaration.get("values", ())) > _MAX_LISTED_LEVELS:
                declaration = {}
            yield f"# {self._format_factor(name, declaration)}"


def _open_sheet(path: Path, expected_columns: list[str]) -> tuple[Sheet, SheetOptions]:
    """Open the table, and return the worksheet title and placeholder column names that this required."""
    content, options = read_bytes(path), SheetOptions()
    if is_workbook(content) and len(worksheets := load_worksheets(path, content)) > 1:
        scores = {
            title: (count_expected_columns(worksheet, expected_columns), worksheet.height * worksheet.width)
            for title, worksheet in worksheets.items()
        }
        options = SheetOptions(sheet=max(scores, key=lambda title: scores[title]))
    try:
        sheet = Sheet(path, content, expected_columns, options)
    except MissingHeaderError as error:
        if not error.column_count:
            raise
        columns = tuple(f"column_{index + 1}" for index in range(error.column_count))
        options = SheetOptions(sheet=options.sheet, columns=columns)
        sheet = Sheet(path, content, expected_columns, options)
    if not len(sheet):
        raise InputError(f"{path} has no rows below its header, from which to infer the factors' bounds.")
    return sheet, options


def _count_settings(declarations: dict[str, dict[str, Any]]) -> float:
    """Return the cardinality of the search space, which is infinite if a factor is continuous."""

    def count_levels(factor: Factor) -> float:
        if factor.values:
            return float(len(factor.values))
        return factor.step_count + 1.0 if factor.step else math.inf

    return math.prod(
        count_levels(Factor(**declaration)) for declaration in declarations.values() if declaration
    )


def _format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_toml_value(name)


def _format_toml_value(value: object) -> str:
    """Format `value` with escaped control characters. JSON strings, numbers and lists are valid TOML."""
    if isinstance(value, dict):
        entries = ", ".join(f"{key} = {_format_toml_value(item)}" for key, item in value.items())
        return f"{{ {entries} }}" if value else "{}"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
