"""`bbo suggest`: new settings that satisfy a spec's bounds, rules and candidate list."""

import csv
import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from table_files import REAL_TABLE_DIRECTORY, REPOSITORY_ROOT, make_csv, requires_real_tables, write_spec

from bbo_env.cli.suggest import suggest
from bbo_env.errors import InputError, ReplyPendingError, RunFailedError
from bbo_env.policies import minimize
from bbo_env.policies.controls import RandomSearch
from bbo_env.policies.providers.base import Reply
from bbo_env.protocols.campaign.suggest import suggest_next

UNIT_SQUARE_SPEC = 'minimize = "y"\n[factors]\na = { low = 0, high = 1 }\nb = { low = 0, high = 1 }\n'
GRID_SPEC = (
    'minimize = "y"\n[factors]\na = { low = 0, high = 0.3, step = 0.1 }\nb = { values = ["=1+1", "q"] }\n'
)


def run_suggest(spec, *options):
    return CliRunner().invoke(suggest, [str(spec), *options], catch_exceptions=False).stdout


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def test_suggestion_loop_from_empty_table_approaches_constrained_optimum(tmp_path):
    """The optimum is 0.18, at (0.7, 0.3) on the constraint boundary. The centre gives 0.26."""
    spec, rows = write_spec(tmp_path, "", f'constraints = ["load <= 1"]\n{UNIT_SQUARE_SPEC}'), []
    for _ in range(20):
        (setting,) = parse_csv(run_suggest(spec))
        a, b = float(setting["a"]), float(setting["b"])
        rows.append([a, b, (a - 1) ** 2 + (b - 0.6) ** 2, a + b])
        (tmp_path / "runs.csv").write_text(make_csv("a,b,y,load", rows))
    assert min(y for _, _, y, load in rows if load <= 1) < 0.2


@pytest.mark.parametrize("policy", ["default", "centre", "coordinate", "cobyla", "cma"])
@pytest.mark.parametrize("table", [None, "a,b,y\n", "a,b,y\n0.5,0.5,1\n0.1,0.2,failed\n0.3,0.3,\n"])
def test_suggestions_are_distinct_and_not_in_table(tmp_path, policy, table):
    suggestions = suggest_next(write_spec(tmp_path, table, UNIT_SQUARE_SPEC), 4, policy)
    points = {tuple(setting.values()) for setting in suggestions.settings}
    assert len(points) == 4 and np.min(list(points)) >= 0 and np.max(list(points)) <= 1
    if table:
        assert points.isdisjoint((float(row["a"]), float(row["b"])) for row in parse_csv(table))
        assert (tmp_path / "runs.csv").read_text() == table


def test_pending_rows_are_excluded_until_space_is_exhausted(tmp_path):
    spec = write_spec(tmp_path, None, GRID_SPEC)
    first_csv = run_suggest(spec, "-n", "5")
    (tmp_path / "runs.csv").write_text(first_csv)
    remaining = suggest_next(spec, 5)
    assert "5 of 5 rows pending" in remaining.notes[0] and "Only 3 of 5" in remaining.notes[1]
    all_settings = {(row["a"], row["b"]) for row in parse_csv(first_csv) + parse_csv(remaining.format_csv())}
    assert all_settings == set(itertools.product(["0.0", "0.1", "0.2", "0.3"], ["'=1+1", "q"]))
    (tmp_path / "runs.csv").write_text(first_csv + remaining.format_csv())
    with pytest.raises(InputError, match="No allowed setting is left"):
        suggest_next(spec)


def test_out_of_bounds_rows_are_noted_and_passed_to_policy(tmp_path):
    spec = write_spec(
        tmp_path, " A ;B;Y\n3;0,5;1\n0,5;0,5;2\n0,25;0,5;\n", UNIT_SQUARE_SPEC.replace("min", "max")
    )
    suggestions = suggest_next(spec, policy=(policy := RandomSearch()))
    assert policy.task.earlier.x.tolist() == [[3, 0.5], [0.5, 0.5]]
    assert policy.task.earlier.y.tolist() == [-1, -2]
    assert policy.task.pending.tolist() == [[0.25, 0.5]]
    assert "outside the declared bounds" in suggestions.notes[1] and 0 <= suggestions.settings[0]["A"] <= 1


def test_log_of_minimize_is_readable_as_table(tmp_path):
    bounds = {"a": (0, 1), "b": (0, 1)}
    result = minimize(lambda x: x["a"], bounds, 5, "random", log=tmp_path / "runs.csv")
    spec = write_spec(tmp_path, None, UNIT_SQUARE_SPEC.replace('"y"', '"value"'))
    suggest_next(spec, policy=(policy := RandomSearch()))
    assert policy.task.earlier.y.tolist() == result.ys.tolist()
    assert list(json.loads(run_suggest(spec, "--json"))[0]) == ["a", "b"]


def test_empty_table_requires_factor_ranges(tmp_path):
    with pytest.raises(InputError, match="no rows to take the range of 'a' from"):
        suggest_next(write_spec(tmp_path, "", 'minimize = "y"\nfactors = ["a"]'))


def test_factor_with_single_observed_value_is_rejected(tmp_path):
    with pytest.raises(InputError, match="'a' has one value so far"):
        suggest_next(write_spec(tmp_path, "a,y\n1,2\n", 'minimize = "y"\nfactors = ["a"]'))


def test_missing_goal_column_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Unknown column"):
        suggest_next(write_spec(tmp_path, "a,b,z\n0,0,1\n", UNIT_SQUARE_SPEC))


class FixedReplyProvider:
    """A provider that records its requests and always replies with `text`."""

    def __init__(self, text):
        self.text, self.requests = text, []

    def complete(self, request):
        self.requests.append(request)
        return Reply(text=self.text)


def test_model_is_called_once_per_setting(tmp_path):
    spec = write_spec(tmp_path, make_csv("a,b,y", [[i / 10, 0, i] for i in range(10)]), UNIT_SQUARE_SPEC)
    suggestions = suggest_next(
        spec, 2, "llm", model=(model := FixedReplyProvider('{"points": [[0.25, 0.75]]}'))
    )
    assert (
        len(model.requests) == 2
        and suggestions.settings[0] == {"a": 0.25, "b": 0.75} != suggestions.settings[1]
    )
    with pytest.raises(ReplyPendingError):
        suggest_next(spec, 1, "llm", model=f"files:{tmp_path}/calls")


def test_constraint_on_factor_is_enforced_as_rule(tmp_path):
    suggestions = suggest_next(
        write_spec(tmp_path, "", f'constraints = ["a <= 0.1"]\n{UNIT_SQUARE_SPEC}'), 10, "random"
    )
    assert max(setting["a"] for setting in suggestions.settings) <= 0.1


def test_candidates_are_filtered_by_constraint_columns(tmp_path):
    (tmp_path / "allowed.csv").write_text("b,a,cost\n0.1,0.1,1\n0.2,0.2,9\n0.3,0.3,\n0.4,7,1\n0.5,0.5,1\n")
    spec = f'candidates = "allowed.csv"\nconstraints = ["cost <= 2"]\n{UNIT_SQUARE_SPEC}'
    assert suggest_next(write_spec(tmp_path, "a,b,y\n0.5,0.5,3\n", spec), 5).settings == [
        {"a": 0.1, "b": 0.1}
    ]
    with pytest.raises(InputError, match="5 violate cost <= 0"):
        suggest_next(write_spec(tmp_path, None, spec.replace("<= 2", "<= 0")))


@requires_real_tables
@pytest.mark.parametrize("policy", ["default", "random"])
def test_perovskite_compositions_sum_to_one(policy):
    rows = parse_csv(
        run_suggest(REPOSITORY_ROOT / "benchmarks/tables/perovskite.toml", "-n", "4", "-p", policy)
    )
    fractions = np.array([list(row.values()) for row in rows], dtype=float)
    assert list(rows[0]) == ["CsPbI", "FAPbI", "MAPbI"] and len(np.unique(fractions, axis=0)) == 4
    assert fractions.sum(axis=1) == pytest.approx(1, abs=1e-9) and fractions.min() >= 0


@requires_real_tables
def test_arylation_batch_satisfies_cost_constraint_and_has_new_ligands(tmp_path):
    factors = ["base", "ligand", "solvent", "concentration", "temperature"]
    grid = parse_csv((REAL_TABLE_DIRECTORY / "arylation_cost/experiments_yield_and_cost.csv").read_text())
    evaluated = [row for row in grid if row["ligand"] in ("BrettPhos", "PPhtBu2", "PPh3")][::36]
    for name, rows, columns in [("allowed", grid, ["cost"]), ("runs", evaluated, ["yield", "cost"])]:
        cells = [[row[column] for column in factors + columns] for row in rows]
        (tmp_path / f"{name}.csv").write_text(make_csv(",".join(factors + columns), cells))
    spec = (
        f'maximize = "yield"\nfactors = {factors}\nconstraints = "cost <= 0.05"\ncandidates = "allowed.csv"'
    )
    batch = parse_csv(run_suggest(write_spec(tmp_path, None, spec), "-n", "10"))

    def get_setting_key(row):
        return (*(row[name] for name in factors[:3]), *(float(row[name]) for name in factors[3:]))

    costs = {get_setting_key(row): float(row["cost"]) for row in grid}
    assert len(evaluated) == 12 and len({get_setting_key(row) for row in batch + evaluated}) == 22
    assert max(costs[get_setting_key(row)] for row in batch) <= 0.05
    assert {row["ligand"] for row in batch} - {row["ligand"] for row in evaluated}


def test_suggestion_loop_matches_minimize(tmp_path):
    def evaluate_quadratic(setting):
        return (setting["a"] - 0.3) ** 2 + 3 * (setting["b"] - 0.6) ** 2

    expected = minimize(evaluate_quadratic, {"a": (0, 1), "b": (0, 1)}, 6).xs
    for row_count, setting in enumerate(expected):
        table = make_csv("a,b,y", [[*row.values(), evaluate_quadratic(row)] for row in expected[:row_count]])
        spec = write_spec(tmp_path, table, f'budget = 6\nrules = ["a + b <= 9"]\n{UNIT_SQUARE_SPEC}')
        assert suggest_next(spec).settings == [pytest.approx(setting, abs=1e-4)]


LEVELS_SPEC = 'maximize = "y"\n[factors]\nt = { values = [40, 60, 80] }\nk = { values = ["a", "b"] }\n'


def test_row_near_level_counts_as_that_level(tmp_path):
    spec = write_spec(tmp_path, "t,k,y\n39.7,a,1\n61,a,3\n80.4,a,5\n79.7,b,6\n50,b,2\n", LEVELS_SPEC)
    suggestions = suggest_next(spec, 3, policy := RandomSearch())
    assert sorted(tuple(setting.values()) for setting in suggestions.settings) == [(40, "b"), (60, "b")]
    assert policy.task.earlier.x[3, 0] == 79.7


def test_repeats_option_replicates_top_settings_once_space_is_exhausted(tmp_path):
    spec = write_spec(tmp_path, "t,k,y\n40,a,70\n60,a,72\n80,a,71\n40,b,10\n60,b,12\n80,b,11\n", LEVELS_SPEC)
    with pytest.raises(InputError, match="With --repeats"):
        suggest_next(spec)
    assert [row["k"] for row in parse_csv(run_suggest(spec, "--repeats", "-n", "3"))] == ["a"] * 3


def test_table_can_be_its_own_candidate_list(tmp_path):
    table = "a,b,y\n0.1,0.1,3\n0.2,0.9,PENDING\n0.7,0.4,\n0.9,0.9,failed\n"
    suggestions = suggest_next(
        write_spec(tmp_path, table, f'candidates = "runs.csv"\n{UNIT_SQUARE_SPEC}'), 3, "random"
    )
    assert sorted(setting["a"] for setting in suggestions.settings) == [0.2, 0.7]


@pytest.mark.parametrize(
    ("spec_keys", "expected_note"),
    [
        ('constraints = ["c <= 1", "y <= 9"]', "No row is feasible so far: none meets 'c <= 1'."),
        ("budget = 2", "The budget of 2 experiments is spent"),
        ('weight = "c"', "does not apply to this policy: each row's `weight`"),
        ('description = "A quadratic"', "`description` does not apply"),
    ],
)
def test_notes_report_infeasibility_spent_budget_and_unused_keys(tmp_path, spec_keys, expected_note):
    spec = write_spec(tmp_path, "a,b,y,c\n0,0,1,2\n1,0,2,3\n", f"{spec_keys}\n{UNIT_SQUARE_SPEC}")
    assert expected_note in " ".join(suggest_next(spec, 1, "random").notes)


def test_full_rows_keep_table_columns_and_explain_adds_predictions(tmp_path):
    rows = [["x", i / 9, i * 4 % 9 / 9, 1, 10 * i / 9, i * 4 % 9] for i in range(10)]
    spec = write_spec(
        tmp_path, make_csv("note,A,b,day,y,c", rows), f'constraints = ["c <= 5"]\n{UNIT_SQUARE_SPEC}'
    )
    options = ["-p", "random", "--set", "day=1", "--explain"]
    (row,) = parse_csv(run_suggest(spec, *options, "--full-rows"))
    assert list(row)[:7] == ["note", "A", "b", "day", "y", "c", "predicted y"] and row["y"] == ""
    (record,) = json.loads(run_suggest(spec, *options, "--json"))
    assert record["predicted"]["y"]["low"] <= 10 * record["A"] <= record["predicted"]["y"]["high"]
    assert float(row["chance of meeting limits"]) == pytest.approx(record["chance"], abs=0.01)


def test_unusable_model_replies_end_batch_early(tmp_path):
    spec = write_spec(tmp_path, None, UNIT_SQUARE_SPEC)
    with pytest.raises(RunFailedError, match="no usable answer"):
        suggest_next(spec, 96, "llm", model=(model := FixedReplyProvider("No idea.")))
    assert len(model.requests) == 9


@pytest.mark.parametrize("policy", ["default", "gp"])
def test_first_batch_needs_no_control_row(tmp_path, policy):
    spec_keys = 'baseline = "arm"\nconstraints = ["c >= 5", "c <= 1.1 * baseline"]\n'
    assert (
        len(suggest_next(write_spec(tmp_path, None, spec_keys + UNIT_SQUARE_SPEC), 3, policy).settings) == 3
    )
