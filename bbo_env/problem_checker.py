"""Contract checks that every problem, built-in or third-party, should pass."""

import pickle
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env, data_equivalence
lazy from moocore import hypervolume

from bbo_env.env import BlackBoxEnv, compute_optimum_tolerance
from bbo_env.errors import InputError
from bbo_env.family import FamilyEnv
from bbo_env.function import FunctionEnv
from bbo_env.outcomes import bind_batch_index, read_outcomes
from bbo_env.problems import make_problem
from bbo_env.sampling import sample_allowed_points
from bbo_env.space import Array
from bbo_env.task import Observation

_SEEDS = (0, 1, 2)
_REPLICATED_POINT_COUNT = 4
_REPLICATE_COUNT = 128


class ProblemContractError(AssertionError):
    """A problem failed `check_problem`. The message has one line per failed check."""


@dataclass(frozen=True)
class _CheckContext:
    env: BlackBoxEnv
    sample_count: int
    allow_failures: bool


def check_problem(problem: Any, *, sample_count: int = 100, allow_failures: bool = False) -> None:
    """Evaluate random points on three instances of `problem`, and check its declaration against the results.

    Args:
        problem: The spec of a single problem, a `make(seed)` function, a dict of problem keys, or an
            environment, which is reset.
        sample_count: The number of points of each instance that are compared with the optimum.
        allow_failures: Whether some evaluations may return NaN or inf, as a simulator that diverges does.

    Raises:
        ProblemContractError: At least one check failed.

    >>> check_problem("quadratic")
    """
    if sample_count < 1:
        raise InputError(f"`sample_count` must be 1 or more: got {sample_count!r}.")
    try:
        env = _build_env(problem)
        for seed in _SEEDS:
            env.reset(seed=seed)  # raises if the baseline is infeasible
    except Exception as error:
        message = f"The problem cannot be built and reset:\n- declaration: {_format_error(error)}"
        raise ProblemContractError(message) from error
    context = _CheckContext(env, sample_count, allow_failures)
    names_by_message: dict[str, list[str]] = {}  # an exception in `fn` fails several checks in the same way
    for name, check in CHECKS.items():
        try:
            check(context)
        except Exception as error:
            names_by_message.setdefault(_format_error(error), []).append(name)
    if names_by_message:
        failure_count = sum(map(len, names_by_message.values()))
        lines = [f"- {', '.join(names)}: {message}" for message, names in names_by_message.items()]
        raise ProblemContractError("\n".join([f"{failure_count} of {len(CHECKS)} checks failed:", *lines]))


def _build_env(problem: Any) -> BlackBoxEnv:
    if isinstance(problem, str):
        return make_problem(problem, dim=5)
    if isinstance(problem, Mapping):
        return FunctionEnv(**problem)
    if not isinstance(problem, gym.Env):
        return FamilyEnv(problem)
    if not isinstance(problem.unwrapped, BlackBoxEnv):
        raise InputError(f"The environment must be a BlackBoxEnv: got {type(problem.unwrapped).__name__}.")
    return problem.unwrapped


def _format_error(error: Exception) -> str:
    prefix = "" if isinstance(error, ProblemContractError | InputError) else f"{type(error).__name__}: "
    return prefix + " ".join(str(error).split())


def _assert_contract(condition: object, message: str) -> None:
    if not condition:
        raise ProblemContractError(message)


def _format_point(env: BlackBoxEnv, x: Array) -> str:
    argument = env.task.space.to_argument(x)
    return str(argument.tolist() if isinstance(argument, np.ndarray) else argument)


def _sample_actions(env: BlackBoxEnv) -> Array:
    """Return the actions of one episode, (steps, *action_shape), with a fixed seed."""
    points = env.task.space.sample(np.random.default_rng(0), env.task.budget)
    return points.reshape(-1, *env.task.action_shape)


def _run_episode(env: BlackBoxEnv, seed: int) -> Observation:
    env.reset(seed=seed)
    return [env.step(action)[0] for action in _sample_actions(env)][-1]


def _evaluate_truth(env: BlackBoxEnv, points: Array) -> Array:
    """Return the noise-free values of the goals, then the slacks: (n, goals + constraints)."""
    column_count = len(env.task.optimization_config.goals) + len(env.task.constraints)
    rows = [np.append(*env.instance.evaluate_truth(x.copy())) for x in points]
    return np.reshape(rows, (len(points), column_count))


def _check_gymnasium_interface(context: _CheckContext) -> None:
    with warnings.catch_warnings(action="ignore"):  # it recommends a normalised action space
        check_env(context.env, skip_render_check=True)


def _check_repeatability(context: _CheckContext) -> None:
    env = context.env
    observations, true_values = [], []
    for seed in (1, 2, 1):
        observations.append(_run_episode(env, seed))
        true_values.append(_evaluate_truth(env, sample_allowed_points(env, _REPLICATED_POINT_COUNT)))
    is_same_instance = np.array_equal(true_values[0], true_values[2], equal_nan=True)
    _assert_contract(
        is_same_instance and data_equivalence(observations[0], observations[2], exact=True),
        f"Seed 1 gave different {'noise' if is_same_instance and env.task.noisy else 'values'} in two "
        "episodes. Create every random generator from `seed`, inside `make(seed)`.",
    )


def _check_instances_differ(context: _CheckContext) -> None:
    if isinstance(context.env, FunctionEnv):  # it declares a single instance
        return
    first, *others = (_run_episode(context.env, seed) for seed in _SEEDS)
    _assert_contract(
        not all(data_equivalence(first, other, exact=True) for other in others),
        f"Seeds {_SEEDS} gave the same values, so the test split would repeat the practice split. Draw the "
        "instance from `seed`, or declare a single instance as a dict.",
    )


def _check_finite_values(context: _CheckContext) -> None:
    env = context.env
    for seed in _SEEDS:
        observation = _run_episode(env, seed)
        points = sample_allowed_points(env, context.sample_count)
        is_failed = np.append(observation["failed"], ~np.isfinite(_evaluate_truth(env, points)).all(axis=1))
        _assert_contract(not is_failed.all(), f"Every evaluation of seed {seed} returned NaN or inf.")
        x = np.vstack([observation["x"], points])[is_failed.argmax()]
        _assert_contract(
            context.allow_failures or not is_failed.any(),
            f"Seed {seed} returned NaN or inf at {_format_point(env, x)}. If evaluations are meant to fail "
            "there, pass allow_failures=True.",
        )


def _check_optimum(context: _CheckContext) -> None:
    env = context.env
    goal_count = len(env.task.optimization_config.goals)
    for seed in _SEEDS:
        env.reset(seed=seed)
        if not env.checks_optimum or (optimum := env.instance.optimum) is None:
            return
        points = sample_allowed_points(env, context.sample_count)
        rows = _evaluate_truth(env, points)
        is_feasible = np.isfinite(rows).all(axis=1) & (rows[:, goal_count:] >= 0).all(axis=1)
        if not is_feasible.any():
            continue
        values = rows[is_feasible, :goal_count]
        if goal_count > 1:
            excess = optimum + hypervolume(values, ref=env.task.reference_point)
            subject = f"the hypervolume of {len(points)} random points"
        else:
            excess = optimum - values.min()
            subject = f"the feasible point {_format_point(env, points[is_feasible][values.argmin()])}"
        _assert_contract(
            excess <= compute_optimum_tolerance(optimum),
            f"For seed {seed}, {subject} is better than `optimum` by {excess:.4g}.",
        )


def _check_truth_determinism(context: _CheckContext) -> None:
    env = context.env
    env.reset(seed=0)
    points = sample_allowed_points(env, _REPLICATED_POINT_COUNT)
    _assert_contract(
        np.array_equal(_evaluate_truth(env, points), _evaluate_truth(env, points), equal_nan=True),
        "`true_fn` returned different values at the same point. It must be noise-free."
        if env.task.noisy
        else "`fn` returned different values at the same point. Declare its noise-free value as `true_fn`.",
    )


def _check_truth_consistency(context: _CheckContext) -> None:
    """Check that `true_fn` lies within the range of replicates of `fn`.

    An unconstrained goal may have a constant bias, which changes neither regret nor the order of points. So
    may every outcome if a concurrent control measures the bias.
    """
    env = context.env
    env.reset(seed=0)
    if not isinstance(env, FamilyEnv) or env.problem.fn is None or env.problem.true_fn is None:
        return
    config = env.task.optimization_config

    def evaluate_outcomes(function: Callable[..., Any], x: Array, count: int) -> Array:
        call, to_argument = bind_batch_index(function), env.task.space.to_argument
        return np.array([read_outcomes(call(to_argument(x.copy()), 0), config) for _ in range(count)])

    # The interval of biases that is consistent with every point so far, for each outcome.
    is_constrained = np.isin(config.outcome_names, [constraint.outcome for constraint in config.constraints])
    high = np.where(is_constrained & (not env.task.concurrent_control), 0, np.inf)
    low = -high
    for x in sample_allowed_points(env, _REPLICATED_POINT_COUNT):
        truth = evaluate_outcomes(env.problem.true_fn, x, 1)[0]
        replicates = evaluate_outcomes(env.problem.fn, x, _REPLICATE_COUNT)
        minimum, maximum = np.fmin.reduce(replicates), np.fmax.reduce(replicates)
        tolerance = 1e-9 * (1 + np.abs(truth))
        low, high = np.fmax(low, minimum - truth - tolerance), np.fmin(high, maximum - truth + tolerance)
        column = int((low > high).argmax())
        _assert_contract(
            (low <= high).all(),
            f"`true_fn` gives {config.outcome_names[column]} = {truth[column]:.6g} at "
            f"{_format_point(env, x)}, and {_REPLICATE_COUNT} calls of `fn` give {minimum[column]:.6g} to "
            f"{maximum[column]:.6g}. They differ by more than noise.",
        )


def _check_pickling(context: _CheckContext) -> None:
    env = context.env
    actions = _sample_actions(env)
    env.reset(seed=0)
    for action in actions[:-1]:
        env.step(action)
    try:
        restored_env = pickle.loads(pickle.dumps(env))
    except Exception as error:
        raise ProblemContractError(
            f"The environment cannot be pickled ({_format_error(error)}). Open files, locks and connections "
            "inside `fn`."
        ) from error
    _assert_contract(
        data_equivalence(env.step(actions[-1])[0], restored_env.step(actions[-1])[0], exact=True),
        "An unpickled copy continues the episode with different values. Keep all state inside `make(seed)`.",
    )


CHECKS: dict[str, Callable[[_CheckContext], None]] = {
    "Gymnasium interface": _check_gymnasium_interface,
    "repeatability": _check_repeatability,
    "different instances": _check_instances_differ,
    "finite values": _check_finite_values,
    "optimum": _check_optimum,
    "deterministic truth": _check_truth_determinism,
    "consistent truth": _check_truth_consistency,
    "pickling": _check_pickling,
}
