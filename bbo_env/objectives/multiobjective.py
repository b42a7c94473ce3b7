"""The `multiobjective` suite: smooth problems with two and three goals, all minimised on the unit cube.

The credited formulas are written from memory and varied by instance, so the published fronts do not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
lazy import moocore
lazy from scipy.stats import ortho_group

from bbo_env.errors import make_unknown_name_error
from bbo_env.family import FamilyEnv
from bbo_env.space import Array

_BUDGET = 30
_REFERENCE_MARGIN = 0.1  # as a fraction of each goal's range on the front

# Maps points (..., dim) to goal values (..., goals).
type VectorObjective = Callable[[Array], Array]


def _sample_box_transform(rng: np.random.Generator, low: Array, high: Array) -> Callable[[Array], Array]:
    """Return a map from the unit cube (..., dim) to a random part of the box (dim, ...).

    Each bound moves inwards by up to 15% of the range, and each axis may be reversed.
    """
    ends = rng.permuted([rng.uniform(0, 0.15, len(low)), rng.uniform(0.85, 1, len(low))], axis=0)
    return lambda x: np.moveaxis(low + (high - low) * (ends[0] + x * (ends[1] - ends[0])), -1, 0)


def _make_quadratics(rng: np.random.Generator, dim: int, goal_count: int) -> VectorObjective:
    """Return one rotated convex quadratic for each goal."""
    centers = rng.uniform(0.15, 0.85, (goal_count, dim))
    axes = ortho_group.rvs(dim, goal_count, rng) * 3 ** rng.uniform(-0.5, 0.5, (goal_count, dim, 1))
    return lambda x: np.sum(np.einsum("gij,...gj->...gi", axes, x[..., None, :] - centers) ** 2, axis=-1)


def _make_dtlz2(rng: np.random.Generator, dim: int, goal_count: int) -> VectorObjective:
    """Return DTLZ2 (Deb, Thiele, Laumanns and Zitzler, 2002), with its distance variables shifted."""
    center = rng.uniform(0.2, 0.8, dim - goal_count + 1)

    def evaluate_points(x: Array) -> Array:
        angles, ones = x[..., : goal_count - 1] * np.pi / 2, np.ones_like(x[..., :1])
        cosines = np.concatenate([ones, np.cos(angles).cumprod(-1)], -1)
        direction = cosines * np.concatenate([np.sin(angles), ones], -1)
        return direction * (1 + np.sum((x[..., goal_count - 1 :] - center) ** 2, axis=-1, keepdims=True))

    return evaluate_points


def _make_branin_currin(rng: np.random.Generator) -> VectorObjective:
    """Return the functions of Branin (1972) and of Currin et al. (1991)."""
    transform = _sample_box_transform(rng, np.full(2, 1e-3), np.ones(2))

    def evaluate_points(x: Array) -> Array:
        x1, x2 = transform(x)
        z1, z2 = 15 * x1 - 5, 15 * x2
        branin = (z2 - 5.1 * z1**2 / (4 * np.pi**2) + 5 * z1 / np.pi - 6) ** 2
        branin += 10 * (1 - 1 / (8 * np.pi)) * np.cos(z1) + 10
        ratio = np.polyval([2300, 1900, 2092, 60], x1) / np.polyval([100, 500, 4, 20], x1)
        return np.stack([branin, (1 - np.exp(-0.5 / x2)) * ratio], axis=-1)

    return evaluate_points


def _make_truss(rng: np.random.Generator) -> VectorObjective:
    """Return the volume and displacement of a four-bar truss (Stadler and Dauer, 1992)."""
    sqrt2 = np.sqrt(2)
    transform = _sample_box_transform(rng, np.array([1, sqrt2, sqrt2, 1]), np.full(4, 3.0))

    def evaluate_points(x: Array) -> Array:
        x1, x2, x3, x4 = transform(x)
        volume = 200 * (2 * x1 + sqrt2 * (x2 + x3) + x4)
        return np.stack([volume, 0.02 * (1 / x1 + sqrt2 / x2 - sqrt2 / x3 + 1 / x4)], axis=-1)

    return evaluate_points


def _make_reaction(rng: np.random.Generator) -> VectorObjective:
    """Return the negated yield and throughput of a reaction whose product decays."""
    formation_scale, decay_scale = 2 ** rng.uniform(-1, 1, 2)

    def evaluate_points(x: Array) -> Array:
        temperature, log_time, catalyst, dilution = np.moveaxis(x, -1, 0)
        minutes, concentration = 30**log_time, 1 - 0.8 * dilution
        formation_rate = 0.05 * formation_scale * np.exp(3 * temperature) * (0.3 + catalyst)
        decay_rate = 0.003 * decay_scale * np.exp(4.5 * temperature)
        decay_rate *= (0.3 + concentration) * (0.3 + catalyst**2)
        product = np.exp(-decay_rate * minutes) - np.exp(-formation_rate * minutes)
        product *= formation_rate / (formation_rate - decay_rate)
        return np.stack([-100 * product, -product * concentration / (minutes + 3)], axis=-1)

    return evaluate_points


def _make_crashworthiness(rng: np.random.Generator) -> VectorObjective:
    """Return a car's mass, deceleration and intrusion by five thicknesses (Liao et al., 2008)."""
    transform = _sample_box_transform(rng, np.ones(5), np.full(5, 3.0))

    def evaluate_points(x: Array) -> Array:
        x1, x2, x3, x4, x5 = transform(x)
        mass = 1640.2823 + 2.3573 * x1 + 2.322 * x2 + 4.5689 * x3 + 7.7214 * x4 + 4.456 * x5
        deceleration = 6.5856 + 1.15 * x1 - 1.0427 * x2 + 0.9738 * x3 + 0.8364 * x4
        deceleration += 0.1106 * x1**2 - 0.3437 * x3**2 + 0.1764 * x4**2
        deceleration += -0.3695 * x1 * x4 + 0.0861 * x1 * x5 + 0.3628 * x2 * x4
        intrusion = -0.0551 + 0.0181 * x1 + 0.1024 * x2 + 0.0421 * x3 - 0.0241 * x2**2 + 0.0109 * x4**2
        intrusion += -0.0073 * x1 * x2 + 0.024 * x2 * x3 - 0.0118 * x2 * x4
        intrusion += -0.0204 * x3 * x4 - 0.008 * x3 * x5
        return np.stack([mass, deceleration, intrusion], axis=-1)

    return evaluate_points


@dataclass(frozen=True)
class MultiobjectiveProblem:
    """A family of problems. `make_objective` draws one instance from a random generator."""

    make_objective: Callable[[np.random.Generator], VectorObjective]
    dim: int
    goal_names: tuple[str, ...]


def _define_scalable_problem(
    make_objective: Callable[..., VectorObjective], dim: int, goal_count: int
) -> MultiobjectiveProblem:
    goal_names = tuple(f"f{number}" for number in range(1, goal_count + 1))
    return MultiobjectiveProblem(partial(make_objective, dim=dim, goal_count=goal_count), dim, goal_names)


MULTIOBJECTIVE_PROBLEMS = {
    "branin_currin": MultiobjectiveProblem(_make_branin_currin, 2, ("branin", "currin")),
    "truss": MultiobjectiveProblem(_make_truss, 4, ("volume", "displacement")),
    "reaction": MultiobjectiveProblem(_make_reaction, 4, ("negative_yield", "negative_throughput")),
    "quadratics_2": _define_scalable_problem(_make_quadratics, 6, 2),
    "dtlz2_2": _define_scalable_problem(_make_dtlz2, 6, 2),
    "crashworthiness": MultiobjectiveProblem(_make_crashworthiness, 5, ("mass", "deceleration", "intrusion")),
    "quadratics_3": _define_scalable_problem(_make_quadratics, 5, 3),
    "dtlz2_3": _define_scalable_problem(_make_dtlz2, 6, 3),
}


def _get_problem(name: str) -> MultiobjectiveProblem:
    if name not in MULTIOBJECTIVE_PROBLEMS:
        raise make_unknown_name_error("multiobjective problem", str(name), MULTIOBJECTIVE_PROBLEMS)
    return MULTIOBJECTIVE_PROBLEMS[name]


def search_front(name: str, seed: int, offspring_count: int, generation_count: int) -> Array:
    """Approximate a Pareto front by mutating evenly spread non-dominated points, in decreasing steps.

    Args:
        name: A key of `MULTIOBJECTIVE_PROBLEMS`.
        seed: The instance number.
        offspring_count: The number of evaluations in a generation.
        generation_count: The number of generations after the initial sample.

    Returns:
        The non-dominated goal values, (n, goals).
    """
    problem, rng = _get_problem(name), np.random.default_rng(0)
    objective = problem.make_objective(np.random.default_rng(seed))
    points = rng.random((2 * offspring_count, problem.dim))
    values = objective(points)
    for step_size in np.geomspace(0.3, 0.01, generation_count):
        is_nondominated = moocore.is_nondominated(values)
        points, values = points[is_nondominated], values[is_nondominated]
        cells = np.round(40 * moocore.normalise(values)) @ 41.0 ** np.arange(values.shape[1])
        parents = rng.choice(points[np.unique(cells, return_index=True)[1]], offspring_count)
        offspring = np.clip(rng.normal(parents, step_size), 0, 1)
        points, values = np.vstack([points, offspring]), np.vstack([values, objective(offspring)])
    return values[moocore.is_nondominated(values)]


@lru_cache(maxsize=65_536)
def compute_reference_point(name: str, seed: int) -> tuple[float, ...]:
    """Return the nadir point of a coarse front, plus a tenth of each goal's range on that front."""
    front = search_front(name, seed, offspring_count=256, generation_count=6)
    return tuple((front.max(axis=0) + _REFERENCE_MARGIN * np.ptp(front, axis=0)).tolist())


@lru_cache(maxsize=65_536)
def compute_best_hypervolume(name: str, seed: int) -> float:
    """Return the hypervolume of a dense approximation of the Pareto front of instance `seed`."""
    front = search_front(name, seed, offspring_count=2000, generation_count=25)
    return float(moocore.hypervolume(front, ref=compute_reference_point(name, seed)))


def make_declaration(name: str, seed: int) -> dict[str, Any]:
    """Return the problem keys of instance `seed` of problem `name`, as a family's `make(seed)` does."""
    problem = _get_problem(name)
    objective = problem.make_objective(np.random.default_rng(seed))
    return {
        "fn": lambda x: dict(zip(problem.goal_names, objective(np.asarray(x)).tolist(), strict=True)),
        "bounds": [(0.0, 1.0)] * problem.dim,
        "goals": dict.fromkeys(problem.goal_names, "min"),
        "reference_point": dict(zip(problem.goal_names, compute_reference_point(name, seed), strict=True)),
        "optimum": partial(compute_best_hypervolume, name, seed),
        "budget": _BUDGET,
    }


class MultiobjectiveEnv(FamilyEnv):
    """A problem of the `multiobjective` suite. Regret is the missing fraction of the best hypervolume.

    Args:
        name: A key of `MULTIOBJECTIVE_PROBLEMS`.
        budget: The number of evaluations in an episode. None selects 30.
        batch_size: The number of evaluations in a step. None selects 1.
    """

    checks_optimum = False

    def __init__(
        self, name: str = "branin_currin", budget: int | None = None, batch_size: int | None = None
    ) -> None:
        _get_problem(name)
        super().__init__(partial(make_declaration, name), budget, batch_size)
