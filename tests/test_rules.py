"""Parameter constraints: syntax, projection, and feasibility of suggestions at their printed precision."""

import csv
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import write_spec

from bbo_env.errors import InputError
from bbo_env.protocols.campaign.suggest import suggest_next
from bbo_env.space import Space
from bbo_env.space.constraints.feasible_settings import project_to_feasible, round_to_feasible_setting
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints

FACTOR_KINDS = [
    "{ low = 0, high = 1 }",
    "{ low = 0, high = 1, step = 0.05 }",
    "{ low = 0, high = 1, step = 0.001 }",
    "{ values = [0, 0.1, 0.25, 0.7] }",
    "{ low = 0.001, high = 1, log = true }",
]
RULES = [
    "a + b + c + d == 1",
    "a * b <= 0.07",
    "0.3 <= c / (d + 0.1) < 2.5",
    "nonzero(a, b, c, d) <= 3",
    "nonzero(a, b) >= 1",
    "a < b",
    "c != d",
    "s != 'water' or a + c <= 0.3",
    "d == 0 or d >= 0.2 and s in ('oil', 'air')",
    "not (b > 0.5 and s == 'air')",
]


def is_satisfied_exactly(rule, printed):
    """Evaluate `rule` with Python's `eval`, treating the `printed` decimals as exact fractions."""
    values = {name: text if name == "s" else Fraction(text) for name, text in printed.items()}
    exact = re.sub(r"\d+\.\d+", r"Fraction('\g<0>')", rule)
    return eval(exact, {"Fraction": Fraction, "nonzero": lambda *parts: sum(map(bool, parts))}, values)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(st.sampled_from(FACTOR_KINDS), min_size=4, max_size=4),
    st.lists(st.sampled_from(RULES), min_size=1, max_size=4, unique=True),
    st.integers(0, 100),
)
def test_printed_suggestions_satisfy_rules_exactly(tmp_path_factory, kinds, rules, seed):
    factors = "".join(f"{name} = {kind}\n" for name, kind in zip("abcd", kinds, strict=True))
    spec = f'minimize = "y"\nrules = {rules}\n[factors]\n{factors}s = {{ values = ["water", "oil", "air"] }}'
    try:
        suggestions = suggest_next(
            write_spec(tmp_path_factory.mktemp("rules"), None, spec), 3, "random", seed
        )
    except InputError as error:  # a log scale never reaches 0, and the listed levels rarely sum to 1
        assert "all the rules" in str(error) and set(kinds) & set(FACTOR_KINDS[3:])
        return
    for printed in csv.DictReader(suggestions.format_csv().splitlines()):
        assert all(is_satisfied_exactly(rule, printed) for rule in rules), printed


UNIT = {"low": 0, "high": 1}
SOLVENT = {"values": ["water", "temp", "DMF"]}


def test_mixture_projection_is_nearest_point_and_idempotent():
    space = Space(dict.fromkeys("abc", UNIT))
    rules = ParameterConstraints.from_rules("a + b + c = 1", space)
    projected = project_to_feasible(
        space, rules, np.array([[0.5, 0.5, 0.3], [1, 0.6, 0.1], [0.123456789, 0.2, 0.676543211]])
    )
    assert projected[:2] == pytest.approx(np.array([[0.4, 0.4, 0.2], [0.7, 0.3, 0]]))
    assert projected[2].tolist() == [0.123456789, 0.2, 0.676543211]
    assert (project_to_feasible(space, rules, projected) == projected).all()


@pytest.mark.parametrize("step", [None, 0.1])
def test_mixture_of_eight_rounds_to_one_decimal_with_exact_sum(step):
    space = Space({name: {"low": 0, "high": 100, "step": step} for name in "abcdefgh"})
    rules = ParameterConstraints.from_rules(
        [" + ".join("abcdefgh") + " == 100", "nonzero(a, b, c, d, e, f, g, h) <= 5"], space
    )
    settings = [
        round_to_feasible_setting(space, rules, point) for point in space.sample(np.random.default_rng(0), 10)
    ]
    for parts in (list(map(str, setting.values())) for setting in settings):
        assert sum(map(Fraction, parts)) == 100 and all(re.fullmatch(r"\d+\.\d", part) for part in parts)
    assert len({tuple(setting.values()) for setting in settings}) == 10


@pytest.mark.parametrize(
    ("rule", "start", "expected"),
    [
        ("solvent != 'water' or temp <= 100", ("water", 105), ("water", 100)),
        ("solvent != 'water' OR temp \u2264 10", ("water", 105), ("temp", 105)),
        ("solvent not in ['temp', \u2018WATER\u2019]", ("temp", 50), ("DMF", 50)),
        ("temp^2 / 4 = 900", ("DMF", 105), ("DMF", 60)),
        ("abs(temp - 80) >= 10 and max(temp, 60) > 60", ("DMF", 78), ("DMF", 70)),
    ],
)
def test_projection_selects_nearest_branch(rule, start, expected):
    space = Space({"solvent": SOLVENT, "temp": (20, 150)})
    point = space.encode(dict(zip(space.factors, start, strict=True)))
    assert (
        tuple(round_to_feasible_setting(space, ParameterConstraints.from_rules(rule, space), point).values())
        == expected
    )


def test_rule_may_refer_to_undeclared_level_of_pinned_factor():
    space = Space({"solvent": {"values": ["DMF"]}, "temp (°C)": (20, 150)})
    rules = ParameterConstraints.from_rules("solvent == 'water' or temp (°C) <= 100", space)
    assert project_to_feasible(space, rules, space.upper)[1] == pytest.approx(100)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("a + b", "not a comparison"),
        ("1 < 2", "not a comparison"),
        ("a < 1 # or b", "not a comparison"),
        ("__import__('os').getcwd() == a", "not a comparison"),
        ("a.real <= 1", "not a comparison"),
        ("-" * 2000 + "a < 1", "Rule"),
        ("a + solvnt == 1", "Did you mean 'solvent'"),
        ("solvent == 'watter'", "Did you mean 'water'"),
        ("solvent == water", "quotation marks"),
        ("solvent < 2", "is categorical"),
        ("a < 9 ** 9 ** 9 ** 9", "all the rules"),
        (["a < b", "a * b > 1"], r"all the rules. Look at 'a \* b > 1'.$"),
        (["a + b == 1", "nonzero(a, b) == 0"], "Look at 'a . b == 1', 'nonzero"),
        (["solvent == 'DMF'", "solvent != 'DMF'"], "levels meets all the rules"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_rule_raises_descriptive_error(rules, message):
    with pytest.raises(InputError, match=message):
        ParameterConstraints.from_rules(rules, Space({"a": UNIT, "b": UNIT, "solvent": SOLVENT}))


MIXED_SPACE = Space({"a": (-1, 1), "s": SOLVENT})
TOKENS = re.findall(r"\S+", "a s 'DMF' 2 0 + - * / ^ < >= = != ( ) , and or not in nonzero( abs(")
# Each is true at a = 0.5 and s = 'DMF', and so is any combination of them with `and` and `or`.
TRUE_COMPARISONS = [
    "a < 2",
    "a * 2 >= 1",
    "a ^ 2 = 0.25",
    "a / 2 != 0",
    "0 < a - 0.25 <= 0.5",
    "abs(a + -1) <= 0.6",
    "nonzero(a) >= 1",
    "not a < 0",
    "s == 'DMF'",
    "s in ('water', 'DMF')",
    "s not in ['temp']",
]
SATISFIABLE_RULES = st.recursive(
    st.sampled_from(TRUE_COMPARISONS),
    lambda rules: st.builds("({}) {} ({})".format, rules, st.sampled_from(["and", "or"]), rules),
    max_leaves=4,
)


def assert_projection_is_feasible(rules):
    points = MIXED_SPACE.sample(np.random.default_rng(0), 5)
    assert rules.is_feasible(project_to_feasible(MIXED_SPACE, rules, points)).all()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(SATISFIABLE_RULES)
def test_satisfiable_rule_is_accepted(text):
    rules = ParameterConstraints.from_rules(text, MIXED_SPACE)
    assert rules.is_feasible(MIXED_SPACE.encode({"a": 0.5, "s": "DMF"})[None]).all()
    assert_projection_is_feasible(rules)


def test_random_tokens_give_feasible_rule_or_input_error():
    is_accepted = {}

    @settings(derandomize=True, max_examples=150, deadline=None)
    @given(st.lists(st.sampled_from(TOKENS), max_size=4), st.sampled_from(["a <", "s ==", "a * a = a", ""]))
    def check_tokens(tokens, prefix):
        text = " ".join([prefix, *tokens])
        try:
            rules = ParameterConstraints.from_rules(text, MIXED_SPACE)
        except InputError:
            is_accepted[text] = False
        else:
            is_accepted[text] = True
            assert_projection_is_feasible(rules)

    check_tokens()
    assert set(is_accepted.values()) == {False, True}
