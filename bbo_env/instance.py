"""One instance of a problem, and the score of an episode on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from moocore import hypervolume

from bbo_env.errors import InputError
from bbo_env.space import Array
from bbo_env.task import Task

# Maps a proposed point to the evaluated point, its minimised value and its constraint slacks.
Evaluator = Callable[[Array], tuple[Array, Any, Sequence[float] | Array]]


@dataclass(frozen=True)
class EpisodeScore:
    """The true scores of an episode, minimised. The fields are those of `Trajectory` with the same names."""

    best: float | None
    regret: float | None
    optimum: float | None
    worst: float | None
    baseline: float | None
    scale: float
    true_ys: list[float | None] = field(default_factory=list)
    true_slacks: list[list[float]] = field(default_factory=list)
    goal_values: list[list[float | None]] = field(default_factory=list)
    best_curve: list[float | None] = field(default_factory=list)
    selected_regret: float | None = None


@dataclass(frozen=True)
class Instance:
    """One problem instance, with the reference values that score it. Policies must not see these.

    All values are minimised.

    Attributes:
        evaluate: The objective and constraints of this instance.
        optimum: The lowest feasible value, if known.
        worst: The best value until a point is feasible, if there is no `baseline`.
        baseline: The value of the deployed setting, which counts as a feasible result.
        scale: The unit of regret, which is (best - optimum) / scale.
    """

    evaluate: Evaluator
    optimum: float | None = None
    worst: float | None = None
    baseline: float | None = None
    scale: float = 1.0

    @property
    def fallback_value(self) -> float | None:
        """The best value of an episode that has no feasible evaluation."""
        return self.worst if self.baseline is None else self.baseline

    @property
    def has_optimum(self) -> bool:
        """Whether `optimum` is not None. This never computes the optimum."""
        return self.optimum is not None

    @property
    def observed_optimum(self) -> float | None:
        """The lower bound of observed values: `optimum`, unless they are noisy or it must be computed."""
        return self.optimum

    def get_task(self, task: Task) -> Task:
        """Return the environment's `task`, completed with what policies may know about this instance."""
        return task

    def get_baseline_losses(self) -> list[Array]:
        """With several goals, return the observed losses (goals,) of the baseline in a list, if it exists."""
        return []

    def evaluate_truth(self, x: Array, batch_index: int = 0) -> tuple[Any, Sequence[float] | Array]:
        """Return the noise-free minimised value and slacks of the point `x` (dim,)."""
        return self.evaluate(x)[1:]

    def score_episode(self, best: float | None) -> EpisodeScore:
        """Score the episode whose best observed value is `best`."""
        regret = self.compute_regret(best)
        return EpisodeScore(best, regret, self.optimum, self.worst, self.baseline, self.scale)

    def compute_regret(self, value: float | None) -> float | None:
        """Return the regret of the minimised `value`, or None if it or the optimum is None."""
        return None if value is None or self.optimum is None else (value - self.optimum) / self.scale


class OptimumError(InputError):
    """A feasible value is below the declared optimum, so regret is undefined."""


def compute_optimum_tolerance(optimum: float) -> float:
    """Return how far a value may lie below `optimum`, which may be rounded to five digits or to float32."""
    return max(min(1e-4 * abs(optimum), 0.01), 1e-7 * abs(optimum), 1e-9)


def check_optimum(label: str, value: float, optimum: float, *, maximize: bool = False) -> None:
    """Raise `OptimumError` if the minimised `value` is below `optimum`. `maximize` affects the message."""
    if optimum - value > compute_optimum_tolerance(optimum):
        sign, relation = (-1, "above") if maximize else (1, "below")
        raise OptimumError(
            f"The {label} value {sign * value:.10g} is {relation} the declared optimum "
            f"{sign * optimum:.10g}, so regret would be negative. Correct `optimum`. If the objective is "
            "noisy, omit it or give `true_fn`."
        )


def compute_hypervolume_loss(losses: Sequence[Array] | Array, reference_point: Sequence[float]) -> float:
    """Return minus the hypervolume that `losses` (n, goals) dominate, bounded by `reference_point`."""
    return 0.0 - hypervolume(np.asarray(losses), ref=reference_point) if len(losses) else 0.0
