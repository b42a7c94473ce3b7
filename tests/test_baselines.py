"""The baseline policies, and the contract checks for every policy that needs no API key."""

import threading
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, OptimizationConfig
from bbo_env.history import History
from bbo_env.observations import ObservationBuffer
from bbo_env.policies import Optimizer, Policy, check_policy, make_policy, minimize, run_episode
from bbo_env.policies.baselines.gaussian_process import MaternGP
from bbo_env.policies.contract import ContractError
from bbo_env.policies.penalties import compute_penalized_objective
from bbo_env.policies.registry import list_policy_names, requires_model
from bbo_env.problems import make_problem
from bbo_env.space import Space
from bbo_env.splits import instance_numbers
from bbo_env.task import Task

OPTIONAL_DEPENDENCIES = {"ax": "ax", "optuna-gp": "torch", "bobyqa": "pybobyqa", "ngopt": "nevergrad"}
BASELINES = ["cma", "gp", "gp-strong", "optuna-gp", "optuna-tpe", "cobyla", "bobyqa", "ngopt", "turbo"]
FAST_BASELINES = [spec for spec in BASELINES if spec != "optuna-gp"]
UNIT_SQUARE = [(0, 1), (0, 1)]


def make_policy_or_skip(spec):
    """Build the policy `spec`, or skip the test if its optional dependency is not installed."""
    if spec in OPTIONAL_DEPENDENCIES and not find_spec(OPTIONAL_DEPENDENCIES[spec]):
        pytest.skip(f"needs {OPTIONAL_DEPENDENCIES[spec]}")
    return make_policy(spec)


def evaluate_sphere(x):
    """Return the squared distance of `x` from the optimum, which is 0.85 on every axis."""
    return float(np.sum((x - 0.85) ** 2))


def make_history(x):
    """Build an unconstrained history of `evaluate_sphere` at the points `x`, shape (n, dim)."""
    return History.from_scores(
        OptimizationConfig(), x, np.array([evaluate_sphere(point) for point in x]), np.empty((len(x), 0))
    )


def propose_first_point(policy, task, seed=0):
    """Reset `policy` on `task`, and return its first proposal."""
    policy.reset(task, seed)
    point = policy.act(ObservationBuffer(task).get_observation())
    policy.close()
    return point


def compute_mean_regret(spec, instance_count):
    """Return the mean regret of the policy `spec` on `quadratic`, asserting that every episode completes."""
    problem, policy = make_problem("quadratic"), make_policy_or_skip(spec)
    episodes = [
        run_episode(problem, policy, number) for number in instance_numbers("bench", 0, instance_count)
    ]
    assert not any(episode.error or episode.stopped_early for episode in episodes)
    return np.mean([episode.regret for episode in episodes])


@pytest.mark.parametrize(
    "spec",  # `ax` is too slow for these checks
    [name for name in list_policy_names() if ":" not in name and name != "ax" and not requires_model(name)],
)
def test_registered_policy_satisfies_the_contract(spec):
    make_policy_or_skip(spec)
    check_policy(spec)


class GlobalRngPolicy(Policy):
    """Violates the contract by using NumPy's global random generator."""

    stateless = True

    def act(self, observation):
        return self.task.space.from_unit(np.random.random(self.task.dim))


class ConstantPolicy(Policy):
    """Violates the contract by repeating one point, even if its evaluation fails."""

    def act(self, observation):
        return self.task.lower


class OutOfBoundsPolicy(Policy):
    """Violates the contract by proposing a point above the upper bounds."""

    def act(self, observation):
        return self.task.upper + 1


class WrongShapePolicy(Policy):
    """Violates the contract by proposing one coordinate, whatever the dimension."""

    def act(self, observation):
        return [0.5]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (GlobalRngPolicy, "(?s)same seed.*global random.*sets `stateless`"),
        (ConstantPolicy, "1 of 17 checks failed:\n- NaN on half the box"),
        (OutOfBoundsPolicy, "outside the bounds"),
        (WrongShapePolicy, "needs 3 numbers"),
    ],
)
def test_contract_error_names_the_violation(policy, message):
    with pytest.raises(ContractError, match=message):
        check_policy(policy)


@pytest.mark.parametrize("spec", FAST_BASELINES)
def test_baseline_outperforms_random_search_and_leaks_no_thread(spec):
    initial_threads = set(threading.enumerate())
    assert compute_mean_regret(spec, 4) < compute_mean_regret("random", 4)
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(2)
        assert not thread.is_alive()


def test_gp_regret_is_between_coordinate_and_random_search():
    assert (
        compute_mean_regret("coordinate", 30)
        < compute_mean_regret("gp", 30)
        < 0.55 * compute_mean_regret("random", 30)
    )


@pytest.mark.parametrize("spec", BASELINES)
def test_baseline_starts_at_the_center_unless_it_is_pending(spec):
    task = Task(Space([(0, 1), (2, 8)]), 5)
    assert propose_first_point(make_policy_or_skip(spec), task).tolist() == [0.5, 5]
    assert propose_first_point(
        make_policy_or_skip(spec), replace(task, pending=np.array([[0.5, 5]]))
    ).tolist() != [0.5, 5]


@pytest.mark.parametrize("spec", BASELINES)
def test_baseline_uses_warm_start_data_and_avoids_pending_points(spec):
    earlier = make_history(np.random.default_rng(0).random((25, 2)))
    task = Task(Space(UNIT_SQUARE), 5, earlier=earlier)
    points = [propose_first_point(make_policy_or_skip(spec), task, seed) for seed in range(3)]
    assert np.median([evaluate_sphere(point) for point in points]) < np.median(earlier.y) / 2
    next_point = propose_first_point(make_policy_or_skip(spec), replace(task, pending=np.array(points[:1])))
    assert not task.space.is_duplicate(np.vstack([earlier.x, points[0]]), next_point)


@pytest.mark.parametrize("spec", ["gp", "gp-strong", "optuna-gp", "optuna-tpe", "cobyla"])
def test_constrained_baseline_proposes_more_feasible_points(spec):
    def evaluate_with_total(x):
        return evaluate_sphere(x), {"total": x.sum()}

    constrained = minimize(
        evaluate_with_total, UNIT_SQUARE, 16, make_policy_or_skip(spec), constraints=["total <= 0.9"]
    )
    unconstrained = minimize(evaluate_sphere, UNIT_SQUARE, 16, make_policy_or_skip(spec))
    assert constrained.feasible.sum() > (np.sum(unconstrained.xs, axis=1) <= 0.9).sum()
    assert (
        np.median(np.sum(constrained.xs[8:], axis=1)) < np.median(np.sum(unconstrained.xs[8:], axis=1)) - 0.2
    )


@pytest.mark.parametrize("spec", FAST_BASELINES)
def test_baseline_converges_with_rounded_and_unrequested_results(spec):
    with Optimizer(UNIT_SQUARE, 40, make_policy_or_skip(spec)) as optimizer:
        for step in range(20):
            x = np.array([0.1, 0.04 * step]) if step in (2, 7) else optimizer.ask().round(2)
            optimizer.tell(x, evaluate_sphere(x))
    assert optimizer.result().fun < 0.05


@pytest.mark.parametrize("spec", FAST_BASELINES)
def test_baseline_improves_when_restarted_for_each_suggestion(spec):
    x = np.array([[1.0, 1.0], [0.2, 0.3]])
    for _ in range(12):
        x = np.vstack(
            [
                x,
                propose_first_point(
                    make_policy_or_skip(spec), Task(Space(UNIT_SQUARE), 12, earlier=make_history(x))
                ).round(2),
            ]
        )
    assert len(np.unique(x, axis=0)) >= 10
    assert make_history(x).y.min() < evaluate_sphere(x[0])


def test_solver_evaluates_no_duplicate_on_a_grid():
    grid = {name: {"low": 0, "high": 5, "step": 1} for name in "ab"}
    result = minimize(lambda s: (s["a"] - 4) ** 2 + (s["b"] - 1) ** 2, grid, 20, "cobyla")
    assert result.fun == 0
    assert len({tuple(setting.values()) for setting in result.xs}) == 20


@pytest.mark.parametrize("spec", OPTIONAL_DEPENDENCIES)
def test_missing_extra_raises_at_policy_construction(spec, monkeypatch):
    monkeypatch.setattr("bbo_env.policies.extras.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"the extra `(ax|torch|rivals)`"):
        make_policy(spec)


def test_likelihood_gradient_matches_finite_differences():
    x = np.random.default_rng(0).random((12, 3))
    model = MaternGP(x, np.sin(4 * x[:, 0]) + x[:, 1])
    log_lengthscales = np.log([0.3, 0.7, 1.1])
    expected = approx_fprime(log_lengthscales, lambda values: model._compute_loss_and_gradient(values)[0])
    assert model._compute_loss_and_gradient(log_lengthscales)[1] == pytest.approx(expected, abs=1e-3)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(-50, 50) | st.just(np.nan), st.integers(-3, 3)), min_size=1))
def test_penalized_objective_ranks_feasible_points_first(rows):
    y, slack = np.array(rows, dtype=float).T
    history = History.from_scores(
        OptimizationConfig(constraints=(Constraint("c", ">=", 0),)), np.zeros((len(y), 1)), y, slack[:, None]
    )
    penalized, feasible = compute_penalized_objective(history), history.feasible
    assert np.isfinite(penalized).all()
    assert np.array_equal(penalized[feasible], y[feasible])
    assert penalized[feasible].max(initial=-np.inf) < penalized[~feasible].min(initial=np.inf)
