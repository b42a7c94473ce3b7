"""The settings that may be recommended, and a search for the best of them under the predictor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bbo_env.history import History
from bbo_env.policies.acquisition.evolution import EvolutionConfig, evolve_population
from bbo_env.policies.analysis.candidate_scores import CandidateScores, compute_posterior_std
from bbo_env.policies.analysis.pareto import select_diverse_subset
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array, Mask, Space
from bbo_env.space.candidates import snap_nearby_values
from bbo_env.space.constraints.feasible_settings import project_to_feasible
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.space.grid import factorize_rows
from bbo_env.space.transforms import NormalizedSpace

_MAX_SCORED_CANDIDATES = 20_000  # of a candidate list
_SAMPLE_COUNT = 400
_ELITE_COUNT = 20
_GENERATION_COUNT = 10
# Without Newton refinement, the search needs longer steps and denser mutations than acquisition optimisation.
_SINGLE_GOAL_EVOLUTION = EvolutionConfig(
    offspring_count=52, max_differential_weight=1.5, mutated_factor_count=2.5
)
# All members of a Pareto front are equally good, so parents are selected almost uniformly.
_MULTI_GOAL_EVOLUTION = _SINGLE_GOAL_EVOLUTION.model_copy(update={"selection_probability": 0.01})
_NEIGHBORHOOD_STD = 0.3  # of the sample around the best point, as a fraction of the factors' ranges
_MAX_LOSS_INCREASE = 0.5  # of a move towards the centroid, in posterior standard deviations


@dataclass(frozen=True)
class FeasibleSet:
    """The settings that satisfy the rules and may be recommended. All points are in box coordinates.

    Attributes:
        space: The search space.
        rules: The parameter constraints.
        candidates: If given, the only new settings, shape (n, dim).
        excluded_points: Settings that are never recommended, shape (m, dim).
    """

    space: Space
    rules: ParameterConstraints
    candidates: Array | None = None
    excluded_points: Array | None = None

    def find_eligible_rows(self, history: History) -> NDArray[np.intp]:
        """Return the index of the first row of each allowed setting that has a result for some goal."""
        space, x = self.space, history.x
        goal_values = history.outcomes[:, : len(history.optimization_config.goals)]
        in_bounds = np.isclose(space.to_unit(x), space.to_unit(x.clip(space.lower, space.upper))).all(axis=1)
        is_allowed = in_bounds & self.rules.is_feasible(x) & ~self.is_member_of(x, self.excluded_points)
        rows = np.flatnonzero(is_allowed & ~history.failed & ~np.isnan(goal_values).all(axis=1))
        return rows[np.sort(np.unique(factorize_rows(x[rows]), return_index=True)[1])]

    def is_member_of(self, points: Array, others: Array | None) -> Mask:
        """Return whether each of `points` equals one of `others`, to 9 decimals in unit coordinates."""
        all_points = points if others is None else np.vstack([points, others])
        codes = factorize_rows(self.space.to_unit(all_points).round(9))
        return np.isin(codes[: len(points)], codes[len(points) :])

    def sample_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return at most `count` random feasible points, from the candidate list if there is one."""
        if self.candidates is not None:
            return self.candidates[rng.permutation(len(self.candidates))[:count]]
        return self.project_and_filter(self.space.sample(rng, count))

    def project_points(self, points: Array) -> Array:
        """Snap `points` and project them onto the rules. A projection that fails remains infeasible."""
        return project_to_feasible(self.space, self.rules, self.space.snap(points))

    def project_and_filter(self, points: Array) -> Array:
        """Return the projections of `points` that satisfy the rules."""
        points = self.project_points(points)
        return points[self.rules.is_feasible(points)]

    def snap_evaluated_points(self, evaluated_points: Array) -> Array:
        """Return `evaluated_points` on the factors' levels. A point on a rule's boundary is not projected.

        With a candidate list, a point between two levels is dropped, as the nearest may not be a candidate.
        """
        points = self.space.snap(evaluated_points)
        is_feasible = self.rules.is_feasible(points)
        if self.candidates is not None:
            is_on_levels = (snap_nearby_values(self.space, evaluated_points) == points).all(axis=1)
            return points[is_feasible & is_on_levels]
        return np.vstack([points[is_feasible], self.project_and_filter(points[~is_feasible])])

    def search_candidates(self, predictor: Predictor, evaluated_points: Array) -> CandidateScores:
        """Score `evaluated_points`, a random sample and, without a candidate list, evolved offspring."""
        rng = np.random.default_rng(0)
        sample = self.sample_points(_SAMPLE_COUNT if self.candidates is None else _MAX_SCORED_CANDIDATES, rng)
        points = np.vstack([self.snap_evaluated_points(evaluated_points), sample])
        scores = CandidateScores.from_model(predictor, points)
        space = NormalizedSpace(self.space)
        if self.candidates is not None or not space.dim:
            return scores
        population = _ScoredPopulation(self, space, predictor, scores)
        config = _SINGLE_GOAL_EVOLUTION if len(predictor.task.goals) == 1 else _MULTI_GOAL_EVOLUTION
        evolve_population(
            population,
            space,
            rng,
            config,
            generation_count=_GENERATION_COUNT,
            mutant_count=config.offspring_count,
        )
        return population.scores

    def find_robust_optimum(self, predictor: Predictor, scores: CandidateScores) -> Array:
        """Move the best of `scores` towards the centroid of the near-optimal region, for a single goal.

        The posterior mean's minimiser is more sensitive than the centroid to noise in the nearest rows.

        Returns:
            A feasible point, shape (dim,).
        """
        best_point = scores.points[scores.find_safe_front()[0]]
        if self.candidates is not None:
            return best_point
        space = self.space
        distribution = predictor.calibrated_models[predictor.task.goals[0].outcome].predict(best_point[None])
        posterior_std = compute_posterior_std(distribution)[0] + 1e-300
        sample_std = _NEIGHBORHOOD_STD * space.span
        for name, factor in space.factors.items():
            if factor.is_categorical:
                sample_std[space.axes[name]] = 0

        def compute_loss_increases(points: Array) -> tuple[Array, Array]:
            """Return `best_point` and the safe projected `points`, and their standardised loss increases."""
            new_scores = CandidateScores.from_model(
                predictor, np.vstack([best_point, self.project_and_filter(points)])
            )
            indices = np.append(0, np.flatnonzero(new_scores.is_safe(scores)))
            increases = (new_scores.losses[indices, 0] - new_scores.losses[0, 0]) / posterior_std
            return new_scores.points[indices], increases

        steps = sample_std * np.random.default_rng(0).normal(size=(_SAMPLE_COUNT, space.dim))
        neighbors, increases = compute_loss_increases(best_point + steps)
        centroid = softmax(-increases) @ neighbors
        line_points, increases = compute_loss_increases(np.linspace(best_point, centroid, 9))
        return line_points[increases <= _MAX_LOSS_INCREASE][-1]


@dataclass
class _ScoredPopulation:
    """The `Population` of the recommendation's search. It keeps the scores of all candidates."""

    feasible_set: FeasibleSet
    space: NormalizedSpace
    predictor: Predictor
    scores: CandidateScores

    @property
    def elite(self) -> Array:
        """The best safe points or a diverse subset of their Pareto front, in normalised coordinates."""
        scores = self.scores
        front, safe_indices = scores.find_safe_front(), scores.safe_indices
        if len(front) == 1:
            indices = safe_indices[scores.losses[safe_indices].sum(axis=1).argsort()[:_ELITE_COUNT]]
        else:
            indices = front[select_diverse_subset(scores.losses[front], _ELITE_COUNT)]
        return self.space.from_box(scores.points[indices])

    def add_candidates(self, points: Array) -> None:
        """Project the normalised `points` onto the rules, and score the distinct feasible ones."""
        points = np.unique(self.feasible_set.project_and_filter(self.space.to_box(points)), axis=0)
        self.scores = self.scores.concatenate(CandidateScores.from_model(self.predictor, points))
