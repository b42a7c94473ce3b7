"""The base classes of acquisition functions."""

from abc import ABC, abstractmethod

import numpy as np

from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.space import Array


class AcquisitionFunction(ABC):
    """A deterministic score of candidate points, on a log scale, which is to be maximised.

    A subclass draws its random samples in `__init__` and implements `_evaluate_chunk`. The log scale lets
    callers add log probabilities and subtract penalties.

    Attributes:
        chunk_size: The most points passed to `_evaluate_chunk` at once, to bound memory. None is unlimited.
    """

    chunk_size: int | None = None

    def __call__(self, points: Array) -> Array:
        """Return the score of `points`, shape (n, dim) with n >= 1, as an array of shape (n,)."""
        if self.chunk_size is None:
            return self._evaluate_chunk(points)
        starts = range(0, len(points), self.chunk_size)
        chunks = (points[start : start + self.chunk_size] for start in starts)
        return np.concatenate([self._evaluate_chunk(chunk) for chunk in chunks])

    @abstractmethod
    def _evaluate_chunk(self, points: Array) -> Array:
        """Return the score of at most `chunk_size` points, shape (n,)."""


class ImprovementAcquisition(AcquisitionFunction):
    """An acquisition function that measures expected improvement under a surrogate's posteriors.

    Its attributes are the arguments of `AcquisitionOptimizer.run_evolutionary_search`.

    Attributes:
        incumbent_points: Good evaluated or pending points, shape (n, dim), best first.
        seed_points: Other points at which the score may be high, shape (m, dim).
        is_ill_conditioned: Whether the score may have narrow ridges that are not aligned with an axis.
        is_constrained: Whether the maximum is likely to lie on the boundary of an outcome constraint.
    """

    incumbent_points: Array
    seed_points: Array
    is_ill_conditioned: bool = False
    is_constrained: bool = False

    @classmethod
    def is_applicable(cls, surrogate: Surrogate) -> bool:
        """Return whether the first goal, and each outcome with a violated constraint, has a posterior.

        An outcome has none until its observed values differ.
        """
        data = surrogate.training_data
        problem = data.optimization_config
        slacks = zip(problem.constraints, data.slack[~data.failed].T, strict=True)
        violated_outcomes = [constraint.outcome for constraint, slack in slacks if (slack < 0).any()]
        return all(map(surrogate.get_posterior, [problem.goals[0].outcome, *violated_outcomes]))
