"""Table parsing gives the same result for every file format, or an error that names the cause."""

import csv
import io
import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from table_files import make_csv, write_spec

from bbo_env.errors import InputError
from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.space import Space
from bbo_env.tables.benchmark.env import CandidateListEnv
from bbo_env.tables.factors import encode_rows, is_numeric_column
from bbo_env.tables.reading import files
from bbo_env.tables.reading.options import SheetOptions
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.reading.times import read_times
from bbo_env.tables.rows import read_rows
from bbo_env.tables.spec import TableSpec
from bbo_env.tables.spec_inference.spec_draft import SpecDraft
from bbo_env.tables.write import format_csv

SPEC = 'maximize = "yield"\nfactors = ["ligand", "temp °C", "conc"]\n'
HEADER = "ligand,temp °C,conc,yield"
ROWS = [["é", 1200.5, 0.125, 5.5], ["b", 90, 1.125, -7.25], ["é", 105, 2.125, 0], ["b", 2500, 0.5, 61]]
REFERENCE_CSV = make_csv(HEADER, ROWS)
DECIMAL_COMMA_CSV = REFERENCE_CSV.replace(",", ";").replace(".", ",")


def insert_below_header(line):
    return REFERENCE_CSV.replace(HEADER, f"{HEADER}\n{line}")


def load_benchmark_data(directory, table, spec=SPEC, name="runs.csv"):
    env = CandidateListEnv(write_spec(directory, table, spec, name), budget=1)
    return (
        env.task.space.factors,
        env.candidates.x.tolist(),
        env.candidates.compute_mean_outcomes()[1].tolist(),
    )


def make_sheet(text, expected_columns=("a", "b"), **options):
    return Sheet(Path("runs.csv"), text.encode(), expected_columns, SheetOptions(**options))


def compute_time_ranks(sheet, name, time_format):
    return np.unique(read_times(sheet, name, time_format), return_inverse=True)[1]


FILE_VARIANTS = {
    "utf-8 mark": REFERENCE_CSV.encode("utf-8-sig"),
    "utf-16": REFERENCE_CSV.replace(",", "\t").encode("utf-16"),
    "windows-1252": REFERENCE_CSV.encode("cp1252"),
    "crlf": REFERENCE_CSV.replace("\n", "\r\n").rstrip(),
    "cr": REFERENCE_CSV.replace("\n", "\r"),
    "decimal commas": DECIMAL_COMMA_CSV,
    "semicolons with points": REFERENCE_CSV.replace(",", ";"),
    "thousands points": DECIMAL_COMMA_CSV.replace("1200,5", "1.200,5").replace("2500", "2.500"),
    "thousands commas": REFERENCE_CSV.replace("1200.5", '"1,200.5"').replace("2500", '"2,500"'),
    "thousands spaces": DECIMAL_COMMA_CSV.replace("1200,5", "1\u202f200,5"),
    "sep line": "sep=;\n" + DECIMAL_COMMA_CSV,
    "title": 'Screen 4, spring\n"Two\nlines"\n\n' + REFERENCE_CSV,
    "group names": "inputs,,,results\n" + REFERENCE_CSV,
    "units": insert_below_header("-,°C,mol/l,%"),
    "dashes for units": insert_below_header(",-,-,-"),
    "header case and spaces": REFERENCE_CSV.replace(HEADER, " LIGAND ,Temp  °C,Conc , Yield"),
    "empty rows": insert_below_header("\n,,,\n  ") + "\n,,,\n",
    "spaces and quotes": REFERENCE_CSV.replace(",", ", ").replace(", 90", ', "90"').replace("b,", "b ,", 1),
    "separator after data only": HEADER + "\n" + REFERENCE_CSV.partition("\n")[2].replace("\n", ",\n"),
    "totals": REFERENCE_CSV + "Total,3895.5,3.875,59.25\n",
    "rows numbered ahead": REFERENCE_CSV.replace("\n", ",1\n").replace("yield,1", "yield,run") + ",,,,5\n",
    "header again": REFERENCE_CSV.replace("b,2500", f"{HEADER}\nb,2500"),
    "decomposed accent": REFERENCE_CSV.replace("é", "e\u0301", 1),
    "typographic minus": REFERENCE_CSV.replace("-", "\u2212"),
    "exponents": REFERENCE_CSV.replace("2500", "2.50E+03"),
    "other order": make_csv("yield,conc,temp °C,ligand", [row[::-1] for row in ROWS[::-1]]),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_matches_reference_csv(tmp_path, variant):
    assert load_benchmark_data(tmp_path, FILE_VARIANTS[variant]) == load_benchmark_data(
        tmp_path, REFERENCE_CSV
    )


def test_reference_csv_is_parsed_correctly(tmp_path):
    factors, x, outcomes = load_benchmark_data(tmp_path, REFERENCE_CSV)
    assert factors["ligand"].values == ("b", "é")
    assert x == [[0, 1, 105, 2.125], [0, 1, 1200.5, 0.125], [1, 0, 90, 1.125], [1, 0, 2500, 0.5]]
    assert outcomes == [[0, -5.5, 7.25, -61]]


def test_headerless_file_requires_columns(tmp_path):
    headerless = REFERENCE_CSV.partition("\n")[2]
    with pytest.raises(InputError, match="columns = "):
        load_benchmark_data(tmp_path, headerless)
    assert load_benchmark_data(
        tmp_path, headerless, f"columns = {HEADER.split(',')}\n{SPEC}"
    ) == load_benchmark_data(tmp_path, REFERENCE_CSV)


def test_declared_columns_must_match_width_and_keep_all_rows():
    with pytest.raises(InputError, match="lists 3 names, but the table has 2"):
        make_sheet("1,2\n3,4\n", columns=("a", "b", "c"))
    assert make_sheet("A title\n1,2\n3,4,5\n", columns=("a", "b", "c")).read_numbers("a").tolist() == [1, 3]


def test_workbook_selects_worksheet_with_expected_columns(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["Read me first"])
    for row in [["A title"], [], HEADER.split(","), *ROWS]:
        (workbook["runs"] if "runs" in workbook else workbook.create_sheet("runs")).append(row)
    workbook.save(tmp_path / "runs.xlsx")
    assert load_benchmark_data(tmp_path, None, name="runs.xlsx") == load_benchmark_data(
        tmp_path, REFERENCE_CSV
    )
    workbook.copy_worksheet(workbook["runs"])
    workbook.save(tmp_path / "runs.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        load_benchmark_data(tmp_path, None, name="runs.xlsx")
    assert load_benchmark_data(tmp_path, None, f'sheet = "runs"\n{SPEC}', "runs.xlsx") == load_benchmark_data(
        tmp_path, REFERENCE_CSV
    )
    assert (
        tomllib.loads(SpecDraft(tmp_path / "runs.xlsx").format_spec(tmp_path, [], [], []))["sheet"] == "runs"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (REFERENCE_CSV.replace("b,90", "b,"), "row 3, column 'temp °C': the cell is empty"),
        (
            "Title\n\n" + REFERENCE_CSV.replace("\nb,90", "\n\n\n,90"),
            "row 7, column 'ligand': the cell is empty",
        ),
        (REFERENCE_CSV.replace("105", "about 105"), "row 4, column 'temp °C': 'about 105' is not a number"),
        (
            REFERENCE_CSV.replace("-7.25", "(7.25)"),
            r"row 3, column 'yield': '\(7.25\)' is not a plain number",
        ),
        (REFERENCE_CSV.replace("61", "61 g"), "row 5, column 'yield'"),
        (REFERENCE_CSV.replace("0.125", "0,125"), "row 2 has 5 cells for 4 columns"),
        (REFERENCE_CSV.replace("5.5", '"5.5'), "row 2: a quotation mark"),
        (REFERENCE_CSV.replace("b,90", "B,90"), "is also spelt"),
        (REFERENCE_CSV.replace("conc", "con"), "Did you mean 'con'"),
        (REFERENCE_CSV.replace("yield", "yield,yield"), "2 columns that could be 'yield'"),
        (HEADER, "no rows below its header"),
        ("", "is empty"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        load_benchmark_data(tmp_path, table)


def test_ambiguous_decimal_mark_requires_decimal_option():
    for text in ("a;b\n1.234;1\n2.500;2", 'a,b\n"1,234",1\n"2,500",2', "a;b\n1,234;0.5\n2,500;2"):
        with pytest.raises(InputError, match=r"row 2, column 'a'.*decimal = "):
            make_sheet(text).read_numbers("a")
    assert make_sheet("a;b\n1.234;1", decimal=",").read_numbers("a") == [1234]
    assert make_sheet("a;b\n1.234;1", decimal=".").read_numbers("a") == [1.234]


def test_failed_first_row_is_not_parsed_as_units():
    assert len(make_sheet("a,b\nred,failed\nblue,2\n")) == 2
    assert len(make_sheet("a,b\nred,exploded\nblue,2\nred,3\n")) == 3
    assert len(make_sheet("a,b\nred,n.d.\nblue,2\n")) == 2


def test_oversized_input_is_rejected(tmp_path):
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        make_sheet("a,b\n" + "1,2\n" * (files.MAX_ROWS + 1))
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 500,000,000 bytes"):
        files.read_bytes(tmp_path / "large.csv")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_numbers_round_trip_with_any_delimiter_and_decimal_mark(numbers, delimiter, mark):
    text = io.StringIO()
    rows = [[repr(number).replace(".", mark), f"0{mark}5"] for number in numbers]
    csv.writer(text, delimiter=delimiter).writerows([["a", "b"], *rows])
    assert make_sheet(text.getvalue()).read_numbers("a").tolist() == numbers


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.integers(-999, 999), st.from_regex(r'x[ab1,;."\n\r\t é-]{0,8}z', fullmatch=True)),
        min_size=1,
        max_size=5,
    ),
    delimiter=st.sampled_from(",;\t|"),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_valid_table_is_parsed_without_loss(rows, delimiter, line_terminator):
    buffer = io.StringIO()
    writer = csv.writer(
        buffer, delimiter=delimiter, lineterminator=line_terminator, quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writerows([["a", "b"], *rows])
    sheet = make_sheet(buffer.getvalue())
    labels, codes = sheet.read_labels("b")
    assert sheet.read_numbers("a").tolist() == [number for number, _ in rows]
    assert [labels[code] for code in codes] == [" ".join(label.split()) for _, label in rows]
    assert sheet.row_numbers.tolist() == list(range(2, len(rows) + 2))


@settings(derandomize=True, max_examples=300, deadline=None)
@example("", "a;b\n1;2\n")
@given(st.text('ab1,;."\n\r\t -é\0', max_size=30), st.sampled_from(["", "a,b\n", "a;b\n1;2\n"]))
def test_arbitrary_text_is_parsed_or_raises_input_error(text, prefix):
    try:
        sheet = make_sheet(prefix + text)
        assert len(sheet.read_numbers("a")) == len(sheet.read_labels("b")[1]) == len(sheet.row_numbers)
    except InputError as error:
        assert "runs.csv" in str(error)
        assert text or not prefix, "a valid prefix alone must be accepted"


def test_formula_text_is_escaped_and_round_trips():
    text = format_csv([["a", "b"], ["=1+1", -1.5], ["@x", 2]])
    assert text == "a,b\n'=1+1,-1.5\n'@x,2\n"
    assert make_sheet(text).read_labels("a")[0] == ["=1+1", "@x"]


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y %H:%M",
        "%Y/%m/%d",
        "%d %b %Y",
        "%d/%m/%y",
        "%d-%b-%y",
        "%m/%d/%Y %I:%M %p",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d %H:%M:%S.%f+01:00",
        "%B %d, %Y at %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S -0500 %Y",
    ],
)
def test_dates_are_ordered_in_every_format(time_format):
    days = [date(2024, 3, 1), date(2024, 1, 31), date(2024, 2, 3), date(2023, 12, 2)]
    sheet = make_column_sheet(*(day.strftime(time_format) for day in days))
    assert compute_time_ranks(sheet, "a", None).tolist() == [3, 1, 2, 0]


def test_ambiguous_dates_require_time_format():
    sheet = make_sheet("a,b\n01/02/2024,1\n02/01/2024,1\n")
    with pytest.raises(InputError, match="day or the month first"):
        compute_time_ranks(sheet, "a", None)
    assert compute_time_ranks(sheet, "a", "%d/%m/%Y").tolist() == [1, 0]
    with pytest.raises(InputError, match="row 3, column 'a': 'soon' is not a date"):
        compute_time_ranks(make_sheet("a,b\n2024-01-02,1\nsoon,1\n"), "a", None)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ('maximize = "y"\n[factors]\na = {}\nbaseline = "deployed"', "`baseline` is below"),
        ('maximize = "y"\n[factors.a]\nlow = 0\nstrata = ["s"]', "`strata` is below"),
        ('maximise = "y"\nfactors = ["a"]', "Did you mean 'maximize'"),
        ('factors = ["a"]', "`maximize`, `minimize` or `target`"),
        ('maximize = "a"\nfactors = ["a"]', "both the objective and a factor"),
        ('maximize = "y"\nfactors = ["a"]\nconstraints = ["c = 1"]', "not of the form"),
    ],
)
def test_invalid_spec_error_names_the_cause(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        TableSpec.from_file(write_spec(tmp_path, None, spec))


def make_column_sheet(*cells, heading="a", **options):
    return make_sheet(format_csv([[heading, "b"], *([cell, 1] for cell in cells)]), (heading, "b"), **options)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["77.8%", "-3.8 %", "0.5%"], [77.8, -3.8, 0.5]),
        (["77,8 %", "5 %"], [77.8, 5]),
        (["78", "≥90%", "0"], [78, 90, 0]),
        (["<0.05", "0.4", "> 1e3"], [0.05, 0.4, 1000]),
        (["30 min", "60\u00a0min", "90min", "45"], [30, 60, 90, 45]),
        (["1 day", "2 days"], [1, 2]),
        (["0.5 M HCl", "2 M HCl"], [0.5, 2]),
        (["-20 °C", "\u22125 °C"], [-20, -5]),
        (["$1,200.50", "$3"], [1200.5, 3]),
    ],
)
def test_quantity_is_parsed_as_its_number(cells, numbers):
    sheet = make_column_sheet(*cells)
    assert is_numeric_column(sheet, "a") and sheet.read_numbers("a").tolist() == numbers
    assert ("as a bound" in "".join(sheet.notes)) == any(cell[0] in "<≥" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "row"),
    [
        ([0.78, 0.61, "≥90%"], 4),
        (["78%", "61%", 0.9], 4),
        (["30 min", "2 h"], 3),
        (["30 min", "60 min", 2], 4),
        (["30 min", 10, 12], 2),
        (["5 mM", "5 mm"], 3),
        (["90 mni", "30 min", "60 min"], 2),
        (["62 nm ± 5%", "60 nm ± 2%"], 2),
    ],
)
def test_ambiguous_scale_is_rejected(cells, row):
    with pytest.raises(InputError, match=f"row {row}, column 'a'.*(scale|one unit)"):
        make_column_sheet(*cells).read_numbers("a")


@pytest.mark.parametrize(
    "cells", [["1a", "2a"], ["1 M HCl", "1 M NaOH"], ["1:1", "1:3"], ["2-MeTHF", "4CzIPN"]]
)
def test_labels_with_leading_digit_are_categorical(cells):
    assert not is_numeric_column(make_column_sheet(*cells), "a")


def test_declared_level_matches_other_spellings():
    x = encode_rows(
        make_column_sheet("K2CO3", "k₂co₃", "NaOH.", "KOH"), Space({"a": {"values": ["K₂CO₃", "NaOH"]}})
    )[0]
    np.testing.assert_equal(x[:, 0], [1, 1, 0, np.nan])


def read_outcome_rows(sheet):
    return read_rows(sheet, Space({"b": (0, 1)}), OptimizationConfig((Goal("a"),)))[0]


def test_inline_standard_error_is_parsed():
    rows = read_outcome_rows(make_column_sheet("62.8 ± 2.8", "57+/-1", 50, "40 ± 0.5"))
    np.testing.assert_equal([rows.y, rows.errors[:, 0]], [[62.8, 57, 50, 40], [2.8, 1, np.nan, 0.5]])


def test_non_builtin_words_require_a_words_entry():
    rows = read_outcome_rows(
        make_column_sheet(1, "PENDING", "tbd", "", "Failed (clog)", "NaN", "#DIV/0!", "error")
    )
    assert rows.pending.tolist() == [0, 1, 1, 1, 0, 0, 0, 0] and rows.failed.tolist() == [0] * 4 + [1] * 4
    cells = ["N.D.", 0.4, "running", "clogged", "error"]
    with pytest.raises(InputError, match=r"""row 2, column 'a': 'N.D.' .* words = \{ "N.D." = 0 \}"""):
        read_outcome_rows(make_column_sheet(*cells))
    rows = read_outcome_rows(
        make_column_sheet(*cells, words={"n.d.": 0, "running": "pending", "clogged": "failed", "error": 9})
    )
    np.testing.assert_equal(rows.y, [0, 0.4, np.nan, np.nan, 9])
    assert (rows.pending.argmax(), rows.failed.argmax()) == (2, 3)
    assert make_column_sheet("rt", 60, words={"RT": 25}).read_numbers("a").tolist() == [25, 60]


def test_reader_version_1_parses_units_as_labels(tmp_path):
    table = "time,y\n30 min,1\n60 min,2\n30 min,n.d.\n"
    spec = write_spec(tmp_path, table, 'maximize = "y"\nfactors = ["time"]')
    assert CandidateListEnv(spec, 1, reader_version=1).candidates.x.tolist() == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match="words"):
        CandidateListEnv(spec, 1)


def test_workbook_skips_hidden_worksheet_and_parses_text_decimal_commas(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    text_rows = [[cell if cell == 1.125 else str(cell).replace(".", ",") for cell in row] for row in ROWS]
    for sheet, rows in [(workbook.active, text_rows), (workbook.create_sheet("old"), ROWS[:2])]:
        for row in [HEADER.split(","), *rows]:
            sheet.append(row)
    workbook["old"].sheet_state = "hidden"
    workbook.save(tmp_path / "runs.xlsx")
    assert load_benchmark_data(tmp_path, None, name="runs.xlsx") == load_benchmark_data(
        tmp_path, REFERENCE_CSV
    )
    assert len(load_benchmark_data(tmp_path, None, f'sheet = "old"\n{SPEC}', "runs.xlsx")[1]) == 2


@pytest.mark.parametrize(
    ("cells", "expected_offsets"),
    [
        (["week 9", "Week 10", ""], [0, 1, np.nan]),
        (["2026-W53", "2027-W02"], [0, 14]),
        (["1/9/26", "8/9/26"], [0, 7]),
        (["2026-09", "2026/9/2", "2026-09-03 6:00", "2026-09-04T12:00:00-12:00"], [0, 1, 2.25, 4]),
        (["13/9/2026 12:00 AM", "13/9/2026 12:00 PM", "13/9/2026 6:00 pm"], [0, 0.5, 0.75]),
        (["Fri 06/09/2024", "Mon 07/10/2024"], [0, 31]),
    ],
)
def test_times_preserve_their_spacing(cells, expected_offsets):
    times = read_times(make_column_sheet(*cells), "a", None)
    np.testing.assert_equal(times - times[0], expected_offsets)


@pytest.mark.parametrize(
    ("cells", "time_format", "expected_seconds"),
    [
        (["run 2026-045 (a)", "run 2026-046 (b)"], "%Y-%j", 86_400),
        (["10:00:00.25", "10:00:01.5"], "%H:%M:%S.%f", 1.25),
        (["2026-07-01 12 CET", "2026-07-01 12 UTC"], "%F %H %Z", 7200),
    ],
)
def test_time_format_ignores_surrounding_text(cells, time_format, expected_seconds):
    first, second = read_times(make_column_sheet(*cells), "a", time_format)
    assert 86_400 * (second - first) == pytest.approx(expected_seconds)


@pytest.mark.parametrize("cells", [["13/02/2023", "29/02/2023"], ["2023-04-13", "2023-04-31"]])
def test_nonexistent_date_is_rejected(cells):
    with pytest.raises(InputError, match=r"row 3, column 'a': .* is not a date"):
        read_times(make_column_sheet(*cells), "a", None)


def test_time_of_day_is_not_parsed_as_the_year():
    with pytest.raises(InputError, match="is not a date"):
        read_times(make_column_sheet("24-03-05 1030"), "a", None)


@pytest.mark.parametrize("time_format", ["%Q", "%Y %Y", "%G-%V", "%Y-%W"])
def test_invalid_time_format_is_rejected(time_format):
    with pytest.raises(InputError, match="is not usable"):
        read_times(make_column_sheet("2026-09-01"), "a", time_format)
