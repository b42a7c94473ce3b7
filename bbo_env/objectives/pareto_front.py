"""A lower bound on the best hypervolume of a bi-objective function whose two minimisers are known."""

from collections.abc import Callable, Sequence

import numpy as np
lazy import moocore

from bbo_env.space import Array

_GENERATION_COUNT = 80
_POPULATION_SIZE = 250


def approximate_best_hypervolume(
    evaluate_goals: Callable[[Array], Sequence[float]],
    minimizers: Array,
    reference_point: Array,
    limits: tuple[float, float],
) -> float:
    """Return the hypervolume of a seeded evolutionary search from the segment between the minimisers.

    Args:
        evaluate_goals: Maps a point (dim,) to its two minimised values.
        minimizers: The minimiser of each goal, (2, dim).
        reference_point: The upper limit of each goal, (2,).
        limits: The lower and the upper bound of every axis.
    """
    rng = np.random.default_rng(0)
    dim = minimizers.shape[1]
    points, values = np.empty((0, dim)), np.empty((0, 2))
    offspring = np.linspace(minimizers[0], minimizers[1], _POPULATION_SIZE)
    for _ in range(_GENERATION_COUNT):
        points = np.vstack([points, offspring])
        values = np.vstack([values, [evaluate_goals(x) for x in offspring]])
        indices = np.flatnonzero(moocore.is_nondominated(values))
        indices = indices[np.argsort(values[indices, 0])]
        points, values = points[indices], values[indices]
        offspring = np.clip(_make_offspring(points, values, reference_point, limits, rng), *limits)
    return float(moocore.hypervolume(values, ref=reference_point))


def _make_offspring(
    points: Array,
    values: Array,
    reference_point: Array,
    limits: tuple[float, float],
    rng: np.random.Generator,
) -> Array:
    """Recombine and mutate neighbours on the sorted front, weighted by their hypervolume contributions."""
    clipped = np.minimum(values, reference_point)
    widths = np.diff(clipped[:, 0], append=reference_point[0])
    heights = -np.diff(clipped[:, 1], prepend=reference_point[1])
    weights = np.sqrt(widths * heights) + 1e-300
    parents = rng.choice(len(points), _POPULATION_SIZE, p=weights / weights.sum())
    mates = np.clip(parents + rng.integers(-3, 4, _POPULATION_SIZE), 0, len(points) - 1)
    shape = (_POPULATION_SIZE, 1)
    offspring = points[parents] + rng.uniform(-1, 1, shape) * (points[mates] - points[parents])
    step_sizes = (limits[1] - limits[0]) * 10 ** rng.uniform(-3, -0.5, shape)
    is_mutated = rng.random(offspring.shape) < rng.choice([1 / points.shape[1], 1.0], shape)
    return offspring + is_mutated * step_sizes * rng.standard_normal(offspring.shape)
