"""The declarations of the production problems, and `bbo/Production-v0`."""

from functools import lru_cache, partial
from typing import Any

from bbo_env.errors import make_unknown_name_error
from bbo_env.family import FamilyEnv
from bbo_env.objectives.production.definition import ProductionProblem
from bbo_env.objectives.production.instance import ProductionInstance
from bbo_env.objectives.production.optimum import search_optimum
from bbo_env.objectives.production.registry import PRODUCTION_PROBLEMS


def _get_problem(name: str) -> ProductionProblem:
    if name not in PRODUCTION_PROBLEMS:
        raise make_unknown_name_error("production problem", str(name), PRODUCTION_PROBLEMS)
    return PRODUCTION_PROBLEMS[name]


@lru_cache(maxsize=65_536)
def compute_optimum(name: str, seed: int) -> float:
    """Return the best feasible objective value of instance `seed` of problem `name`, in the user's sign."""
    return search_optimum(ProductionInstance(_get_problem(name), seed))


@lru_cache(maxsize=4096)
def _find_baseline(name: str, seed: int) -> dict[str, Any]:
    return ProductionInstance(_get_problem(name), seed).find_baseline()


def make_declaration(
    name: str, seed: int, noisy: bool = True, batch_size: int | None = None
) -> dict[str, Any]:
    """Return the problem keys of one instance, as a family's `make(seed)` does.

    Args:
        name: A key of `PRODUCTION_PROBLEMS`.
        seed: The instance number.
        noisy: If false, `fn` has no noise and no drift, and there is no concurrent control.
        batch_size: The number of evaluations in a step. None selects the problem's own.
    """
    problem = _get_problem(name)
    instance = ProductionInstance(problem, seed)
    declaration = {
        "fn": instance.compute_true_outcomes,
        "bounds": dict(problem.factors),
        "goals": {problem.objective: problem.direction},
        "constraints": problem.constraints,
        "baseline": _find_baseline(name, seed).copy(),
        "optimum": partial(compute_optimum, name, seed),
        "budget": problem.budget,
        "batch_size": problem.batch_size if batch_size is None else batch_size,
        "description": problem.description,
    }
    if not noisy:
        return declaration
    return declaration | {
        "fn": instance.measure_outcomes,
        "true_fn": instance.compute_true_outcomes,
        "noisy": True,
        "concurrent_control": bool(problem.relative_drift),
    }


class ProductionEnv(FamilyEnv):
    """A problem of the `production` suite. Regret is a fraction of the baseline's gap to the optimum.

    Args:
        name: A key of `PRODUCTION_PROBLEMS`.
        budget: The number of evaluations in an episode. None selects the problem's own.
        batch_size: The number of evaluations in a step. None selects the problem's own.
        noisy: If false, evaluations have no noise and no drift.
    """

    checks_optimum = False
    normalizes_regret = True

    def __init__(
        self,
        name: str = "reactor",
        budget: int | None = None,
        batch_size: int | None = None,
        noisy: bool = True,
    ) -> None:
        super().__init__(partial(make_declaration, _get_problem(name).name, noisy=noisy), budget, batch_size)
