"""The paper's two Bayesian optimisation baselines: a Matern-5/2 GP with expected improvement."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr

from bbo_env.history import History
from bbo_env.policies.base import Policy
from bbo_env.policies.baselines.gaussian_process import MaternGP
from bbo_env.policies.controls import sample_unseen_point
from bbo_env.policies.penalties import compute_penalized_objective, impute_failures
from bbo_env.space import DUPLICATE_TOLERANCE, Array
from bbo_env.task import Observation, Task

INITIAL_DESIGN_SIZE = 5
GLOBAL_CANDIDATE_COUNT = 1000
LOCAL_CANDIDATE_COUNT = 300  # per radius
LOCAL_RADII = (0.2, 0.1, 0.03)  # standard deviations, in the unit cube
MAX_TRAINING_POINTS = 400  # the cost of a fit is cubic in the number of points


class GPPolicy(Policy):
    """Bayesian optimisation that maximises expected improvement over uniform random candidates.

    The initial design is the centre and four random points. Each constraint has its own GP, and expected
    improvement is weighted by the probability of feasibility.
    """

    stateless = True

    def act(self, observation: Observation) -> Array:
        history = self.task.history(observation)
        rng = self.step_rng(observation)
        space = self.task.space
        if len(history) < INITIAL_DESIGN_SIZE or history.failed.all():
            return sample_unseen_point(self.task, history, rng)
        incumbent = space.to_unit(history.x[compute_penalized_objective(history).argmin()])
        candidates = filter_candidates(self.task, history, self.sample_candidates(incumbent, rng))
        scores = self._compute_log_acquisition(history.subsample(MAX_TRAINING_POINTS), candidates)
        return space.from_unit(candidates[scores.argmax()])

    def sample_candidates(self, incumbent: Array, rng: np.random.Generator) -> Array:
        """Sample candidates, shape (m, dim). Both they and `incumbent` are in unit-cube coordinates."""
        return rng.random((GLOBAL_CANDIDATE_COUNT, len(incumbent)))

    def _compute_log_acquisition(self, history: History, candidates: Array) -> Array:
        """Return the log probability of feasibility, plus log EI once `history` has a feasible point."""
        y, slacks = impute_failures(history)
        x = self.task.space.to_unit(history.x)
        pending_points = self.task.space.to_unit(self.task.pending_points)
        scores = np.zeros(len(candidates))
        for slack in slacks.T:
            model = MaternGP(x, slack)
            mean, std = model.predict(candidates)
            scores += log_ndtr((mean - model.standardize_values(0.0)) / std)
        if history.best is not None:
            model = MaternGP(x, y)
            model.condition_on_pending(pending_points)
            best_observed = float(model.standardize_values(history.y[history.best]))
            incumbent_value = model.predict(pending_points)[0].min(initial=best_observed)
            mean, std = model.predict(candidates)
            scores += np.log(compute_expected_improvement(mean, std, incumbent_value) + 1e-300)
        return scores


class StrongGPPolicy(GPPolicy):
    """`GPPolicy` with additional local candidates around the incumbent."""

    def sample_candidates(self, incumbent: Array, rng: np.random.Generator) -> Array:
        """Sample the uniform candidates, and Gaussian ones around `incumbent` at each of `LOCAL_RADII`."""
        shape = (LOCAL_CANDIDATE_COUNT, len(incumbent))
        local_candidates = [rng.normal(incumbent, radius, shape) for radius in LOCAL_RADII]
        return np.vstack([super().sample_candidates(incumbent, rng), *local_candidates])


def compute_expected_improvement(mean: Array, std: Array, incumbent_value: float) -> Array:
    """Compute the expected improvement of Gaussian predictions below `incumbent_value`."""
    z = (incumbent_value - mean) / std
    return std * np.maximum(z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi), 0)


def filter_candidates(task: Task, history: History, candidates: Array) -> Array:
    """Snap unit-cube `candidates`, shape (m, dim), to the factors' levels and remove duplicates.

    Returns:
        The snapped candidates that are neither evaluated nor pending, or all of them if none would remain.
    """
    space = task.space
    snapped = space.to_unit(space.snap(space.from_unit(candidates)))
    seen_points = space.to_unit(np.vstack([history.x, task.pending_points]))
    is_unseen = cdist(snapped, seen_points, "chebyshev").min(axis=1) > DUPLICATE_TOLERANCE
    return snapped[is_unseen] if is_unseen.any() else snapped
