"""Inference with the packaged weights, for a single episode."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numpy as np

from bbo_env.policies.default.learned_optimizer.backend import Backend
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.default.learned_optimizer.next_point import propose_second_point, propose_step
from bbo_env.policies.default.learned_optimizer.recurrent_state import RecurrentState, update_state
from bbo_env.policies.surrogate.output_transforms import cap_extreme_gaps, compute_normalized_gaps
from bbo_env.space import Array


@cache
def load_trained_backend() -> Backend:
    """Return the NumPy backend with the weights of `weights.npz`, in double precision."""
    with (files(__package__) / "weights.npz").open("rb") as file, np.load(file) as archive:
        return Backend({name: values.astype(float) for name, values in archive.items()})


class LearnedOptimizer:
    """Runs the recurrent network over the results in order.

    It resumes from the cached state if the results extend those of the last call, which changes no proposal.
    """

    def __init__(self) -> None:
        self._horizon = 0
        self._processed_results = np.empty((0, 0))
        self._state: RecurrentState | None = None

    def propose_point(
        self,
        x: Array,
        y: Array,
        pending_points: Array,
        horizon: int,
        snap_point: Callable[[Array], Array],
        rng: np.random.Generator,
    ) -> Array:
        """Return the next point, shape (dim,).

        Args:
            x: The evaluated points in [-1, 1], shape (n, dim) with n >= 1.
            y: Their finite values, which are minimised, shape (n,).
            pending_points: Shape (m, dim).
            horizon: The total number of results after which the regret is to be lowest.
            snap_point: Maps a point to the nearest one within the bounds and on the factors' steps.
            rng: Draws the signs that break ties.
        """
        backend, results = load_trained_backend(), np.column_stack([x, y])
        signs = rng.choice([-1.0, 1.0], (1, x.shape[1]))
        processed_count, state = len(self._processed_results), self._state
        if horizon != self._horizon or not np.array_equal(results[:processed_count], self._processed_results):
            processed_count, state = 1, None
        for count in range(processed_count + 1, len(x) + 1):
            gaps = cap_extreme_gaps(compute_normalized_gaps(y[:count]))
            history = HistoryFeatures(backend, x[None, :count], gaps[None], horizon - count - 1)
            state = update_state(backend, history, state)
        self._horizon = horizon
        self._processed_results = results
        self._state = state
        if state is None:
            return snap_point(propose_second_point(backend, x[None], signs)[0])
        (point,), (hessian,) = propose_step(backend, state, pending_points[None], signs)
        return _snap_with_compensation(point.clip(-1, 1), hessian, snap_point)


def _snap_with_compensation(point: Array, hessian: Array, snap_point: Callable[[Array], Array]) -> Array:
    """Snap one factor at a time, and move the free factors to minimise the quadratic cost of that change."""
    is_free = np.ones(len(point), bool)
    while (shifts := np.where(is_free, snap_point(point) - point.clip(-1, 1), 0)).any():
        axis = np.argmax(shifts**2 * hessian.diagonal())
        is_free[axis] = False
        point[axis] = point[axis].clip(-1, 1) + shifts[axis]
        point[is_free] -= np.linalg.solve(hessian[is_free][:, is_free], hessian[is_free, axis] * shifts[axis])
    return snap_point(point)
