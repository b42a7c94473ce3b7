"""Random points at which an instance's objective may be evaluated outside an episode."""

import numpy as np

from bbo_env.env import BlackBoxEnv
from bbo_env.family import FamilyEnv
from bbo_env.space import Array
lazy from bbo_env.space.constraints.feasible_settings import project_to_feasible


def sample_allowed_points(env: BlackBoxEnv, count: int) -> Array:
    """Return at most `count` points (n, dim) that satisfy the rules and are candidates, with a fixed seed.

    The result is empty on a table, where an evaluation consumes a row. `env` must have been reset.
    """
    space, rng = env.task.space, np.random.default_rng(0)
    if not env.task.projected:
        return space.sample(rng, count)
    if not isinstance(env, FamilyEnv):
        return np.empty((0, space.dim))
    problem = env.compiled_problem
    if problem.candidate_points is not None:
        return rng.permutation(problem.candidate_points)[:count]
    points = space.snap(project_to_feasible(space, problem.rules, space.sample(rng, count)))
    return points[problem.rules.is_feasible(points)]
