"""Maximisation of an acquisition function over the feasible points that are not duplicates."""

from itertools import islice
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from bbo_env.policies.acquisition.duplicate_filter import DuplicateFilter
from bbo_env.policies.acquisition.evolution import (
    EvolutionConfig,
    evolve_population,
    mutate_points,
    select_parents,
)
from bbo_env.policies.acquisition.newton import (
    ScoreFunction,
    propose_diagonal_newton_steps,
    propose_newton_steps,
)
from bbo_env.policies.acquisition.penalties import compute_crowding_penalty
from bbo_env.schema import Record
from bbo_env.space import Array

_DIAGONAL_NEWTON_SPACINGS = (0.04, 0.01)  # of the finite differences in successive refinements


class AcquisitionOptimizerConfig(Record):
    """The search effort of `AcquisitionOptimizer`.

    Attributes:
        evolution: The variation operators. Their `offspring_count` also scales the initial population.
        elite_count: The number of best candidates that survive each generation.
        generation_count: The number of generations for a well-conditioned, unconstrained score.
        extended_generation_count: The number of generations for an ill-conditioned or constrained score.
        incumbent_selection_probability: The parameter of the geometric distribution of the rank of the
            incumbent from which an initial mutant derives.
        min_sample_half_width: The half-width of the smallest box that random search samples. The search
            space has half-width 1.
        max_sample_half_width: The half-width of the largest box that is sampled. Above 1, clipping puts some
            candidates on the bounds.
        max_newton_dim: The most numeric factors for which a full finite-difference Hessian is computed.
        max_diagonal_newton_dim: The most continuous factors for which a diagonal Hessian is computed.
    """

    evolution: EvolutionConfig = EvolutionConfig()
    elite_count: PositiveInt = 12
    generation_count: NonNegativeInt = 2
    extended_generation_count: NonNegativeInt = 5
    incumbent_selection_probability: float = Field(0.6, gt=0, le=1)
    min_sample_half_width: PositiveFloat = 0.4
    max_sample_half_width: PositiveFloat = 1.15
    max_newton_dim: NonNegativeInt = 12
    max_diagonal_newton_dim: NonNegativeInt = 100


class AcquisitionOptimizer:
    """One maximisation of `score`. It is the `Population` of its own evolutionary search.

    Args:
        duplicate_filter: Supplies the search space, and rejects duplicate candidates.
        score: The function to maximise.
        rng: Draws the candidates.
        config: The search effort.

    Attributes:
        elite: The best candidates so far, shape (n, dim), best first.
    """

    def __init__(
        self,
        duplicate_filter: DuplicateFilter,
        score: ScoreFunction,
        rng: np.random.Generator,
        config: AcquisitionOptimizerConfig,
    ) -> None:
        self._duplicate_filter = duplicate_filter
        self._space = duplicate_filter.space
        self._score = score
        self._rng = rng
        self._config = config
        self.elite = np.empty((0, self._space.dim))
        self._elite_scores = np.empty(0)
        self._archive: list[tuple[Array, Array]] = []  # all candidates, and their scores

    @property
    def best_point(self) -> Array:
        """The maximiser, shape (dim,). It is a duplicate only if every setting has been evaluated."""
        return self.elite[0]

    def run_random_search(self) -> Self:
        """Score random points, then mutants of the best three."""
        space, rng, config = self._space, self._rng, self._config
        count = config.evolution.offspring_count
        half_widths = np.linspace(config.min_sample_half_width, config.max_sample_half_width, 2 * count)
        points = space.sample_points(rng, len(half_widths), half_widths[:, None])
        if self._initialize_population(points, self._duplicate_filter.existing_points):
            parents = self.elite[rng.integers(min(3, len(self.elite)), size=count)]
            self.add_candidates(mutate_points(space, parents, rng, config.evolution))
        return self

    def run_evolutionary_search(
        self, incumbent_points: Array, seed_points: Array, *, is_ill_conditioned: bool, is_constrained: bool
    ) -> Self:
        """Maximise the score by differential evolution, then refine the best point by Newton steps.

        Args:
            incumbent_points: Good points, shape (n, dim) with n >= 1, best first.
            seed_points: Additional members of the initial population, shape (m, dim).
            is_ill_conditioned: Run more generations, and skip the diagonal Newton steps, which cannot follow
                a ridge that is not aligned with an axis.
            is_constrained: Run more generations, and refine with the full Hessian.
        """
        space, config = self._space, self._config
        points = self._sample_initial_points(incumbent_points, seed_points)
        if not self._initialize_population(points, incumbent_points):
            return self
        is_extended = is_ill_conditioned or is_constrained
        mutant_divisor = 8 if is_ill_conditioned and not is_constrained else 2
        evolve_population(
            self,
            space,
            self._rng,
            config.evolution,
            generation_count=config.extended_generation_count if is_extended else config.generation_count,
            mutant_count=config.evolution.offspring_count // mutant_divisor,
        )
        if is_constrained and (~space.is_categorical).sum() <= config.max_newton_dim:
            self._refine_with_full_hessian()
        elif not is_ill_conditioned and 0 < space.is_real.sum() <= config.max_diagonal_newton_dim:
            self._refine_with_diagonal_hessian()
        return self

    def add_candidates(self, points: Array) -> None:
        """Project `points`, shape (n, dim), score those that are not duplicates, and update `elite`."""
        points = self._duplicate_filter.remove_duplicates(self._space.project_to_feasible(points))
        if not len(points):
            return
        scores = self._score(points)
        self._archive.append((points, scores))
        pooled_scores = np.append(self._elite_scores, scores)
        _, order = np.unique(-pooled_scores, return_index=True)  # descending, and without equal scores
        survivors = order[: self._config.elite_count]
        self.elite = np.vstack([self.elite, points])[survivors]
        self._elite_scores = pooled_scores[survivors]

    def select_next_best(self, duplicate_filter: DuplicateFilter, recent_points: Array) -> Array | None:
        """Return the best scored candidate under a crowding penalty, or None if the best are all duplicates.

        Args:
            duplicate_filter: The current filter, which includes `recent_points`.
            recent_points: The points evaluated since the search, shape (n, dim) with n >= 1.
        """
        points, scores = map(np.concatenate, zip(*self._archive, strict=True))
        order = np.argsort(compute_crowding_penalty(self._space, points, recent_points) - scores)
        for index in order[: self._config.evolution.offspring_count]:
            if len(duplicate_filter.remove_duplicates(points[[index]])):
                return points[index]
        return None

    def _sample_initial_points(self, incumbent_points: Array, seed_points: Array) -> Array:
        """Return the seeds, points between them and the incumbent, incumbents' mutants and random points."""
        space, rng, config = self._space, self._rng, self._config
        count, incumbent = config.evolution.offspring_count, incumbent_points[0]
        interpolated = incumbent + (seed_points - incumbent) * rng.random((len(seed_points), 1))
        interpolated = np.where(space.is_categorical, seed_points, interpolated)
        parents = select_parents(incumbent_points, count, config.incumbent_selection_probability, rng)
        mutants = mutate_points(space, parents, rng, config.evolution)
        random_count = count if len(seed_points) > count else 3 * count
        random_points = space.sample_points(rng, random_count, half_width=config.max_sample_half_width)
        return np.vstack([seed_points, interpolated[::2], mutants, random_points])

    def _initialize_population(self, points: Array, fallback_points: Array) -> bool:
        """Fill the elite, and return whether any setting remains that is not a duplicate.

        If all `points` are rejected, the batch distance is dropped, and then the grid is enumerated. If that
        is exhausted too, the elite is the first of `fallback_points`.
        """
        self.add_candidates(points)
        if not len(self.elite):
            self._duplicate_filter = self._duplicate_filter.drop_batch_distance()
            self.add_candidates(points)
        if not len(self.elite):
            count = len(self._duplicate_filter.existing_points) + 1
            self.add_candidates(np.array(list(islice(self._space.iterate_grid(count), count))))
        if not len(self.elite):
            self.elite = self._space.snap_points(fallback_points[:1])
            self._archive.append((self.elite, np.zeros(1)))
        return bool(len(self._elite_scores))

    def _refine_with_full_hessian(self) -> None:
        """Take two Newton steps in all numeric factors, then one in the continuous factors."""
        is_numeric = ~self._space.is_categorical
        for active_axes in (is_numeric, is_numeric, self._space.is_real):
            if active_axes.any():
                self.add_candidates(propose_newton_steps(self._score, self.best_point, active_axes))

    def _refine_with_diagonal_hessian(self) -> None:
        for spacing in _DIAGONAL_NEWTON_SPACINGS:
            candidates = propose_diagonal_newton_steps(
                self._score, self.best_point, self._elite_scores[0], self._space.is_real, spacing
            )
            self.add_candidates(candidates)
