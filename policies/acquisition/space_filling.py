"""A model-free maximin criterion, for initial designs and for outcomes that have not varied."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from bbo_env.policies.acquisition.base import AcquisitionFunction
from bbo_env.schema import Record
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_SCATTER_RIDGE = 0.03  # makes the scatter matrix of fewer than dim + 1 points invertible


class MaximinConfig(Record):
    """The weights of the terms of `MaximinScore`.

    Attributes:
        boundary_penalty: The weight of the mean squared distance from the centre, without pending points.
        batch_boundary_penalty_per_factor: That weight in a batch, for each numeric factor. It decays once
            there are more than dim + 1 points.
        min_batch_boundary_penalty: The lower bound of the weight in a batch, before the decay.
        max_batch_boundary_penalty: The upper bound of the weight in a batch, before the decay.
        recent_point_count: The number of most recent points in the per-factor and leverage terms. The
            distance term uses all points.
        min_squared_step: A squared step along one factor that is too short to estimate its effect.
        categorical_weight: The squared distance between two levels. It is small so that the numeric factors
            vary as well.
        level_reuse_penalty: The penalty for each earlier use of a categorical level.
    """

    boundary_penalty: NonNegativeFloat = 4.0
    batch_boundary_penalty_per_factor: NonNegativeFloat = 5.0
    min_batch_boundary_penalty: NonNegativeFloat = 24.0
    max_batch_boundary_penalty: NonNegativeFloat = 60.0
    recent_point_count: PositiveInt = 24
    min_squared_step: PositiveFloat = 0.01
    categorical_weight: NonNegativeFloat = 0.1
    level_reuse_penalty: NonNegativeFloat = 3.0


class MaximinScore(AcquisitionFunction):
    """The log squared distance to the nearest existing point, less penalties for bounds and reused levels.

    Args:
        space: The normalised search space.
        existing_points: The evaluated and pending points, shape (n, dim) with n >= 1.
        config: The weights of the terms.
        is_batch: Also reward a new value in every factor, and leverage under a linear model, so that one
            batch identifies all main effects.
    """

    def __init__(
        self, space: NormalizedSpace, existing_points: Array, config: MaximinConfig, *, is_batch: bool
    ) -> None:
        self._space = space
        self._existing_points = existing_points
        self._config = config
        self._is_batch = is_batch
        recent_points = existing_points[-config.recent_point_count :, ~space.is_categorical]
        dim = recent_points.shape[1]
        self._boundary_penalty = config.boundary_penalty
        if is_batch:
            penalty = np.clip(
                config.batch_boundary_penalty_per_factor * dim,
                config.min_batch_boundary_penalty,
                config.max_batch_boundary_penalty,
            )
            self._boundary_penalty = penalty * min(1, (dim + 1) / len(existing_points)) ** 1.5
        self._centroid = recent_points.mean(axis=0)
        deviations = recent_points - self._centroid
        self._inverse_scatter = np.linalg.inv(deviations.T @ deviations + _SCATTER_RIDGE * np.eye(dim))

    def _evaluate_chunk(self, points: Array) -> Array:
        config, existing, is_categorical = self._config, self._existing_points, self._space.is_categorical
        squared_distances = self._space.compute_squared_distances(points, existing, config.categorical_weight)
        score = np.log(squared_distances.min(axis=1) + 1e-30)
        if is_categorical.any():
            reuse_counts = (points[:, None, is_categorical] == existing[:, is_categorical]).sum(axis=(1, 2))
            score -= config.level_reuse_penalty * reuse_counts
        if is_categorical.all():
            return score
        numeric_points = points[:, ~is_categorical]
        if self._is_batch:
            steps = existing[-config.recent_point_count :, None, ~is_categorical] - numeric_points
            score += 2 * np.log(np.square(steps).min(axis=0) + config.min_squared_step).mean(axis=1)
            if len(existing) <= config.recent_point_count:
                deviations = numeric_points - self._centroid
                leverage = np.vecdot(deviations @ self._inverse_scatter, deviations)
                score += np.log(leverage + config.min_squared_step)
        return score - self._boundary_penalty * np.square(numeric_points).mean(axis=1)
