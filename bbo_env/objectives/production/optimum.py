"""The numerical optimum of a production instance: differential evolution, then SLSQP."""

import math
from itertools import product

import numpy as np
lazy from scipy.optimize import minimize

from bbo_env.objectives.production.instance import ProductionInstance
from bbo_env.space import Array

_INFEASIBLE_PENALTY = 1e9
_MIN_POPULATION_COUNT = 12  # discrete factors create local minima, in which one population may converge
_CROSSOVER_RATE = 0.9
_SLACK_MARGIN = 1e-8  # SLSQP satisfies constraints only to within its tolerance


def search_optimum(
    instance: ProductionInstance, population_size: int = 96, generation_count: int = 120, seed: int = 0
) -> float:
    """Return the best feasible objective value found, in the user's sign.

    Every combination of categorical levels has its own populations. All evolve in one array, which
    `scipy.optimize.differential_evolution` does not support.

    Args:
        instance: The instance, which is evaluated without noise.
        population_size: The number of points in each population.
        generation_count: The number of generations.
        seed: The seed of the search.
    """
    rng = np.random.default_rng(seed)
    factors = list(instance.problem.factors.values())
    widths = {index: factor.width for index, factor in enumerate(factors) if factor.is_categorical}
    levels = np.array(list(product(*((np.arange(width) + 0.5) / width for width in widths.values()))))
    levels = np.tile(levels, (math.ceil(_MIN_POPULATION_COUNT / len(levels)), 1))
    points = rng.random((len(levels), population_size, len(factors)))
    points[..., list(widths)] = levels[:, None]
    losses = _compute_penalized_loss(instance, points)
    populations = np.arange(len(levels))[:, None]
    index_limits = [[population_size], [population_size], [population_size // 4]]
    for _ in range(generation_count):  # DE/current-to-pbest/1/bin (Zhang and Sanderson, 2009)
        first, second, elite_rank = rng.integers(0, index_limits, (3, population_size))
        elites = points[populations, losses.argsort()[:, elite_rank]]
        steps = elites - points + points[:, first] - points[:, second]
        steps *= rng.uniform(0.4, 1, (population_size, 1)) * (rng.random(points.shape[1:]) < _CROSSOVER_RATE)
        trials = np.clip(points + steps, 0, 1)
        trial_losses = _compute_penalized_loss(instance, trials)
        points = np.where((trial_losses <= losses)[..., None], trials, points)
        losses = np.minimum(trial_losses, losses)
    best_point = points[np.unravel_index(losses.argmin(), losses.shape)]
    return float(instance.goal.compute_loss(min(losses.min(), _refine_loss(instance, best_point))))


def _compute_penalized_loss(instance: ProductionInstance, points: Array) -> Array:
    """Return the minimised objective at feasible `points`, and a penalty above all of those elsewhere."""
    values, slacks = instance.evaluate_points(points)
    violations = np.maximum(-slacks, 0).sum(axis=0)
    return np.where(violations > 0, _INFEASIBLE_PENALTY * (1 + violations), values)


def _refine_loss(instance: ProductionInstance, start: Array) -> float:
    """Return the penalised loss after SLSQP over the continuous factors, from the unit-cube point `start`."""
    is_continuous = np.array([factor.kind == "real" for factor in instance.problem.factors.values()])
    scale = abs(instance.evaluate_points(start)[0])

    def make_point(coordinates: Array) -> Array:
        point = start.copy()
        point[is_continuous] = coordinates
        return point

    result = minimize(
        lambda coordinates: instance.evaluate_points(make_point(coordinates))[0] / scale,
        start[is_continuous],
        method="SLSQP",
        bounds=[(0, 1)] * is_continuous.sum(),
        constraints={
            "type": "ineq",
            "fun": lambda coordinates: instance.evaluate_points(make_point(coordinates))[1] - _SLACK_MARGIN,
        },
        options={"ftol": 1e-10, "maxiter": 25},
    )
    return float(_compute_penalized_loss(instance, make_point(result.x)))
