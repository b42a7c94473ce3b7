"""The effect of each spec key on a campaign, and the partition of rows by task."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from table_files import make_csv, write_spec

from bbo_env.errors import InputError
from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.space import Space
from bbo_env.tables.campaign import read_campaign
from bbo_env.tables.earlier import read_earlier
from bbo_env.tables.spec import TableSpec, parse_pins

DOSE = "[factors]\ndose = { low = 0, high = 10 }\n"
NAN = np.nan


def build_campaign(directory, table, spec, pins=()):
    return read_campaign(write_spec(directory, table, spec), parse_pins(pins))


def test_spec_combines_maximize_minimize_and_target_goals(tmp_path):
    spec = 'minimize = "c"\nmaximize = ["a", "b"]\ntarget = { d = 220 }\ndescription = "A gel"\n' + DOSE
    campaign = build_campaign(tmp_path, "dose,d,c,b,a\n1,4,3,2,1\n2,,3,2,1\n", spec)
    assert campaign.rows.optimization_config.goals == (
        Goal("a", "max"),
        Goal("b", "max"),
        Goal("c"),
        Goal("d", 220),
    )
    assert_allclose(
        campaign.rows.outcomes, [[1, 2, 3, 4], [1, 2, 3, NAN]]
    )  # a pending outcome does not discard the others
    assert campaign.spec.description == "A gel" and "the others count" in campaign.notes[0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ('maximize = ["a", "b", "c"]\nminimize = ["d", "e"]', "limit is 4 goals"),
        ('maximize = "a"\nminimize = "a"', "named twice"),
        ("maximize = true", "a column's name"),
        ("target = 220", "name the outcome too"),
        ('maximize = "a"\nse = "a_se"', "Did you mean 'errors'"),
        ('maximize = "a"\nseed = 1', r"'seed'\. Valid"),
        ('maximize = "a"\nwords = { low = "zero" }', "must stand for a number"),
        ('maximize = "a"\nconstraints = "b >= 0.99 * baseline"', "marks the control"),
    ],
)
def test_invalid_key_error_names_the_cause(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        TableSpec.from_file(write_spec(tmp_path, None, f"{spec}\n{DOSE}"))


def test_top_level_key_below_factors_is_rejected_unless_it_is_a_factor(tmp_path):
    with pytest.raises(InputError, match="`errors` is below"):
        TableSpec.from_file(write_spec(tmp_path, None, f'maximize = "y"\n{DOSE}errors = {{ y = "se" }}'))
    assert (
        "time"
        in TableSpec.from_file(write_spec(tmp_path, None, f'maximize = "y"\n{DOSE}time = {{}}')).factors
    )


METADATA_TABLE = """\
week,site,arm,dose,users,y,se
2026-09-07,n,control,5,400,30,0.1
2026-09-07,s,a1,2,100,31,0.2
2026-09-21,n,control,5,400,33,
2026-09-22,n,a2,3,0,50,0.3
,,,7,,,
"""
METADATA_KEYS = 'maximize = "y"\nweight = "users"\nerrors = { y = "se" }\n'
METADATA_KEYS += 'strata = "site"\ntime = "week"\nbaseline = "arm"\n'


def test_row_metadata_is_stored_in_history(tmp_path):
    campaign = build_campaign(tmp_path, METADATA_TABLE, METADATA_KEYS + DOSE)
    rows = campaign.rows
    assert_allclose(rows.weight, [400, 100, 400, NAN])
    assert_allclose(rows.errors[:, 0], [0.1, 0.2, NAN, NAN])
    assert_allclose(rows.time - rows.time[0], [0, 0, 14, NAN])
    assert rows.group.tolist() == [0, 1, 0, -1] and rows.control.tolist() == [True, False, True, False]
    assert campaign.row_numbers.tolist() == [2, 3, 4, 6] and "the weight is 0" in campaign.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",100,", ",,", "row 3, column 'users'"),
        (",s,", ",,", "row 3, column 'site'"),
        (",0.2", ",-1", "not a standard error"),
        ("2026-09-21", "", "row 4, column 'week'"),
    ],
)
def test_measured_row_requires_valid_metadata(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        build_campaign(tmp_path, METADATA_TABLE.replace(old, new), METADATA_KEYS + DOSE)


def test_constraint_on_factors_becomes_a_rule(tmp_path):
    spec = f'maximize = "y"\nconstraints = ["dose < 9", "dose + b <= 5", "c > 1"]\n{DOSE}b = [0, 1]'
    campaign = build_campaign(tmp_path, None, spec)
    assert campaign.rows.optimization_config.outcome_names == ["y", "c"]
    assert campaign.rules.is_feasible(np.array([[4, 1], [4.5, 1]])).tolist() == [True, False]


def test_log_row_with_failed_status_is_failed(tmp_path):
    table = "evaluation,dose,value,status\n1,1,5,ok\n2,2,0,failed\n"
    assert build_campaign(tmp_path, table, f'minimize = "value"\n{DOSE}').rows.failed.tolist() == [
        False,
        True,
    ]


def test_prior_is_read_lazily_and_not_executed(tmp_path):
    campaign = build_campaign(tmp_path, None, f'maximize = "y"\nprior = "prior.py"\n{DOSE}')
    with pytest.raises(InputError, match="Cannot read"):
        _ = campaign.prior
    (tmp_path / "prior.py").write_text("raise SystemExit")
    assert campaign.prior == "raise SystemExit"


RUNS = [
    ["new", 45, "a", 1, 10],
    ["old", 45, "a", 2, 20],
    ["OLD", 60, "b", 3, 30],
    ["older", 45, "gone", 4, 40],
    ["New", 60, "a", 5, 50],
    ["new", 45, "gone", 6, 60],
    ["old", 45, "a", 7, ""],
    ["new", 45, "b", 80, 80],
]
HEADER = "substrate,humidity,base,dose,y"
FACTORS = {
    "substrate": {"values": ["new"]},
    "humidity": {"values": [45]},
    "base": {"values": ["a", "b"]},
    "dose": (0, 10),
}


def assert_partition(current, in_bounds, related):
    assert current.outcomes[:, 0].tolist() == [10, 80] and in_bounds.tolist() == [True, False]
    assert related.task.tolist() == [1, 1, 2, 0, 0]
    assert_allclose(
        related.x,
        [[1, 45, 1, 0, 2], [1, 60, 0, 1, 3], [1, 45, NAN, NAN, 4], [1, 60, 1, 0, 5], [1, 45, NAN, NAN, 6]],
    )


@pytest.mark.parametrize(
    ("declarations", "pins"),
    [
        ('substrate = { values = ["new"] }\nhumidity = { low = 45, high = 45 }', []),
        ('substrate = { values = ["old", "older"] }\nhumidity = {}', ["Substrate=new", "humidity = 45"]),
    ],
)
def test_rows_with_other_pinned_values_are_related(tmp_path, declarations, pins):
    spec = f'maximize = "y"\n[factors]\n{declarations}\nbase = {{ values = ["a", "b"] }}\ndose = [0, 10]'
    campaign = build_campaign(tmp_path, make_csv(HEADER, RUNS), spec, pins)
    assert_partition(campaign.rows, campaign.in_bounds, campaign.related)
    assert "'gone'" in " ".join(campaign.notes)


def test_earlier_rows_are_partitioned_equally_for_every_source(tmp_path):
    (tmp_path / "runs.csv").write_text(make_csv(HEADER, RUNS))
    frame = pd.read_csv(tmp_path / "runs.csv")
    for source in (tmp_path / "runs.csv", frame, [dict(zip(frame, row, strict=True)) for row in RUNS]):
        partition = read_earlier(source, Space(FACTORS), OptimizationConfig((Goal("y"),)))
        assert_partition(partition.current, partition.in_bounds, partition.related)
    assert len(read_earlier([], Space(FACTORS), OptimizationConfig()).current) == 0
    with pytest.raises(InputError, match="a list of dicts"):
        read_earlier({"dose": 1}, Space(FACTORS), OptimizationConfig())


def test_warning_notes_exclude_only_related_task_notes():
    rows = [dict(zip(HEADER.split(","), row, strict=True)) for row in RUNS]
    partition = read_earlier(rows, Space(FACTORS), OptimizationConfig((Goal("y"),)))
    substrate_note, humidity_note, level_note = partition.notes
    assert partition.related_task_notes == [substrate_note, humidity_note]
    assert "belong to related tasks, with another 'substrate'" in substrate_note
    assert partition.warning_notes == [level_note] and "not declared" in level_note


def test_pin_accepts_any_column_and_rejects_invalid_input(tmp_path):
    table, spec = make_csv(HEADER, RUNS), 'maximize = "y"\n' + DOSE
    campaign = build_campaign(tmp_path, table, spec, ["substrate=newer"])
    assert (len(campaign.rows), len(campaign.related), campaign.factor_columns) == (
        0,
        7,
        ["dose", "substrate"],
    )
    for pin, message in [
        ("dos=1", "Did you mean 'dose'"),
        ("dose=high", "takes numbers"),
        ("dose", "=VALUE"),
    ]:
        with pytest.raises(InputError, match=message):
            build_campaign(tmp_path, table, spec, [pin])
    with pytest.raises(InputError, match="name the same column"):
        build_campaign(tmp_path, table, spec, ["y=10"])


def test_candidates_may_omit_a_pinned_column(tmp_path):
    (tmp_path / "allowed.csv").write_text("dose\n1\n2\n")
    spec = f'maximize = "y"\ncandidates = "allowed.csv"\n{DOSE}substrate = {{ values = ["new"] }}'
    assert build_campaign(tmp_path, make_csv(HEADER, RUNS), spec).candidates.allowed.tolist() == [
        [1, 1],
        [2, 1],
    ]


def test_results_table_can_be_the_candidate_table(tmp_path):
    table = "dose,cost,y,ee\n1,1,PENDING,PENDING\n2,1,50,90\n3,9,TBD,\n4,1,,\n"
    spec = f'maximize = "y"\ncandidates = "./runs.csv"\nconstraints = ["cost < 5", "ee > 80"]\n{DOSE}'
    campaign = build_campaign(tmp_path, table, spec)
    assert campaign.rows.x.tolist() == [[2]] and campaign.rows.optimization_config.outcome_names == [
        "y",
        "ee",
    ]
    assert campaign.candidates.allowed.tolist() == [[1], [2], [4]]
    assert np.unique(campaign.candidates.rejected).tolist() == [3]


def test_space_accepts_python_levels_and_rejects_ambiguous_list():
    space = Space({"depth": {"values": [None, 3]}, "layers": {"values": [(64,), (64, 64)]}})
    setting = {"depth": None, "layers": (64, 64)}
    assert space.decode(space.encode(setting)) == setting
    assert read_earlier([setting | {"value": 1}], space, OptimizationConfig()).current.x.tolist() == [
        [1, 0, 0, 1]
    ]
    with pytest.raises(InputError, match=r"\(16, 32\) for a range, or \{'values': \[16, 32\]\}"):
        Space({"batch": [16, 32]})
    with pytest.raises(InputError, match="list one or more levels"):
        Space({"model": {"values": [object()]}})
    assert Space({"day": {"values": [date(2026, 9, 7)]}}).factors["day"].values == ("2026-09-07",)
    assert Space([[16, 32]]).upper == 32
