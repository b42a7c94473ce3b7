"""Percent formats in workbooks, and percent signs in specs, rules and options."""

import zipfile

import numpy as np
import pytest
from table_files import write_spec

from bbo_env.errors import InputError
from bbo_env.function import FunctionEnv
from bbo_env.goals import Goal, OptimizationConfig, parse_constraints
from bbo_env.policies.ask_tell.minimize import minimize
from bbo_env.protocols.campaign.suggest import suggest_next
from bbo_env.space import Space
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.tables.benchmark.env import CandidateListEnv
from bbo_env.tables.campaign import read_campaign
from bbo_env.tables.earlier import read_earlier
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.reading.versions import get_reader_config
from bbo_env.tables.spec_inference.spec_draft import SpecDraft
from bbo_env.tables.write import add_percent_signs, format_csv

HEADER = ["salt", "sugar", "taste", "waste"]
ROWS = [[0.002, 0.1, 5, 0.0029], [0.005, 0.3, 7, 0.0057], [0.009, 0.2, 6, 0.0312], [0.004, 0.4, 4, 0.07]]
FORMATS = ["0.0%", "0%", "General", "0.00%;[Red]-0.00%"]
GOAL = 'maximize = "taste"\n'
FACTORS = 'factors = ["salt", "sugar"]\n'


def write_workbook(path, rows=ROWS, formats=FORMATS, header=HEADER):
    """Write a workbook whose table starts at B3 of the second worksheet, with one format per column."""
    workbook = pytest.importorskip("openpyxl").Workbook()
    sheet = workbook.create_sheet("runs")
    for row, values in enumerate([header, *rows], 3):
        for column, (value, number_format) in enumerate(zip(values, formats, strict=True), 2):
            sheet.cell(row, column, value).number_format = number_format
    workbook.save(path)
    return path


def read_workbook_campaign(directory, spec, pins=None, **table):
    write_workbook(directory / "runs.xlsx", **table)
    return read_campaign(write_spec(directory, None, spec, "runs.xlsx"), pins)


def open_sheet(path, **options):
    return Sheet(path, path.read_bytes(), HEADER, **options)


def test_percent_cells_are_read_as_displayed_from_reader_version_3(tmp_path):
    path = write_workbook(tmp_path / "runs.xlsx")
    assert open_sheet(path).read_numbers("waste").tolist() == [0.29, 0.57, 3.12, 7]
    assert open_sheet(path).read_numbers("taste").tolist() == [5, 7, 6, 4]
    spec = write_spec(tmp_path, None, f'{GOAL}{FACTORS}constraints = ["waste < 0.01"]', "runs.xlsx")
    for version in (1, 2):
        assert CandidateListEnv(spec, 1, reader_version=version).task.space.upper.tolist() == [0.009, 0.4]
    with pytest.raises(InputError, match="ambiguous"):
        CandidateListEnv(spec, 1)


@pytest.mark.parametrize("number_format", ['0.0"%"', r"0.0\%", "0.0_%"])
def test_literal_percent_sign_does_not_scale(tmp_path, number_format):
    assert (
        open_sheet(write_workbook(tmp_path / "runs.xlsx", formats=[number_format] * 4)).read_numbers("sugar")[
            0
        ]
        == 0.1
    )


def test_xls_percent_cells_are_scaled(tmp_path):
    xlwt = pytest.importorskip("xlwt")
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("runs")
    for row, values in enumerate([HEADER, *ROWS], 2):
        for column, (value, number_format) in enumerate(zip(values, FORMATS, strict=True), 1):
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=number_format))
    workbook.save(str(tmp_path / "runs.xls"))
    sheet = open_sheet(tmp_path / "runs.xls")
    assert [sheet.read_numbers(name)[0] for name in HEADER] == [0.2, 10, 5, 0.29]


def test_ods_percent_cells_are_scaled_in_repeated_rows_and_columns(tmp_path):
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell table:number-columns-repeated="2" office:value-type="{}" office:value="{}"/>'
    rows = [
        (2, "<table:table-cell/>"),
        (1, "".join(map(text.format, HEADER))),
        (2, number.format("float", 0.5) + number.format("percentage", 0.07)),
        (1, number.format("float", 0.25) + number.format("percentage", 0.125)),
    ]
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{count}">{cells}</table:table-row>'
        for count, cells in rows
    )
    prefixes = ["office", "table", "text"]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in prefixes
    )
    with zipfile.ZipFile(tmp_path / "runs.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="runs">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    sheet = open_sheet(tmp_path / "runs.ods")
    assert sheet.read_numbers("sugar").tolist() == [0.5, 0.5, 0.25]
    assert sheet.read_numbers("waste").tolist() == [7, 7, 12.5]


@pytest.mark.parametrize("threshold", ["0.6%", "0.6 %", "3"])
def test_unambiguous_threshold_is_read_as_percent(tmp_path, threshold):
    campaign = read_workbook_campaign(tmp_path, f'{GOAL}{FACTORS}constraints = ["0 <= waste < {threshold}"]')
    assert campaign.rows.feasible.tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    "spec",
    [
        GOAL + FACTORS + 'constraints = ["waste < 0.6U"]',
        GOAL + FACTORS + 'constraints = ["salt <= 0.6U"]',
        GOAL + FACTORS + 'constraints = ["salt + sugar >= 0.6U"]',
        GOAL + FACTORS + 'rules = ["2 * salt - sugar / 100 <= 0.6U"]',
        FACTORS + "target = { waste = Q0.6UQ }",
        GOAL + "[factors]\nsalt = { low = 0, high = Q0.6UQ }",
        GOAL + "[factors]\nsalt = [0, Q0.6UQ]",
        GOAL + "[factors]\nsugar = { step = Q0.6UQ }",
        GOAL + "[factors]\nsalt = { values = [0, Q0.6UQ] }",
    ],
)
def test_ambiguous_fraction_is_rejected_and_suggested_percentage_is_accepted(tmp_path, spec):
    # In `spec`, U is a placeholder for the percent sign, and Q for the quotes that TOML then requires.
    with pytest.raises(InputError, match=r"Write 0\.6% or 60%"):
        read_workbook_campaign(tmp_path, spec.replace("U", "").replace("Q", ""))
    campaign = read_workbook_campaign(tmp_path, spec.replace("U", "%").replace("Q", '"'))
    assert all(not factor.is_categorical for factor in campaign.space.factors.values())


def test_coefficients_ratios_and_counts_are_not_ambiguous(tmp_path):
    rules = 'rules = ["salt <= 0.5 * sugar", "salt / sugar <= 0.9", "nonzero(salt, sugar) >= 1"]\n'
    factors = "[factors]\nsalt = {}\nsugar = { low = 10, high = 40, step = 0.5 }"
    campaign = read_workbook_campaign(tmp_path, GOAL + rules + factors)
    assert campaign.rules.is_feasible(campaign.rows.x).all()


def test_pins_and_words_accept_percentages(tmp_path):
    with pytest.raises(InputError, match=r"Write 0\.5% or 50%"):
        read_workbook_campaign(tmp_path, GOAL + FACTORS, {"salt": "0.5"})
    assert read_workbook_campaign(tmp_path, GOAL + FACTORS, {"salt": "0.5%"}).rows.x.tolist() == [[0.5, 30]]
    spec, rows = f'minimize = "waste"\n{FACTORS}', [*ROWS, [0.003, 0.2, 5, "trace"]]
    with pytest.raises(InputError, match=r"Write 0\.01% or 1%"):
        read_workbook_campaign(tmp_path, spec + "words = { trace = 0.01 }", rows=rows)
    assert (
        read_workbook_campaign(tmp_path, spec + 'words = { trace = "0.01%" }', rows=rows).rows.y[-1] == 0.01
    )


def test_unitless_errors_of_percent_outcome_are_rejected(tmp_path):
    with pytest.raises(InputError, match="another scale"):
        read_workbook_campaign(tmp_path, f'minimize = "waste"\nerrors = {{ waste = "taste" }}\n{FACTORS}')


def test_candidate_and_earlier_workbooks_get_scale_checks(tmp_path):
    path = write_workbook(tmp_path / "list.xlsx")
    spec = f'{GOAL}{FACTORS}candidates = "list.xlsx"\nconstraints = ["waste < 0.6%"]'
    assert read_campaign(write_spec(tmp_path, None, spec)).candidates.allowed.tolist() == [
        [0.2, 10],
        [0.5, 30],
    ]
    with pytest.raises(InputError, match="ambiguous"):
        read_campaign(write_spec(tmp_path, None, spec.replace("%", "")))
    config = OptimizationConfig((Goal("taste"),))
    with pytest.raises(InputError, match=r"Write 0\.01% or 1%"):
        read_earlier(path, Space({"salt": (0, 0.01)}), config)
    earlier = read_earlier(path, Space({"salt": (0, "1%")}), config)
    assert earlier.current.x[:, 0].tolist() == [0.2, 0.5, 0.9, 0.4] and "5% is 5" in earlier.notes[0]


def test_percentage_is_rejected_for_a_column_of_possible_fractions(tmp_path):
    spec = f'{GOAL}factors = ["salt"]\nconstraints = ["waste < 2%"]'
    with pytest.raises(InputError, match=r"Write 0\.02 if it holds fractions"):
        read_campaign(write_spec(tmp_path, "salt,taste,waste\n1,5,0.01\n2,6,0.03\n", spec))
    for table in ["1,5,1%\n2,6,3%\n", "g,,%\n1,5,0.01\n2,6,0.03\n"]:
        assert read_campaign(write_spec(tmp_path, f"salt,taste,waste\n{table}", spec)).rows.feasible[0]


def test_percentage_of_baseline_is_a_multiplier():
    (constraint,) = parse_constraints("clicks >= 98% * baseline - 0.5%")
    assert (constraint.baseline_multiplier, constraint.threshold) == (0.98, -0.5)


@pytest.mark.parametrize("rule", ["a <= 30% * b", "a / b <= 30%", "c <= 30%"])
def test_rule_rejects_percentage_that_means_a_fraction(rule):
    with pytest.raises(InputError, match=r"write 0\.3"):
        ParameterConstraints.from_rules(rule, Space({"a": (0, "50%"), "b": (10, 50), "c": (0, 1)}))


def test_draft_of_percent_mixture_is_valid(tmp_path):
    rows = [[salt, 1 - salt, 5, 0.01] for salt in (0.005, 0.1, 0.25, 0.4, 0.55)]
    draft = SpecDraft(write_workbook(tmp_path / "runs.xlsx", rows))
    (tmp_path / "spec.toml").write_text(text := draft.format_spec(tmp_path, ["taste"], [], ["salt", "sugar"]))
    assert "salt + sugar == 100%" in text and 'low = "0.5%"' in text
    assert read_campaign(tmp_path / "spec.toml").space.upper.tolist() == [55, 99.5]


def test_suggestions_get_a_percent_sign_where_ambiguous(tmp_path):
    thresholds = read_workbook_campaign(tmp_path, GOAL + FACTORS).percent_thresholds
    assert add_percent_signs({"salt": 0.3, "sugar": 25}, thresholds) == {"salt": "0.3%", "sugar": "25%"}
    table = "salt,sugar,taste\n-1%,10%,5\n0.9%,40%,6\n"
    thresholds = read_campaign(write_spec(tmp_path, table, GOAL + FACTORS)).percent_thresholds
    pasted = format_csv([add_percent_signs({"salt": -0.3, "sugar": 25}, thresholds).values()])
    assert pasted == "-0.3%,25\n"
    rows = read_campaign(write_spec(tmp_path, table + pasted, GOAL + FACTORS)).rows
    np.testing.assert_equal(rows.x[-1], [-0.3, 25])


def test_suggestion_csv_includes_percent_signs(tmp_path):
    read_workbook_campaign(tmp_path, GOAL + FACTORS)
    suggestions = suggest_next(tmp_path / "spec.toml", policy="random")
    assert suggestions.format_csv().splitlines()[1] == "{salt:g}%,{sugar:g}%".format(
        **suggestions.settings[0]
    )


@pytest.mark.parametrize("options", [{"constraints": ["waste < 5%"]}, {"goals": {"waste": "5%"}}])
def test_minimize_rejects_percentage_without_a_table(options):
    with pytest.raises(InputError, match=r"or 0\.05 if it returns fractions"):
        minimize(lambda x: {"value": 1, "waste": 0.2}, [(0, 1)], 2, "random", **options)


def test_error_cells_are_failed_runs_from_reader_version_3(tmp_path):
    rows = [*ROWS, [0.003, 0.2, "#N/A", 0.01], [0.006, 0.2, "#VALUE!", 0.01], [0.007, 0.2, None, None]]
    history = read_workbook_campaign(tmp_path, GOAL + FACTORS, rows=rows).rows
    assert (np.flatnonzero(history.failed).tolist(), np.flatnonzero(history.pending).tolist()) == (
        [4, 5],
        [6],
    )
    assert (
        open_sheet(tmp_path / "runs.xlsx", reader_config=get_reader_config(2)).find_blank_cells("taste").sum()
        == 3
    )


def test_environment_rejects_percentage_of_unknown_scale():
    with pytest.raises(InputError, match=r"Write 5 .* or 0\.05"):
        FunctionEnv(lambda x: (x[0], {"waste": 0.1}), [(0, 1)], constraints=["waste < 5%"])
