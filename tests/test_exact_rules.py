"""Proposals satisfy inequalities in floating-point arithmetic, and user rows on a boundary are accepted."""

import csv
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from table_files import write_spec

from bbo_env.policies import Optimizer, Policy, minimize
from bbo_env.protocols.campaign.suggest import suggest_next
from bbo_env.space import Space

FACTOR_KINDS = [
    {"low": 0.01, "high": 1},
    {"low": 0.01, "high": 1, "log": True},
    {"low": 0.1, "high": 1, "step": 0.1},
    {"low": 0.001, "high": 1, "step": 0.001},
    {"low": 0.1, "high": 1, "step": 0.1, "log": True},
    {"low": 0.1, "high": 1, "step": 1 / 15},
    {"values": [0.03, 0.1, 0.2, 0.3, 0.7], "log": True},
]
INEQUALITIES = [
    "a <= 0.3 * b",
    "a + b <= 0.3",
    "a + b + c <= 0.7",
    "a + c >= 0.8",
    "a * c <= 0.07",
    "b / c >= 3",
    "0.3 <= c / (b + 0.1) < 2.5",
    "a < b",
    "c - a > 0.1",
    "c <= b",
    "b >= 0.3",
    "a ** 3 + b ** 2 <= 0.091",
    "abs(a - c) >= 0.2",
    "a + b <= 0.6 or c >= 3 * a",
]
TENTHS = {"low": 0, "high": 1, "step": 0.1}


class BoundaryPolicy(Policy):
    """Proposes the projection of a random point, which lies on a boundary as those of `default` do."""

    stateless = True

    def act(self, observation):
        rng = np.random.default_rng(len(self.task.pending_points))
        return self.task.landing(self.task.space.sample(rng))


def format_factors(factors):
    lines = (
        f"{name}.{key} = {str(value).lower()}\n" for name in factors for key, value in factors[name].items()
    )
    return "[factors]\n" + "".join(lines)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(st.sampled_from(FACTOR_KINDS), min_size=3, max_size=3),
    st.lists(st.sampled_from(INEQUALITIES), min_size=1, max_size=3, unique=True),
    st.booleans(),
)
def test_proposed_settings_satisfy_inequalities_exactly(tmp_path_factory, kinds, inequalities, in_mixture):
    factors = dict(zip("abcd", [*kinds, {"low": 0, "high": 1}], strict=True))
    rules = [*inequalities, "a + b + d == 1"] if in_mixture else inequalities
    space = Space(factors)
    samples = map(space.decode, space.sample(np.random.default_rng(0), 300))
    conditions = compile(" and ".join(f"({rule})" for rule in inequalities), "rules", "eval")
    # Some combinations are satisfiable only within the tolerance, or not at all.
    assume(any(eval(conditions, {}, sample) and sample["a"] + sample["b"] < 1 for sample in samples))
    optimizer = Optimizer(factors, 6, BoundaryPolicy(), rules=rules)
    proposed = [optimizer.ask() for _ in range(6)]
    spec = f'minimize = "y"\nrules = {rules}\n{format_factors(factors)}'
    printed = suggest_next(write_spec(tmp_path_factory.mktemp("rules"), None, spec), 6, "random").format_csv()
    proposed += [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(printed.split())]
    for setting in proposed:
        assert eval(conditions, {}, setting), setting
        assert not in_mixture or setting["a"] + setting["b"] + setting["d"] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("policy", ["default", "random"])
def test_rearranged_inequality_has_nonnegative_slack(policy):
    def evaluate_setting(setting):
        salt, water, oil = setting.values()
        return math.sqrt(0.7 * water - salt) + math.sqrt(1 - water - oil) - salt

    factors = dict.fromkeys(["salt", "water", "oil"], (0, 1))
    result = minimize(
        evaluate_setting, factors, 14, policy, rules=["salt <= 0.7 * water", "water + oil <= 1"]
    )
    assert (
        result.feasible.all()
        and min(0.7 * setting["water"] - setting["salt"] for setting in result.xs) < 1e-4
    )


def test_grid_keeps_exactly_feasible_boundary_points():
    result = minimize(lambda _: 0, {"a": TENTHS, "b": TENTHS}, 20, "random", rules="a + b <= 0.3")
    expected = {(a / 10, b / 10) for a in range(4) for b in range(4) if a / 10 + b / 10 <= 0.3}
    assert {tuple(setting.values()) for setting in result.xs} == expected


def test_rule_feasible_only_within_tolerance_is_accepted():
    factors = {"a": {"values": [0.1, 0.5]}, "b": {"values": [0.2, 0.5]}}
    assert minimize(lambda _: 0, factors, 3, "random", rules="a + b <= 0.3").xs == [{"a": 0.1, "b": 0.2}]


@pytest.mark.parametrize("factor", [TENTHS, (0, 1)])
@pytest.mark.parametrize("source", ["x0", "earlier", "candidates"])
def test_user_setting_on_boundary_is_feasible(factor, source):
    boundary_setting = {"a": 0.1, "b": 0.2}
    options = {source: [boundary_setting | {"value": -1} if source == "earlier" else boundary_setting]}
    factors = {"a": factor, "b": factor}
    result = minimize(
        lambda setting: -(setting == boundary_setting), factors, 2, "random", rules="a + b <= 0.3", **options
    )
    assert (result.x, result.fun) == (boundary_setting, -1)
