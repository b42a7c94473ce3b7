"""COCO's suites as environments, compared with `cocoex` itself."""

import pickle
import sys

import numpy as np
import pytest
from scipy import stats

from bbo_env.errors import InputError
from bbo_env.objectives import coco
from bbo_env.objectives.coco import COCO_FUNCTION_COUNTS, COCOEnv, list_coco_functions, to_coco_instance
from bbo_env.objectives.pareto_front import approximate_best_hypervolume
from bbo_env.problem_checker import check_problem
from bbo_env.splits import SPLITS, instance_numbers

POINT = np.array([1.0, -2.0, 0.5, 3.0, -4.0])


@pytest.fixture
def cocoex():
    return pytest.importorskip("cocoex")


def load_reference_problem(cocoex, suite, function, instance):
    return cocoex.Suite(suite, f"instances:{instance}", f"dimensions:5 function_indices:{function}")[0]


def reset_env(suite, function, seed, **arguments):
    env = COCOEnv(suite, function, **arguments)
    env.reset(seed=seed)
    return env


def test_selectors_expand_without_duplicates():
    assert list_coco_functions("bbob-biobj", "3,1-4,55") == [3, 1, 2, 4, 55]
    assert list_coco_functions("bbob-noisy") == list(range(1, 31))


@pytest.mark.parametrize("selector", ["0", "25", "3-1", "1,,2", "x", "few-constraints"])
def test_invalid_selector_is_rejected(selector):
    with pytest.raises(InputError, match="1 to 24"):
        list_coco_functions("bbob-mixint", selector)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bbob-mixedint", 1), "Did you mean 'bbob-mixint'"),
        (("bbob-noisy", 101), "1 to 30"),
        (("bbob-constrained", 1, 8), "2, 3, 5, 10, 20, 40"),
        (("bbob-mixint", 1, 2), "5, 10, 20, 40, 80, 160"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        COCOEnv(*arguments)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cocoex", None)
    with pytest.raises(InputError, match="the extra `coco`"):
        COCOEnv("bbob-mixint", 1)


def test_splits_share_no_instance():
    residues = [
        {to_coco_instance(number) % 4 for number in instance_numbers(split, 7, 30_000)} for split in SPLITS
    ]
    assert sorted(map(sorted, residues)) == [[0], [1], [2], [3]]


def test_function_counts_and_few_constraints_selector_match_cocoex(cocoex):
    for suite, count in COCO_FUNCTION_COUNTS.items():
        assert len(cocoex.Suite(suite, "instances:1", "dimensions:5")) == count
    expected = [f for f in range(1, 55) if len(COCOEnv("bbob-constrained", f).task.constraints) <= 3]
    assert list_coco_functions("bbob-constrained", "few-constraints") == expected
    assert len(expected) == 18


@pytest.mark.parametrize(
    ("suite", "expected"), [("bbob-constrained", 1334.8211648), ("bbob-mixint", 79.48), ("bbob-noisy", 79.48)]
)
def test_optimum_from_private_attribute_is_pinned(cocoex, suite, expected):
    assert reset_env(suite, 1, 0).instance.optimum == pytest.approx(expected, rel=1e-12)


def test_constrained_values_and_baseline_match_cocoex(cocoex):
    problem = load_reference_problem(cocoex, "bbob-constrained", 8, 12)
    env = reset_env("bbob-constrained", 8, 11)
    observation = env.step(POINT)[0]
    assert observation["y"][0] == problem(POINT)
    np.testing.assert_array_equal(observation["slack"][0], -problem.constraint(POINT))
    np.testing.assert_array_equal(env.task.baseline, problem.initial_solution)


def test_integer_axes_are_stepped(cocoex):
    observation = reset_env("bbob-mixint", 10, 3).step(np.array([0.7, 2.2, 9.0, 11.6, 0.25]))[0]
    assert observation["x"][0].tolist() == [1, 2, 7, 12, 0.25]
    assert observation["y"][0] == load_reference_problem(cocoex, "bbob-mixint", 10, 4)(observation["x"][0])


@pytest.mark.parametrize(("function", "bbob_function"), [(1, 1), (5, 8), (9, 1), (13, 7), (20, 14), (30, 21)])
def test_noise_free_value_matches_bbob(cocoex, function, bbob_function):
    expected = cocoex.BareProblem("bbob", bbob_function, 5, 7)
    true_fn = reset_env("bbob-noisy", function, 6).problem.true_fn
    for x in (POINT, expected.best_parameter()):
        assert true_fn(x) == pytest.approx(expected(x), abs=1e-9)


@pytest.mark.parametrize("function", [1, 2, 3, 16, 17, 18, 25, 26, 27])
def test_noise_distribution_matches_cocoex(cocoex, function):
    fn = reset_env("bbob-noisy", function, 0).problem.fn
    problem = load_reference_problem(cocoex, "bbob-noisy", function, 1)
    samples = np.round([[evaluate(POINT) for _ in range(2000)] for evaluate in (fn, problem)], 5)
    assert stats.ks_2samp(*samples).statistic < 0.06


@pytest.mark.parametrize(("function", "seed"), [(1, 15), (23, 500), (55, 99_999)])
def test_biobj_values_match_cocoex(cocoex, function, seed):
    expected = load_reference_problem(cocoex, "bbob-biobj", function, seed + 1)(POINT)
    np.testing.assert_array_equal(reset_env("bbob-biobj", function, seed).step(POINT)[0]["y"][0], expected)


def test_approximate_hypervolume_is_close_to_the_analytic_value():
    minimizers = np.array([[0.0, 0, 0], [1, 0, 0]])
    hypervolume = approximate_best_hypervolume(
        lambda x: np.sum((x - minimizers) ** 2, axis=1), minimizers, np.ones(2), (-5, 5)
    )
    assert 5 / 6 - 1e-3 < hypervolume <= 5 / 6


def test_best_hypervolume_is_computed_only_for_scoring(cocoex, monkeypatch):
    calls = []
    monkeypatch.setattr(coco, "approximate_best_hypervolume", lambda *_: calls.append(1) or 1e9)
    env = reset_env("bbob-biobj", 1, 0, budget=1)
    env.step(POINT)
    assert not calls
    assert env.score_episode().optimum == -1e9


@pytest.mark.parametrize("suite", COCO_FUNCTION_COUNTS)
def test_suite_passes_the_checks_without_output_or_files(cocoex, suite, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_problem(COCOEnv(suite, 9, budget=6, batch_size=3), sample_count=20)
    env = pickle.loads(pickle.dumps(reset_env(suite, 20, 2**40, budget=1)))
    env.step(POINT)
    assert env.score_episode().regret > 0
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
