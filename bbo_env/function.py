"""The environment for a single declared problem."""

from collections.abc import Callable, Sequence
from typing import Any

from bbo_env.family import FamilyEnv
from bbo_env.problem import Problem
from bbo_env.space import Bounds


class FunctionEnv(FamilyEnv):
    """An environment with a single instance: optimise `fn` within `bounds`.

    Args:
        fn: The objective. With constraints, it returns `(value, {outcome: number})`.
        bounds: A list of (low, high) pairs, or a dict of factors. `fn` takes an array or a dict to match.
        budget: The number of evaluations in an episode; 20 by default.
        constraints: Outcome constraints, such as `"cost <= 5"`.
        optimum: The best feasible value, from which regret is measured.
        worst: The best value of an episode until a point is feasible.
        **keys: The other keys of `Problem`, such as `batch_size`, `rules` or `baseline`.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        bounds: Bounds,
        budget: int | None = None,
        constraints: Sequence[str] = (),
        optimum: float | Callable[[], float] | None = None,
        worst: float | None = None,
        **keys: Any,
    ) -> None:
        keys |= {"fn": fn, "bounds": bounds, "budget": budget, "constraints": constraints}
        problem = Problem.from_input(keys | {"optimum": optimum, "worst": worst}, "The declaration")
        super().__init__(lambda _: problem)
