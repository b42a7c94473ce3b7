"""The base class of every policy whose solver runs its own loop."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bbo_env.env import validate_point
from bbo_env.errors import InputError
from bbo_env.goals import Constraint, OptimizationConfig
from bbo_env.history import History
from bbo_env.policies.adapters.coroutine import Coroutine
from bbo_env.policies.base import Policy
from bbo_env.policies.controls import has_prefix, sample_unseen_point
from bbo_env.policies.penalties import compute_penalized_objective, impute_failures
from bbo_env.space import DUPLICATE_TOLERANCE, Array
from bbo_env.task import Observation, Task

# A result within this fraction of the range from a proposal is that proposal, rounded by the user.
ROUNDING_TOLERANCE = 0.02
MAX_CACHE_HITS = 100  # consecutive, beyond one for each known point; after more, the solver is restarted


def validate_step_size(name: str, value: float) -> float:
    """Return the option `value`, a fraction of each factor's range. Raise unless it lies in (0, 0.5]."""
    if not isinstance(value, int | float) or not 0 < value <= 0.5:
        raise InputError(f"`{name}` must be a fraction of the range in (0, 0.5], got {value!r}.")
    return value


@dataclass(frozen=True)
class SolverContext:
    """The inputs of one solver run. Points lie in the unit cube of the axes whose bounds differ.

    Attributes:
        evaluate: Maps a point to one row, with the point that was evaluated. Every outcome is finite.
        start: The initial point, shape (free axes,).
        rng: The run's generator.
        earlier: The results that were known when the run began.
    """

    evaluate: Callable[[Array], History]
    start: Array
    rng: np.random.Generator
    earlier: History


class SolverPolicy(Policy):
    """Base class for solvers that own their loop: `solve` calls `context.evaluate` until it returns.

    The first run starts at the centre, or at the best earlier result. When a run ends, another starts at a
    random point. A point that is already known costs no evaluation, and a pending one is given the median
    of the known outcomes. A result that was not asked for is kept, and restarts the solver if it is the best.
    """

    # The running solver is only a cache: `act` feeds it the history row by row, so it can be rebuilt.
    stateless = True
    constrained = False  # whether the solver reads slacks; otherwise they are a penalty in its values
    _solver: Coroutine | None = None

    @abstractmethod
    def solve(self, context: SolverContext) -> None:
        """Run the solver once, from `context.start`."""

    def reset(self, task: Task, seed: int) -> None:
        self.close()
        super().reset(task, seed)
        self._is_free_axis = task.upper > task.lower
        self._rng = np.random.default_rng([seed, 0x501])
        self._consumed_history: History | None = None
        self._reported_rows: list[int] = []  # rows that the solver has been given
        self._proposal = task.lower

    def act(self, observation: Observation) -> Array:
        history = self.task.history(observation)
        if self._consumed_history is not None and not has_prefix(history, self._consumed_history):
            self.reset(self.task, self.seed)
        first_count = (
            len(history) - int(observation["count"])
            if self._consumed_history is None
            else len(self._consumed_history) + 1
        )
        for count in range(first_count, len(history) + 1):
            self._consumed_history = history[:count]
            self._consume_last_row(self._consumed_history)
        return self._proposal.copy()

    def close(self) -> None:
        if self._solver is not None:
            self._solver.close()
        self._solver = self._consumed_history = None

    def _consume_last_row(self, history: History) -> None:
        """Pass the last row of `history` to the solver, and compute the next proposal."""
        if history.failed.all() or not self._is_free_axis.any():
            self._proposal = sample_unseen_point(self.task, history, self._rng)
            return
        last_index = len(history) - 1
        best_index = int(compute_penalized_objective(history).argmin())
        displacement = self.task.space.compute_distances(history.x[last_index], self._proposal)
        if self._solver is not None and (self.task.projected or displacement <= ROUNDING_TOLERANCE):
            self._reported_rows.append(last_index)
            request = self._solver.send(self._normalize_history(history)[[last_index]])
        elif self._solver is None or best_index == last_index:
            request = self._restart_solver(history, history.x[best_index])
        else:
            return
        self._proposal = self._find_unevaluated_point(history, request)

    def _find_unevaluated_point(self, history: History, request: Array | None) -> Array:
        """Answer the solver's requests from `history`, until it requests a point that is new."""
        space, pending = self.task.space, self.task.pending_points
        for _ in range(MAX_CACHE_HITS + len(history) + len(pending)):
            if request is None:
                break
            assert self._solver is not None
            point = self._from_unit_cube(request)
            distances = space.compute_distances(history.x, point)
            tolerance = np.full(len(history), ROUNDING_TOLERANCE)
            tolerance[self._reported_rows] = DUPLICATE_TOLERANCE
            if (distances <= tolerance).any():
                self._reported_rows.append(int(np.where(distances <= tolerance, distances, np.inf).argmin()))
                request = self._solver.send(self._normalize_history(history)[self._reported_rows[-1:]])
            elif space.is_duplicate(pending, point):
                median_row = self._normalize_history(history)[
                    [compute_penalized_objective(history).argsort()[len(history) // 2]]
                ]
                request = self._solver.send(replace(median_row, x=request[None]))
            else:
                return point
        start = sample_unseen_point(self.task, history, self._rng)
        request = self._restart_solver(history, start)
        return start if request is None else self._from_unit_cube(request)

    def _restart_solver(self, history: History, point: Array) -> Array | None:
        """Start a new solver run at `point`, and return its first request, or None if it makes none."""
        if self._solver is not None:
            self._solver.close()
        start, earlier = self._to_start(point), self._normalize_history(history)
        rng, dim = self._rng.spawn(1)[0], len(start)
        self._solver = Coroutine(
            lambda evaluate: self.solve(
                SolverContext(lambda x: evaluate(validate_point(x, dim)), start, rng, earlier)
            )
        )
        return self._solver.start()

    def _to_start(self, point: Array) -> Array:
        """Convert `point`, shape (dim,), to an initial point in the solver's unit cube."""
        space = self.task.space
        start = space.to_unit(space.snap(point))
        for name, factor in space.factors.items():
            if factor.is_categorical:  # near the boundary between levels, so that a step can cross it
                start[space.axes[name]] = 0.45 + 0.05 * start[space.axes[name]]
        return start[self._is_free_axis]

    def _normalize_history(self, history: History) -> History:
        """Return `history` in the solver's unit cube, with finite values and slacks."""
        y, slack = (
            impute_failures(history)
            if self.constrained
            else (compute_penalized_objective(history), history.slack[:, :0])
        )
        optimization_config = OptimizationConfig(
            constraints=tuple(Constraint(str(index), ">=", 0) for index in range(slack.shape[1]))
        )
        return History.from_scores(
            optimization_config,
            self.task.space.to_unit(history.x)[:, self._is_free_axis].clip(0, 1),
            y,
            slack,
        )

    def _from_unit_cube(self, point: Array) -> Array:
        unit = np.zeros(self.task.dim)
        unit[self._is_free_axis] = point
        return self.task.space.snap(self.task.space.from_unit(unit))
