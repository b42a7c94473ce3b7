"""TuRBO-1 (Eriksson et al., 2019): Thompson sampling in an adaptive trust region."""

import numpy as np

from bbo_env.policies.base import Policy
from bbo_env.policies.baselines.gaussian_process import MaternGP
from bbo_env.policies.baselines.gp import MAX_TRAINING_POINTS, filter_candidates
from bbo_env.policies.controls import sample_unseen_point
from bbo_env.policies.penalties import compute_penalized_objective
from bbo_env.space import Array
from bbo_env.task import Observation

INITIAL_DESIGN_SIZE = 3
INITIAL_SIDE_LENGTH = 0.25  # the authors' value, 0.8, suits larger budgets
MIN_SIDE_LENGTH = 0.5**7
MAX_SIDE_LENGTH = 1.6
SUCCESS_TOLERANCE = 3  # consecutive improvements after which the side length doubles
MAX_CANDIDATES = 500
PERTURBED_AXIS_COUNT = 20  # expected number per candidate, if the dimension is larger


class TurboPolicy(Policy):
    """TuRBO-1 on the penalised objective. The trust region is recomputed from the history at every step."""

    stateless = True

    def act(self, observation: Observation) -> Array:
        history = self.task.history(observation)
        rng = self.step_rng(observation)
        space = self.task.space
        if history.failed.all():
            return sample_unseen_point(self.task, history, rng)
        warm_start_count = len(history) - int(observation["count"])
        restart_index, side_length = self._compute_trust_region(
            compute_penalized_objective(history), warm_start_count
        )
        local_history = history[restart_index:]
        if len(local_history) < INITIAL_DESIGN_SIZE or local_history.failed.all():
            return sample_unseen_point(self.task, history, rng)
        local_history = local_history.subsample(MAX_TRAINING_POINTS)
        x = space.to_unit(local_history.x)
        values = compute_penalized_objective(local_history)
        model = MaternGP(x, values, ard=True)
        model.condition_on_pending(space.to_unit(self.task.pending_points))
        side_lengths = side_length * model.lengthscales / np.exp(np.log(model.lengthscales).mean())
        candidates = self._sample_candidates(x[values.argmin()].clip(0, 1), side_lengths, rng)
        candidates = filter_candidates(self.task, history, candidates)
        point = space.from_unit(candidates[model.sample_posterior(candidates, rng).argmin()])
        if space.is_duplicate(np.vstack([history.x, self.task.pending_points]), point):
            return sample_unseen_point(self.task, history, rng)  # every candidate is evaluated or pending
        return point

    def _compute_trust_region(self, values: Array, warm_start_count: int) -> tuple[int, float]:
        """Replay the trust-region updates over `values`, skipping the first `warm_start_count` rows.

        Returns:
            The row index of the last restart, and the current side length.
        """
        restart_index = 0
        side_length = INITIAL_SIDE_LENGTH
        streak = 0  # consecutive successes if positive, consecutive failures if negative
        for index in range(warm_start_count, len(values)):
            if index - restart_index < INITIAL_DESIGN_SIZE:
                continue
            previous = values[restart_index:index]
            is_success = values[index] < previous.min() - 1e-3 * (np.median(previous) - previous.min())
            streak = max(streak, 0) + 1 if is_success else min(streak, 0) - 1
            if streak == SUCCESS_TOLERANCE:
                side_length, streak = min(2 * side_length, MAX_SIDE_LENGTH), 0
            elif streak == -max(4, self.task.dim):
                side_length, streak = side_length / 2, 0
            if side_length < MIN_SIDE_LENGTH:
                restart_index, side_length = index + 1, INITIAL_SIDE_LENGTH
        return restart_index, side_length

    def _sample_candidates(self, center: Array, side_lengths: Array, rng: np.random.Generator) -> Array:
        """Perturb random axes of `center` within the trust region, in unit-cube coordinates."""
        space, dim = self.task.space, len(center)
        for name, factor in space.factors.items():
            if factor.is_categorical:  # a narrow trust region would exclude all other levels
                side_lengths[space.axes[name]] = 2
        shape = (min(100 * dim, MAX_CANDIDATES), dim)
        lower = (center - side_lengths / 2).clip(0, 1)
        upper = (center + side_lengths / 2).clip(0, 1)
        perturbed = rng.uniform(lower, upper, shape)
        return np.where(rng.random(shape) < PERTURBED_AXIS_COUNT / dim, perturbed, center)
