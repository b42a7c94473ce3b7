"""The eligibility of rows as the result, and its consistency between a spec, `Optimizer` and a log."""

import itertools
import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bbo_env.cli import main
from bbo_env.policies import Optimizer, minimize
from bbo_env.protocols.campaign.report.write import CampaignReport

SIZE_FACTOR = {"size": {"low": 0, "high": 12, "step": 1}}
CANDIDATE_OPTIONS = {
    "candidates": [{"size": n, "price": 10 * n} for n in range(10)],
    "constraints": ["price <= 40"],
}
UNIT_SQUARE = {"a": (0, 1), "b": (0, 1)}


def evaluate_size(setting):
    return {"gain": setting["size"], "waste": setting["size"] ** 2}


@pytest.mark.parametrize("source", ["earlier", "x0", "tell", "log"])
@pytest.mark.parametrize("size", [8, 12], ids=["too expensive", "unknown price"])
@pytest.mark.parametrize(
    "options",
    [
        {"goals": {"gain": "max"}},
        {"goals": {"gain": "max"}, "noisy": True},
        {"goals": {"gain": "max", "waste": "min"}},
        {"goals": {"gain": "max", "waste": "min"}, "noisy": True},
    ],
)
def test_row_violating_candidate_constraint_is_never_the_result(tmp_path, source, size, options):
    row, log = {"size": size}, tmp_path / "log.csv"
    if source == "log":
        minimize(evaluate_size, SIZE_FACTOR, 1, "random", x0=row, log=log, **options)
    source_options = {"earlier": {"earlier": [row | evaluate_size(row)]}, "x0": {"x0": row}}.get(source, {})
    with Optimizer(
        SIZE_FACTOR, 6, "random", log=log, **CANDIDATE_OPTIONS, **options, **source_options
    ) as optimizer:
        if source in ("x0", "tell"):
            optimizer.tell(optimizer.ask() if source == "x0" else row, evaluate_size(row))
        assert not optimizer.result().success and not optimizer.result().feasible.any()
        for allowed_size in range(5):
            optimizer.tell({"size": allowed_size}, evaluate_size({"size": allowed_size}))
    result = optimizer.result()
    assert size in optimizer.history.x and result.feasible.sum() == 5
    assert max(member.x["size"] for member in result.get("front", [result])) == 4
    analysis = CampaignReport.from_file(log, {}).analysis
    assert optimizer.best()["setting"]["size"] <= 4
    assert max(member.setting["size"] for member in [analysis.recommendation, *analysis.pareto_front]) == 4


@pytest.mark.parametrize(
    ("size", "price", "expected"), [(12, 30, 12), (12, 90, 4), (12, None, 4), (4, 90, 3)]
)
def test_candidate_constraint_applies_to_column_of_earlier_table(size, price, expected):
    earlier = [{"size": size, "price": price, "value": -size}]
    assert (
        minimize(
            lambda setting: -setting["size"], SIZE_FACTOR, 5, "random", earlier=earlier, **CANDIDATE_OPTIONS
        ).x["size"]
        == expected
    )


def test_rounded_candidate_and_unconstrained_unlisted_row_are_eligible():
    candidates = [{"a": 1 / 3, "b": 0, "price": 1}, {"a": 1, "b": 1, "price": 9}]
    for constraints, setting in [(["price <= 5"], {"a": 0.333, "b": 0}), ([], {"a": 0.7, "b": 0.2})]:
        optimizer = Optimizer(UNIT_SQUARE, policy="random", candidates=candidates, constraints=constraints)
        optimizer.tell(setting, 1.0)
        assert optimizer.result().x == setting


def test_constraint_on_goal_filters_candidates_and_applies_to_outcomes():
    result = minimize(
        lambda setting: {"price": 45}, SIZE_FACTOR, 9, "random", goals={"price": "min"}, **CANDIDATE_OPTIONS
    )
    assert (result.nfev, result.success) == (5, False)


def test_row_between_levels_is_not_reported_as_level():
    earlier = [{"size": 6.6, "value": -9}]
    assert minimize(lambda _: 0, SIZE_FACTOR, 1, "random", earlier=earlier).x == {"size": 6.6}
    candidates = [{"size": size} for size in (1, 2, 3)]
    optimizer = Optimizer(SIZE_FACTOR, 3, "random", candidates=candidates, earlier=earlier)
    for candidate in candidates:
        optimizer.tell(candidate, -candidate["size"])
    assert optimizer.best()["setting"] == {"size": 3}


def test_noisy_result_excludes_logged_row_off_current_levels(tmp_path):
    log = tmp_path / "log.csv"
    minimize(
        lambda setting: -setting["size"] % 10, {"size": {"values": [1, 2, 3, 9, 12]}}, 5, "random", log=log
    )
    with pytest.warns(UserWarning, match="outside"):
        result = minimize(None, {"size": {"values": [1, 2, 3, 12]}}, 4, noisy=True, log=log)
    assert result.x["size"] in (1, 2, 3, 12)


def test_report_of_log_recommends_candidate(working_directory):
    candidates = [{"a": a / 4, "b": b / 4} for a, b in itertools.product(range(5), repeat=2) if a + b <= 4]
    minimize(
        lambda setting: -setting["a"] - setting["b"],
        UNIT_SQUARE,
        10,
        "random",
        candidates=candidates,
        log="log.csv",
    )
    output = CliRunner().invoke(main, ["report", "log.csv", "--json"]).stdout
    assert json.loads(output)["best"]["setting"] in candidates


@pytest.mark.parametrize("earlier", [None, []])
def test_constraint_on_factor_expression_becomes_rule(earlier):
    constraints = ["0.5 <= a + b <= 1", "a * b < 0.1", "cost <= 1"]
    result = minimize(
        lambda _: (0, {"cost": 0}), UNIT_SQUARE, 6, "random", constraints=constraints, earlier=earlier
    )
    assert all(
        0.5 <= setting["a"] + setting["b"] <= 1 and setting["a"] * setting["b"] < 0.1 for setting in result.xs
    )
    assert result.feasible.sum() == 6


def test_constraint_expression_naming_goal_stays_outcome_constraint():
    result = minimize(
        lambda _: {"a/b": 5}, UNIT_SQUARE, 2, "random", goals={"a/b": "max"}, constraints="a/b <= 1"
    )
    assert not result.success


def test_environment_treats_constraint_on_factors_as_rule():
    env = gymnasium.make("bbo/Function-v0", fn=lambda _: 0, bounds=UNIT_SQUARE, constraints=["a + b <= 1"])
    env.reset(seed=0)
    observation = env.step(np.array([1.0, 0.5]))[0]
    assert "slack" not in observation
    assert observation["x"][0].tolist() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(("price", "expected"), [(30, 12), (90, 4), (None, 4)])
def test_spec_recommends_unlisted_row_only_if_it_satisfies_candidate_constraint(
    working_directory, price, expected
):
    pd.DataFrame(CANDIDATE_OPTIONS["candidates"]).to_csv("candidates.csv", index=False)
    rows = [{"size": size, "gain": size} for size in range(5)] + [{"size": 12, "gain": 12, "price": price}]
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    spec = 'table = "rows.csv"\nmaximize = "gain"\ncandidates = "candidates.csv"\nconstraints = "price <= 40"'
    (working_directory / "spec.toml").write_text(spec + "\nfactors.size = { low = 0, high = 12, step = 1 }")
    assert CampaignReport.from_file(working_directory / "spec.toml", {}).analysis.recommendation.setting == {
        "size": expected
    }


def evaluate_blend(a, b):
    return {"gain": 3 * a + 2 * b - a * b, "heat": a * a + b, "price": round(10 * a + 4 * b, 6)}


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, max_examples=8, deadline=None)
@given(
    rules=st.lists(st.sampled_from(["a <= 2 * b", "a * b < 0.4"]), max_size=1),
    constraints=st.sets(st.sampled_from(["a <= 0.7", "0.3 <= a + b <= 1.2", "heat <= 1", "price <= 8"])),
    has_candidates=st.booleans(),
    has_step=st.booleans(),
    has_replicate=st.booleans(),
    table_has_price=st.booleans(),
    seed=st.integers(0, 1000),
)
@example(
    rules=["a <= 2 * b"],
    constraints={"a <= 0.7", "0.3 <= a + b <= 1.2", "heat <= 1", "price <= 8"},
    has_candidates=True,
    has_step=False,
    has_replicate=True,
    table_has_price=False,
    seed=0,
)
@example(
    rules=[],
    constraints={"price <= 8"},
    has_candidates=True,
    has_step=True,
    has_replicate=False,
    table_has_price=True,
    seed=1,
)
def test_spec_optimizer_and_log_recommend_same_setting(
    tmp_path_factory, rules, constraints, has_candidates, has_step, has_replicate, table_has_price, seed
):
    directory, rng = tmp_path_factory.mktemp("problem"), np.random.default_rng(seed)
    grid = pd.DataFrame(itertools.product(np.arange(11) / 10, repeat=2), columns=["a", "b"])
    grid = grid.assign(**evaluate_blend(grid.a, grid.b))
    candidates = grid.sample(80, random_state=rng)[["a", "b", "price"]]
    rows = (grid if table_has_price else grid.loc[candidates.index]).sample(9, random_state=rng)
    if has_replicate:
        rows = pd.concat([rows, rows[:1].assign(gain=rows.gain[:1] + 0.05)])
    if has_candidates and not table_has_price:
        rows = rows.drop(columns="price")
    rows.to_csv(directory / "rows.csv", index=False)
    candidates.to_csv(directory / "candidates.csv", index=False)

    factor = {"low": 0, "high": 1} | ({"step": 0.1} if has_step else {})
    lines = [
        'table = "rows.csv"',
        'maximize = "gain"',
        f"rules = {rules}",
        f"constraints = {sorted(constraints)}",
    ]
    if has_candidates:
        lines.append('candidates = "candidates.csv"')
    lines += [f"factors.{name}.{key} = {value}" for name in "ab" for key, value in factor.items()]
    (directory / "spec.toml").write_text("\n".join(lines))
    expected = CampaignReport.from_file(directory / "spec.toml", {}).analysis.recommendation.setting

    options = {
        "bounds": {"a": factor, "b": factor},
        "goals": {"gain": "max"},
        "rules": rules,
        "constraints": sorted(constraints),
        "candidates": candidates if has_candidates else None,
    }
    assert Optimizer(**options, earlier=directory / "rows.csv").best()["setting"] == expected
    if not (has_candidates and table_has_price):  # `tell` does not record the candidates' price column
        with Optimizer(**options, log=directory / "log.csv") as optimizer:
            for row in rows.to_dict("records"):
                optimizer.tell({"a": row["a"], "b": row["b"]}, row)
        assert optimizer.best()["setting"] == expected
        assert CampaignReport.from_file(directory / "log.csv", {}).analysis.recommendation.setting == expected
    variables = expected | evaluate_blend(**expected)
    exact_constraints = [
        text for text in constraints if "heat" not in text and (has_candidates or "price" not in text)
    ]
    assert all(
        eval(text.replace("<= 1.2", "<= 1.2 + 1e-9"), {}, variables) for text in [*rules, *exact_constraints]
    )
