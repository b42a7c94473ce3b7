"""Calibrated predictions of all outcomes of a task, in their own units."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bbo_env.goals import Constraint
from bbo_env.history import History
from bbo_env.policies.surrogate.block_effects.adjustment import BlockEffects
from bbo_env.policies.surrogate.block_effects.block_shift import NORMAL_NODES, NORMAL_WEIGHTS
from bbo_env.policies.surrogate.calibration.calibrated_model import (
    CalibratedConstraintModel,
    CalibratedGoalModel,
    CalibratedModel,
)
from bbo_env.policies.surrogate.calibration.cross_validation import (
    CrossValidation,
    HeldOutPredictions,
    get_outcome_values,
)
from bbo_env.policies.surrogate.calibration.ensemble import MomentMatchedEnsemble
from bbo_env.policies.surrogate.calibration.predictive_distribution import INTERVAL_Z_SCORE
from bbo_env.policies.surrogate.calibration.row_selection import select_training_rows
from bbo_env.policies.surrogate.calibration.ties import classify_feasibility, has_point_mass
from bbo_env.space import Array, Mask
from bbo_env.space.transforms import NormalizedSpace
from bbo_env.task import Task

_SUCCESS_CONSTRAINT = Constraint("failure", "<=", 0.0)
_MIN_CONSTANT_OBSERVATIONS = 3  # equal values from which an outcome is predicted to be constant
_MAX_NOISE_FREE_ERROR_RATIO = (
    0.7  # of held-out errors, below which the noise-free model replaces the noisy one
)


class _CandidateModel(NamedTuple):
    """One outcome's fit under one assumption about the noise."""

    cross_validation: CrossValidation
    ensemble: MomentMatchedEnsemble
    held_out: HeldOutPredictions

    @property
    def median_error(self) -> float:
        """The median absolute error on the held-out rows, or infinity if there are none."""
        errors = np.abs(self.held_out.observed - self.held_out.predicted)
        return float(np.median(errors)) if len(errors) else np.inf


class Predictor:
    """Lazily fitted, calibrated models of the outcomes. Points have shape (m, dim), in box coordinates.

    An outcome with too few observations is omitted from the predictions.

    Attributes:
        task: The task, with constraints relative to the control resolved to numbers.
        history: The rows, with block effects removed.
    """

    def __init__(self, task: Task, history: History) -> None:
        self._block_effects = BlockEffects(task, history)
        self._declared_constraints = task.constraints
        self.task = self._block_effects.task
        self.history = self._block_effects.history
        self._noisy_task = replace(self.task, is_experimental=True, noisy=True)

    def predict(self, points: Array) -> dict[str, Array]:
        """Return each outcome's mean and the bounds of a 90% interval for one observation, shape (3, m)."""
        predictions = {}
        for outcome in self.history.optimization_config.outcome_names:
            if outcome in self.calibrated_models:
                predictions[outcome] = self._predict_outcome(outcome, points)
            elif outcome in self.constant_outcomes:
                predictions[outcome] = np.full((3, len(points)), self.constant_outcomes[outcome])
        return predictions

    def predict_feasibility(self, points: Array, run_count: int = 1) -> dict[str, Array]:
        """Return, by constrained outcome, the probability that the mean of `run_count` new runs is feasible.

        It is NaN for an outcome that has never been observed.
        """
        return {
            outcome: self._predict_outcome_feasibility(outcome, points, run_count)
            for outcome in self.constraints_by_outcome
        }

    def predict_success_probability(self, points: Array) -> Array:
        """Return the probability that an evaluation does not fail, shape (m,)."""
        surrogate = self._cross_validations[0].full_surrogates[0]
        if not surrogate.failure_posterior:
            return np.ones(len(points))
        points = surrogate.normalized_space.from_box(points)
        return np.exp(surrogate.failure_posterior.compute_log_feasibility(points, _SUCCESS_CONSTRAINT))

    def get_observed_values(self, outcome: str) -> Array:
        """Return the values of `outcome` in `history`, without failed rows and missing values."""
        values = get_outcome_values(self.history, outcome)
        return values[~np.isnan(values)]

    @cached_property
    def constraints_by_outcome(self) -> dict[str, list[Constraint]]:
        """The resolved constraints, grouped by outcome in order of declaration."""
        grouped: dict[str, list[Constraint]] = {}
        for constraint in self.task.constraints:
            grouped.setdefault(constraint.outcome, []).append(constraint)
        return grouped

    @cached_property
    def calibrated_models(self) -> dict[str, CalibratedModel]:
        """The model of each outcome whose observations vary."""
        outcomes = self.history.optimization_config.outcome_names
        return {outcome: model for outcome in outcomes if (model := self._fit_calibrated_model(outcome))}

    @cached_property
    def constant_outcomes(self) -> dict[str, float]:
        """The median of each outcome that has no model but enough observations."""
        medians = {}
        for outcome in self.history.optimization_config.outcome_names:
            values = self.get_observed_values(outcome)
            if outcome not in self.calibrated_models and len(values) >= _MIN_CONSTANT_OBSERVATIONS:
                medians[outcome] = float(np.median(values))
        return medians

    @cached_property
    def training_mask(self) -> Mask:
        """The rows of `history` that the models are fitted to: all of them, unless the table is large."""
        return select_training_rows(self._noisy_task, self.history)

    @cached_property
    def _cross_validations(self) -> list[CrossValidation]:
        """The fits that assume noise, followed by noise-free fits unless the task rules those out."""
        tasks = [self._noisy_task]
        if not (self.task.is_experimental or self.task.noisy):
            tasks.append(self.task)
        return [CrossValidation(task, self.history, self.training_mask) for task in tasks]

    def _fit_calibrated_model(self, outcome: str) -> CalibratedModel | None:
        """Calibrate the noisy model, or the noise-free one if its held-out error is clearly lower."""
        candidates = [
            _CandidateModel(cross_validation, ensemble, cross_validation.predict_held_out(outcome))
            for cross_validation in self._cross_validations
            if (ensemble := cross_validation.build_full_ensemble(outcome))
        ]
        if not candidates:
            return None
        noisy, noise_free = candidates[0], candidates[-1]
        is_noise_free = noise_free.median_error < _MAX_NOISE_FREE_ERROR_RATIO * noisy.median_error
        selected = noise_free if is_noise_free else noisy
        held_out_settings = selected.cross_validation.predict_held_out(outcome, by_setting=True)
        if self.task.optimization_config.get_direction(outcome) is None:
            return CalibratedConstraintModel(selected.ensemble, selected.held_out, held_out_settings)
        return CalibratedGoalModel(selected.ensemble, selected.held_out, held_out_settings)

    def _predict_outcome(self, outcome: str, points: Array) -> Array:
        """Return the mean and the interval bounds in a new block, shape (3, m)."""
        distribution = self.calibrated_models[outcome].predict(points)
        block_shift = self._block_effects.predict_shift(outcome)
        if len(block_shift.shifts) == 1:
            bounds = distribution.compute_observation_quantiles([[-INTERVAL_Z_SCORE], [INTERVAL_Z_SCORE]])
            return np.array([distribution.expected_outcome, *bounds])
        quantiles = distribution.compute_observation_quantiles(NORMAL_NODES[:, None])
        observations = block_shift.apply_shifts(quantiles.T).reshape(len(points), -1)
        weights = np.outer(NORMAL_WEIGHTS, block_shift.weights).ravel()
        bounds = np.quantile(observations, [0.05, 0.95], axis=1, weights=weights, method="inverted_cdf")
        return np.array(
            [block_shift.apply_shifts(distribution.expected_outcome) @ block_shift.weights, *bounds]
        )

    def _predict_outcome_feasibility(self, outcome: str, points: Array, run_count: int) -> Array:
        constraints, values = self.constraints_by_outcome[outcome], self.get_observed_values(outcome)
        if not len(values):
            return np.full(len(points), np.nan)
        upper_bound = np.ones(len(points))
        if outcome in self.calibrated_models:
            distribution = self.calibrated_models[outcome].predict(points)
            distribution = replace(distribution, noise_variance=distribution.noise_variance / run_count)
            low, high = self._compute_feasible_range(outcome)
            probability_by_shift = distribution.compute_cdf(high[:, None]) - distribution.compute_cdf(
                low[:, None]
            )
            probability = self._block_effects.predict_shift(outcome).weights @ probability_by_shift.clip(0)
            if not any(has_point_mass(values, constraint.threshold) for constraint in constraints):
                return probability
            # A continuous model puts half of a point mass on either side, so it only bounds the probability.
            upper_bound = 2 * probability
        x = self.history.x[~np.isnan(get_outcome_values(self.history, outcome))]
        is_feasible = np.logical_and.reduce(
            [constraint.compute_slack(values) >= 0 for constraint in constraints]
        )
        probability = classify_feasibility(NormalizedSpace(self.task.space), x, is_feasible, points)
        return np.minimum(probability, upper_bound)

    def _compute_feasible_range(self, outcome: str) -> tuple[Array, Array]:
        """Return the lowest and highest feasible value at the reference level, for each shift of a new block.

        A concurrent control shifts with its block, and so does a threshold that refers to it.
        """
        block_shift = self._block_effects.predict_shift(outcome)
        baselines = block_shift.apply_shifts(self._block_effects.baselines.get(outcome, 0.0))
        low, high = np.full(len(baselines), -np.inf), np.full(len(baselines), np.inf)
        for constraint in self._declared_constraints:
            if constraint.outcome != outcome:
                continue
            bounds = np.array([constraint.resolve_baseline(baseline).bound for baseline in baselines])
            bounds = block_shift.remove_shifts(bounds)
            if constraint.sign > 0:
                low = np.maximum(low, bounds)
            else:
                high = np.minimum(high, bounds)
        return low, high
