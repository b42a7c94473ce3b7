"""The `production` and `multiobjective` suites."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from bbo_env.errors import InputError
from bbo_env.goals import parse_constraints
from bbo_env.objectives import multiobjective
from bbo_env.objectives.multiobjective import MULTIOBJECTIVE_PROBLEMS
from bbo_env.objectives.production.env import compute_optimum, make_declaration
from bbo_env.objectives.production.instance import ProductionInstance
from bbo_env.objectives.production.optimum import search_optimum
from bbo_env.objectives.production.registry import PRODUCTION_PROBLEMS
from bbo_env.problems import make_problem

DOCS_PATH = Path(__file__).parents[1] / "docs" / "problems.md"


def run_random_episode(env, seed):
    env.reset(seed=seed)
    env.action_space.seed(0)
    terminated = False
    while not terminated:
        observation, _, terminated, _, _ = env.step(env.action_space.sample())
    return observation


def format_percentages(fractions):
    return ", ".join(f"`{name}` {100 * fraction:g}%" for name, fraction in fractions.items())


@pytest.mark.parametrize("name", PRODUCTION_PROBLEMS)
def test_docs_row_matches_problem(name):
    problem = PRODUCTION_PROBLEMS[name]
    factors = [
        f"`{factor_name}`" + (f" ({factor.width} levels)" if factor.is_categorical else "")
        for factor_name, factor in problem.factors.items()
    ]
    drift = f"; drift: {format_percentages(problem.relative_drift)}" if problem.relative_drift else ""
    cells = [
        f"`{name}`",
        f"{problem.direction} `{problem.objective}`",
        ", ".join(factors),
        ", ".join(f"`{constraint}`" for constraint in problem.constraints),
        format_percentages(problem.relative_noise) + drift,
        str(problem.budget),
        str(problem.batch_size),
        problem.source,
    ]
    assert f"| {' | '.join(cells)} |" in DOCS_PATH.read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("name", [name for name in PRODUCTION_PROBLEMS if name != "ab_test"])
def test_baseline_is_feasible_and_near_median(name):
    problem = PRODUCTION_PROBLEMS[name]
    points = np.random.default_rng(1).random((30_000, len(problem.bounds)))
    for seed in range(3):
        instance = ProductionInstance(problem, seed)
        outcomes = instance.compute_true_outcomes(instance.find_baseline())
        for constraint in parse_constraints(problem.constraints):
            assert constraint.compute_slack(outcomes[constraint.outcome]) > 0
        values, slacks = instance.evaluate_points(points)
        baseline_value = instance.goal.compute_loss(outcomes[problem.objective])
        assert 0.4 < np.mean(values[(slacks >= 0).all(axis=0)] < baseline_value) < 0.6


@pytest.mark.parametrize("name", PRODUCTION_PROBLEMS)
def test_optimum_matches_longer_search(name):
    instance = ProductionInstance(PRODUCTION_PROBLEMS[name], 3)
    expected = search_optimum(instance, population_size=160, generation_count=200, seed=1)
    gap = abs(instance.compute_true_outcomes(instance.find_baseline())[instance.goal.outcome] - expected)
    assert compute_optimum(name, 3) == pytest.approx(expected, abs=0.002 * gap)


@pytest.mark.parametrize("name", PRODUCTION_PROBLEMS)
def test_episode_is_repeatable_and_computes_optimum_only_when_scored(name):
    compute_optimum.cache_clear()
    env, problem = make_problem(f"production:{name}"), PRODUCTION_PROBLEMS[name]
    first, other, repeated = (run_random_episode(env, seed)["y"] for seed in (5, 6, 5))
    assert (env.task.budget, env.task.batch_size) == (problem.budget, problem.batch_size)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert compute_optimum.cache_info().misses == 0
    assert 0 < env.score_episode().regret <= 1
    assert compute_optimum.cache_info().misses == 1


def test_noise_has_declared_standard_deviation():
    declaration = make_declaration("reactor", 0)
    expected = declaration["true_fn"](declaration["baseline"])
    measurements = [declaration["fn"](declaration["baseline"]) for _ in range(2000)]
    for outcome, deviation in {"yield_percent": 0.03, "impurity_percent": 0.05, "cost": 0}.items():
        errors = np.array([measurement[outcome] / expected[outcome] - 1 for measurement in measurements])
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(deviation, rel=0.1)
    assert declaration["true_fn"](declaration["baseline"]) == expected


def test_ab_test_drift_is_shared_within_batch():
    declaration = make_declaration("ab_test", 0)
    measure, baseline = declaration["fn"], declaration["baseline"]
    values = np.array(
        [[measure(baseline, index)["watch_time_min"] for _ in range(5)] for index in range(200)]
    )
    assert declaration["concurrent_control"]
    assert values.mean(axis=1).std() == pytest.approx(30 * 0.03, rel=0.2)
    assert values.std(axis=1, ddof=1).mean() == pytest.approx(30 * 0.002, rel=0.2)


@pytest.mark.parametrize("name", ["reactor", "ab_test"])
def test_noise_and_batches_can_be_disabled(name):
    env = gym.make("bbo/Production-v0", name=name, noisy=False, batch_size=1).unwrapped
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    first, second = env.step(action)[0]["y"][:2]
    assert first == second
    assert not env.task.noisy
    assert make_declaration(name, 0, noisy=False, batch_size=1)["batch_size"] == 1


@pytest.mark.parametrize("env_id", ["bbo/Production-v0", "bbo/Multiobjective-v0"])
def test_unknown_name_is_rejected(env_id):
    with pytest.raises(InputError, match=r"^Unknown \w+ problem 'reacton'. Did you mean 'react"):
        gym.make(env_id, name="reacton")


@pytest.mark.parametrize("name", MULTIOBJECTIVE_PROBLEMS)
def test_multiobjective_episode_computes_best_hypervolume_only_when_scored(name):
    multiobjective.compute_best_hypervolume.cache_clear()
    env, problem = make_problem(f"multiobjective:{name}"), MULTIOBJECTIVE_PROBLEMS[name]
    assert run_random_episode(env, 1)["y"].shape == (30, len(problem.goal_names))
    assert multiobjective.compute_best_hypervolume.cache_info().misses == 0
    assert 0 < env.score_episode().regret <= 1
    assert f"| `{name}` | {problem.dim} | {len(problem.goal_names)} |" in DOCS_PATH.read_text(
        encoding="utf-8"
    )


def test_dtlz2_hypervolume_matches_closed_form():
    expected = np.prod(multiobjective.compute_reference_point("dtlz2_2", 0)) - np.pi / 4
    assert multiobjective.compute_best_hypervolume("dtlz2_2", 0) == pytest.approx(expected, rel=0.005)


def test_front_points_have_lower_regret_than_random_points():
    env = make_problem("multiobjective:dtlz2_2")
    run_random_episode(env, 0)
    random_regret = env.score_episode().regret
    center = np.random.default_rng(0).uniform(0.2, 0.8, 5)  # the optimal distance variables of instance 0
    env.reset(seed=0)
    for angle in np.linspace(0, 1, 30):
        env.step([angle, *center])
    assert 0 < env.score_episode().regret < 0.05 < random_regret
