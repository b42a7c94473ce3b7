"""Policies that deploy a champion program, with the factors in the order that it saw during practice."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.policies.base import PolicyError
from bbo_env.policies.default import Default
from bbo_env.policies.sandbox.interpreter import HostCall, load_packaged_program
from bbo_env.policies.sandbox.program import Program, validate_point_argument
from bbo_env.policies.specialist.experience import Experience
from bbo_env.policies.specialist.factor_mapping import FactorMapping, NamedFactors
from bbo_env.space import Array
from bbo_env.task import Observation, Task

_POSTERIOR_SAMPLE_COUNT = 256


def make_specialist(source: str, experience: Experience) -> DefaultWithExperience | Specialist:
    """Build the policy for a specialist's champion program.

    The round 0 program only evaluates `suggest()`, so it is replaced by the equivalent
    `DefaultWithExperience`, which needs no interpreter and supports batches.
    """
    if source == load_packaged_program("round_0"):
        return DefaultWithExperience(experience)
    return Specialist(source, experience)


class DefaultWithExperience(Default):
    """The `default` policy, with the practice tasks of `experience` as transfer-learning source tasks."""

    def __init__(self, experience: Experience) -> None:
        super().__init__()
        self.experience = experience
        self._cached_task: Task | None = None
        self._cached_experience: Experience | None = None

    def reset(self, task: Task, seed: int) -> None:
        # `Default` reuses its fitted models across the resets of a batch only if `related` is one object.
        if not (task.is_same_problem(self._cached_task) and self._cached_experience is self.experience):
            self._cached_task = task
            self._cached_experience = self.experience
            self._source_history = self.experience.merge_with_related(task)
        super().reset(replace(task, related=self._source_history), seed)

    def sample_outcomes(self, point: Array, history: History) -> History | None:
        """Sample the posterior predictive distribution of the surrogate that `act` uses.

        Args:
            point: A point in box coordinates, shape (dim,).
            history: The evaluations to condition on.

        Returns:
            One row per sample, or None if the objective has too few distinct values to fit a model.
        """
        surrogate = self.get_surrogate(history) if len(history) else None
        config = history.optimization_config
        if surrogate is None or surrogate.get_posterior(config.outcome_names[0]) is None:
            return None
        sample_count = _POSTERIOR_SAMPLE_COUNT
        normalized_points = surrogate.normalized_space.from_box(point[None])
        rng = np.random.default_rng(0)  # common random numbers make the predictions smooth in `point`
        columns = []
        for name in config.outcome_names:
            if posterior := surrogate.get_posterior(name):
                columns.append(posterior.sample_observations(normalized_points, sample_count, rng)[:, 0])
            else:
                median = np.nanmedian(history[~history.failed].get_outcome(name))
                columns.append(np.full(sample_count, median))
        x = np.tile(point, (sample_count, 1))
        return History(config, x, np.array(columns).T, np.zeros(sample_count, bool))


class Champion(Program):
    """A general champion program, which runs on any search space.

    If the task's factor names equal the sealed ones, the program sees the factors in the sealed order.

    Args:
        source: The program's source code.
        factors: The sealed factors. Empty for a seal of format 1.
        sealed_bounds: The `(lower, upper)` bounds of each practice problem. If `factors` is empty, they are
            used to detect reordered factors.
    """

    def __init__(
        self, source: str, factors: NamedFactors, sealed_bounds: Iterable[Sequence[list[float]]] = ()
    ) -> None:
        super().__init__(source)
        self._sealed_factors = factors
        self._sealed_ranges = [list(zip(*bounds, strict=False)) for bounds in sealed_bounds]

    def reset(self, task: Task, seed: int) -> None:
        super().reset(task, seed)
        self._mapping = (
            FactorMapping(self._sealed_factors, task.space) if self._should_map_factors(task) else None
        )
        ranges = list(zip(task.lower, task.upper, strict=True))
        # Without factor names, a permutation of the sealed ranges indicates reordered factors.
        if (
            not self._sealed_factors
            and ranges not in self._sealed_ranges
            and sorted(ranges) in map(sorted, self._sealed_ranges)
        ):
            raise InputError("These are the seal's factors in another order. Declare them as in its study.")

    def _should_map_factors(self, task: Task) -> bool:
        return {name for name, _ in self._sealed_factors} == set(task.space.factors)

    def to_program_points(self, points: Array) -> Array:
        return self._mapping.to_sealed(points) if self._mapping else points

    def to_task_point(self, point: list[float]) -> Any:
        if self._mapping is None:
            return point
        sealed_dim = self._mapping.sealed_space.dim
        if len(point) != sealed_dim:
            raise PolicyError(f"ValueError: A point needs {sealed_dim} numbers: got {len(point)}.")
        return self._mapping.from_sealed(np.array(point, dtype=float))


class Specialist(Champion):
    """A champion that may also call `suggest` and `predict`, which use `DefaultWithExperience`."""

    host_functions = (*Program.host_functions, "_host_suggest", "_host_predict")
    preludes = (*Program.preludes, "specialist_prelude")

    def __init__(self, source: str, experience: Experience) -> None:
        super().__init__(source, experience.factors)
        self.experience = experience

    def reset(self, task: Task, seed: int) -> None:
        self._optimizer = DefaultWithExperience(self.experience)
        self._optimizer.reset(task, seed)
        super().reset(task, seed)

    def _should_map_factors(self, task: Task) -> bool:
        return True

    def act(self, observation: Observation) -> Any:
        self._suggestions: dict[bytes, list[float]] = {}  # by the pending points
        return super().act(observation)

    def to_program_slacks(self, slack: Array) -> Array:
        """Order the columns of `slack` as `experience.limits`. A constraint not in the task gets 1."""
        task_constraints = [(constraint.outcome, constraint.sign) for constraint in self.task.constraints]
        column_indices = [
            task_constraints.index(constraint) if constraint in task_constraints else -1
            for constraint in self.experience.limits
        ]
        return np.hstack([slack, np.ones((len(slack), 1))])[:, column_indices]

    def handle_host_call(self, call: HostCall, observation: Observation) -> Any:
        """Return the result of `suggest(pending)`, `predict(x)` or one of `Program`'s host functions."""
        if call.name == "_host_suggest":
            return self._suggest_point(self.read_points_argument(call, "suggest"), observation)
        if call.name == "_host_predict":
            point = np.array(self.to_task_point(validate_point_argument(call, "predict")))
            return self._predict_outcomes(point, observation)
        return super().handle_host_call(call, observation)

    def _suggest_point(self, pending_points: Array, observation: Observation) -> list[float]:
        """Return the optimiser's next point, given `pending_points` (n, dim) in the task's coordinates."""
        task, key = self.task, pending_points.tobytes()
        if len(pending_points) >= task.budget:
            raise PolicyError(f"ValueError: suggest takes fewer than {task.budget} pending points.")
        if key not in self._suggestions:
            if len(pending_points):
                pending_points = task.space.snap(pending_points)
                if task.landing:
                    pending_points = task.landing(pending_points)
                task = replace(task, pending=np.vstack([task.pending_points, pending_points]))
            if task.pending is not self._optimizer.task.pending:
                self._optimizer.reset(task, self.seed)
            point = task.space.snap(np.atleast_2d(self._optimizer.act(observation))[0])
            self._suggestions[key] = self.to_program_points(point).tolist()
        return self._suggestions[key]

    def _predict_outcomes(self, point: Array, observation: Observation) -> dict[str, Any] | None:
        """Return the objective's median and 90% interval, the median slacks and the feasible probability."""
        task = self._optimizer.task
        if not np.isfinite(point).all():
            raise PolicyError("ValueError: predict takes finite numbers.")
        samples = self._optimizer.sample_outcomes(task.space.snap(point), task.history(observation))
        if samples is None:
            return None
        low, median, high = np.quantile(samples.y, [0.05, 0.5, 0.95]).tolist()
        return {
            "y": median,
            "low": low,
            "high": high,
            "slack": np.median(self.to_program_slacks(samples.slack), axis=0).tolist(),
            "feasible": float(samples.feasible.mean()),
        }
