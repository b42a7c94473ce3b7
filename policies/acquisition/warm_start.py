"""Warm start: a greedy portfolio of first points for tasks that resemble the source tasks."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.special import log_ndtr

from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.policies.acquisition.base import AcquisitionFunction
from bbo_env.policies.surrogate.transfer.hierarchical_prior import HierarchicalGPPrior
from bbo_env.policies.surrogate.transfer.priors import TransferPriors
from bbo_env.schema import Record
from bbo_env.space import Array

_MIN_LOG_FEASIBILITY = -0.7  # about log(1/2): above it, a point counts as feasible in a sampled task


class WarmStartConfig(Record):
    """The parameters of the warm start. Losses are in standard deviations of the outcome.

    Attributes:
        min_result_count: The number of results from which the task's own offset and scale can be estimated.
            The warm start ends there.
        task_sample_count: The number of tasks that are sampled from the transfer priors.
        temperature: The scale over which a sampled task's improvement and constraints are smoothed.
        infeasible_loss: The incumbent loss of a sampled task in which no existing point is feasible.
    """

    min_result_count: PositiveInt = 3
    task_sample_count: PositiveInt = 400
    temperature: PositiveFloat = 0.15
    infeasible_loss: float = 1.0


class WarmStartAcquisition(AcquisitionFunction):
    """The log of the improvement over the existing points, summed over tasks sampled from the priors.

    Each sampled task scalarises the goals with its own random weights, which distributes the points along the
    Pareto front.

    Args:
        priors: The priors that were fitted to the source tasks.
        optimization_config: The goals and the outcome constraints.
        existing_points: The evaluated and pending points, shape (n, dim).
        rng: Samples the tasks.
        config: The sample size and the smoothing.
    """

    def __init__(
        self,
        priors: TransferPriors,
        optimization_config: OptimizationConfig,
        existing_points: Array,
        rng: np.random.Generator,
        config: WarmStartConfig,
    ) -> None:
        self._priors = priors
        self._config = config
        outcome_priors, sample_count = priors.outcome_priors, config.task_sample_count
        self._goals = [goal for goal in optimization_config.goals if goal.outcome in outcome_priors]
        self._transforms = {
            outcome: prior.shared_transform
            for outcome, prior in outcome_priors.items()
            if prior.shared_transform
        }
        self._constraints = [
            constraint
            for constraint in optimization_config.constraints
            if constraint.outcome in self._transforms
        ]
        all_priors = filter(None, [*outcome_priors.values(), priors.preference_prior])
        self._feature_weights = {prior: prior.sample_weights(sample_count, rng) for prior in all_priors}
        loss_count = len(self._goals) + bool(priors.preference_prior)
        self._scalarization_weights = rng.dirichlet(np.ones(loss_count), sample_count).T
        self._incumbent_losses = np.full(sample_count, config.infeasible_loss)
        if len(existing_points):
            losses, log_feasibility = self._evaluate_sampled_tasks(existing_points)
            losses = np.where(log_feasibility > _MIN_LOG_FEASIBILITY, losses, config.infeasible_loss)
            self._incumbent_losses = losses.min(axis=0, initial=config.infeasible_loss)

    def _evaluate_chunk(self, points: Array) -> Array:
        losses, log_feasibility = self._evaluate_sampled_tasks(points)
        temperature = self._config.temperature
        improvement = temperature * np.logaddexp(0, (self._incumbent_losses - losses) / temperature)
        return np.logaddexp.reduce(np.log(improvement + 1e-300) + log_feasibility, axis=1)

    def _evaluate_sampled_tasks(self, points: Array) -> tuple[Array, Array]:
        """Return the scalarised loss and the log probability of feasibility, each of shape (n, tasks)."""
        priors = self._priors
        values = {
            outcome: self._evaluate_prior(prior, points) for outcome, prior in priors.outcome_priors.items()
        }
        losses = [self._compute_loss(goal, values[goal.outcome]) for goal in self._goals]
        if priors.preference_prior:
            losses.append(-self._evaluate_prior(priors.preference_prior, points))
        slacks = (
            constraint.sign
            * (values[constraint.outcome] - self._transforms[constraint.outcome](constraint.threshold))
            for constraint in self._constraints
        )
        weighted_losses = (
            weight * loss for weight, loss in zip(self._scalarization_weights, losses, strict=True)
        )
        log_probabilities = (log_ndtr(slack / self._config.temperature) for slack in slacks)
        zeros = np.zeros((len(points), self._config.task_sample_count))
        return sum(weighted_losses, zeros), sum(log_probabilities, zeros)

    def _evaluate_prior(self, prior: HierarchicalGPPrior, points: Array) -> Array:
        """Return the values of the functions that were sampled from `prior`, shape (n, tasks)."""
        return prior.compute_features(points).features @ self._feature_weights[prior]

    def _compute_loss(self, goal: Goal, values: Array) -> Array:
        """Return the loss of `values`, which are in the source tasks' transformed units."""
        if isinstance(goal.direction, str):
            return goal.compute_loss(values)
        return np.abs(values - self._transforms[goal.outcome](goal.direction))
