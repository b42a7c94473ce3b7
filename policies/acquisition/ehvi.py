"""Log expected hypervolume improvement (EHVI), for several goals or a target value."""

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from scipy.special import ndtri
lazy from moocore import is_nondominated

from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.policies.acquisition.base import ImprovementAcquisition
from bbo_env.policies.acquisition.feasibility import FeasibilityConfig, compute_log_feasibility_weight
from bbo_env.policies.acquisition.hypervolume import PartialExpectations, decompose_nondominated_region
from bbo_env.policies.surrogate.posterior import Posterior
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.schema import Record
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_QUADRATURE_Z_SCORES = ndtri((np.arange(6) + 0.5) / 6)
_MAX_CHUNK_ELEMENTS = 200_000  # points times boxes, or points times training rows


class LogEHVIConfig(Record):
    """The reference point and the seed points of `LogEHVI`.

    Attributes:
        front_margin: Offset of the reference point from the nadir of the predicted Pareto front, as a
            fraction of the front's range.
        data_margin: An additional offset, as a fraction of the range of all results.
        experimental_data_margin: Replaces `data_margin` for experimental data, whose front is predicted
            less accurately.
        front_sample_count: The number of random points that help to predict the extremes of the front.
        min_front_feasibility: The feasibility weight above which a point counts towards the predicted front.
        goal_seed_count: The number of seed points at the predicted minimum of each single goal.
        interpolated_seed_count: The number of seed points between members of the front.
    """

    front_margin: NonNegativeFloat = 0.1
    data_margin: NonNegativeFloat = 0.02
    experimental_data_margin: NonNegativeFloat = 0.1
    front_sample_count: PositiveInt = 100
    min_front_feasibility: float = Field(0.3, gt=0, lt=1)
    goal_seed_count: NonNegativeInt = 8
    interpolated_seed_count: NonNegativeInt = 64


def requires_hypervolume(optimization_config: OptimizationConfig) -> bool:
    """Return whether there are several goals or a target value, which `ConstrainedLogEI` cannot score."""
    goals = optimization_config.goals
    return len(goals) > 1 or not isinstance(goals[0].direction, str)


class LogEHVI(ImprovementAcquisition):
    """Log EHVI plus the log feasibility weight.

    The Pareto front consists of posterior means instead of observations, which makes it robust to noise.
    A pending point joins it with its expected losses (kriging believer), which diversifies a batch.

    Args:
        surrogate: Must satisfy `is_applicable`.
        pending_points: Shape (m, dim).
        rng: Draws the seed points and the sample that locates the reference point.
        config: The reference point's margins, and the numbers of seed points.
        feasibility_config: The exponents of the feasibility weight.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        pending_points: Array,
        rng: np.random.Generator,
        config: LogEHVIConfig,
        feasibility_config: FeasibilityConfig,
    ) -> None:
        self._surrogate = surrogate
        self._config = config
        self._feasibility_config = feasibility_config
        space = surrogate.normalized_space
        data = surrogate.training_data[~surrogate.training_data.failed]
        self._posteriors = {
            goal: posterior
            for goal in data.optimization_config.goals
            if (posterior := surrogate.get_posterior(goal.outcome))
        }
        points = np.vstack([data.x, pending_points])
        losses = _compute_expected_losses(self._posteriors, points)
        self._loss_ranges = np.ptp(losses, axis=0) + 1e-300

        is_feasible = ~(data.slack < 0).any(axis=1) & space.is_inside(data.x)
        front_indices = np.append(np.flatnonzero(is_feasible), np.arange(len(data), len(points)))
        if len(front_indices):
            front_indices = front_indices[is_nondominated(losses[front_indices])]
        self.incumbent_points = rng.permutation(points[front_indices]) if len(front_indices) else data.x
        self.seed_points = self._sample_seed_points(rng)
        self.is_constrained = bool(data.optimization_config.constraints)

        front = losses[front_indices]
        self._partition_loss_space(front, self._infer_reference_point(front, losses, rng), pending_points)
        self.chunk_size = max(1, _MAX_CHUNK_ELEMENTS // max(len(self._lower_corners), len(points)))

    @classmethod
    def is_applicable(cls, surrogate: Surrogate) -> bool:
        """Also require a posterior for every goal. A goal that is constant so far needs exploration."""
        goals = surrogate.training_data.optimization_config.goals
        return super().is_applicable(surrogate) and all(
            surrogate.get_posterior(goal.outcome) for goal in goals
        )

    def _sample_seed_points(self, rng: np.random.Generator) -> Array:
        """Return each goal's predicted minimisers, and points near the lines through pairs of good points.

        The Pareto set usually lies along a ridge, which those lines approximate.
        """
        seed_count, count = self._config.goal_seed_count, self._config.interpolated_seed_count
        minimizers = np.vstack(
            [posterior.seed_points[:seed_count] for posterior in self._posteriors.values()]
        )
        starts, ends = rng.choice(np.vstack([self.incumbent_points, minimizers]), (2, count))
        line_steps = rng.uniform(-0.3, 1.3, (count, 1)) * (ends - starts)
        jitter = 0.3 * rng.random((count, 1)) ** 2 * rng.normal(size=starts.shape)
        is_categorical = self._surrogate.normalized_space.is_categorical
        return np.vstack([minimizers, np.where(is_categorical, starts, starts + line_steps + jitter)])

    def _infer_reference_point(self, front: Array, losses: Array, rng: np.random.Generator) -> Array:
        """Return a point just beyond the nadir of the predicted front, which may be far from all results.

        Args:
            front: The expected losses of the current Pareto front, shape (front size, goals).
            losses: The expected losses of all evaluated and pending points, shape (n, goals).
            rng: Draws the random points at which the front is predicted.
        """
        surrogate, config = self._surrogate, self._config
        sample = surrogate.normalized_space.sample_points(rng, config.front_sample_count, half_width=1.3)
        constrained_space = NormalizedSpace(surrogate.task.space, surrogate.task.landing)
        points = constrained_space.project_to_feasible(np.vstack([self.seed_points, sample]))
        predicted_losses = _compute_expected_losses(self._posteriors, points)
        log_weights = compute_log_feasibility_weight(surrogate, points, self._feasibility_config)
        pooled = np.vstack([front, predicted_losses[log_weights > np.log(config.min_front_feasibility)]])
        predicted_front = pooled[is_nondominated(pooled)] if len(pooled) else losses
        front_offset = config.front_margin * np.ptp(predicted_front, axis=0)
        data_margin = config.experimental_data_margin if surrogate.is_experimental else config.data_margin
        return predicted_front.max(axis=0) + front_offset + data_margin * self._loss_ranges

    def _partition_loss_space(self, front: Array, reference_point: Array, pending_points: Array) -> None:
        """Decompose the region below `reference_point` that `front` does not dominate into boxes."""
        vertices = np.vstack([np.minimum(front, reference_point), reference_point])
        columns = [np.unique(column, return_inverse=True) for column in vertices.T]
        ranks = 1 + np.column_stack([indices for _, indices in columns])
        self._lower_corners, self._upper_corners = decompose_nondominated_region(ranks[:-1], ranks[-1])
        self._partial_expectations = [
            PartialExpectations(goal, posterior.condition_on_pending(pending_points), thresholds)
            for (goal, posterior), (thresholds, _) in zip(self._posteriors.items(), columns, strict=True)
        ]

    def _evaluate_chunk(self, points: Array) -> Array:
        volumes = np.ones((len(self._lower_corners), len(points)))
        for goal_index, partial_expectations in enumerate(self._partial_expectations):
            lengths = partial_expectations(points) / self._loss_ranges[goal_index]
            volumes *= (
                lengths[self._upper_corners[:, goal_index]] - lengths[self._lower_corners[:, goal_index]]
            )
        log_weights = compute_log_feasibility_weight(self._surrogate, points, self._feasibility_config)
        return np.log(np.maximum(volumes.sum(axis=0), 1e-300)) + log_weights


def _compute_expected_losses(posteriors: dict[Goal, Posterior], points: Array) -> Array:
    """Return each goal's expected loss, shape (points, goals).

    A target's loss is integrated over the posterior: with the mean on the target, it is still of the order of
    the posterior standard deviation.
    """
    columns = []
    for goal, posterior in posteriors.items():
        mean, variance = posterior.predict(points)
        z_scores = np.zeros(1) if isinstance(goal.direction, str) else _QUADRATURE_Z_SCORES
        losses = [goal.compute_loss(posterior.unwarp_values(mean + z * np.sqrt(variance))) for z in z_scores]
        columns.append(posterior.weights @ np.mean(losses, axis=0))
    return np.column_stack(columns)
