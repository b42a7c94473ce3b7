"""Generation of the next setting: from `x0`, or a policy's proposal projected onto the feasible set."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem, has_observed_noise, make_empty_history
from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.policies.ask_tell.control_adjustment import (
    PolicyInputs,
    build_policy_inputs,
    check_baseline_result,
)
from bbo_env.policies.ask_tell.policy_driver import PolicyDriver
from bbo_env.policies.ask_tell.recommender import build_recommender
from bbo_env.policies.ask_tell.settings import validate_settings
from bbo_env.policies.base import Finished, Policy
from bbo_env.settings import Setting, encode_setting
from bbo_env.space import Array
from bbo_env.task import Task
lazy from bbo_env.policies.analysis.recommendation import Recommender
lazy from bbo_env.space.candidates import CandidateSelector

# A dataclass resolves a lazy import that annotates a field. An alias defers that.
type _Recommender = Recommender


class SearchSpaceExhausted(Finished):
    """Every feasible setting has been evaluated or is pending."""

    def __init__(self) -> None:
        super().__init__("No allowed setting is left that has not been tried.")


@dataclass
class _ResultCache:
    """Values derived from `results`, valid until another result is told."""

    results: History
    proposal_results: History  # without the controls, and without drift
    evaluated_points: Array  # including the warm-start rows
    is_noisy: bool
    recommender: _Recommender | None = None
    stop_reason: str | None = None  # set once `Finished` has been raised for these results


class CandidateGenerator:
    """Generates feasible settings that do not duplicate evaluated or pending ones.

    If the task has a baseline, results may include controls, marked in their `control` column. These use no
    budget, and reach the policy as warm-start rows.

    Args:
        x0: A setting or a list of settings to return before any of the policy's.
        rounded: Round the settings for manual entry, and never propose a replicate.

    Attributes:
        warm_start_history: The problem's rows, with block effects removed.
        policy_driver: The source of the proposals.
    """

    def __init__(
        self,
        problem: OptimizationProblem,
        policy: Policy,
        seed: int,
        x0: Any = None,
        *,
        rounded: bool = False,
    ) -> None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"The seed must be a non-negative integer, got {seed!r}.")
        self._problem = problem
        self._seed = int(seed)
        self._rounded = rounded
        self._space = problem.task.space
        self._reads_outcomes = getattr(policy, "reads_outcomes", False)
        inputs = self._build_policy_inputs(make_empty_history(problem.task))
        task, self.warm_start_history = inputs.task, inputs.warm_start
        _check_constraints_consistent(problem.task)
        run_count = task.budget + len(self.warm_start_history)
        self._selector = CandidateSelector(
            task.space, problem.rules, problem.candidate_points, run_count, round_values=rounded
        )
        self._is_projected = problem.candidate_points is not None or bool(problem.rules.factor_names)
        # With a continuous factor and no projection, a duplicate proposal is a deliberate replicate.
        has_continuous_factor = any(
            factor.kind == "real" and not factor.is_pinned for factor in task.space.factors.values()
        )
        self._allow_duplicates = has_continuous_factor and not self._is_projected
        self._cache: _ResultCache | None = None
        self.policy_driver = PolicyDriver(
            policy, self._add_projection(task), self._seed, inputs.warm_start, inputs.is_replayable
        )
        self._x0 = [] if x0 is None else list(map(self._validate_x0, validate_settings(task.space, x0)))

    def generate_setting(self, results: History, pending_points: Array, *, starts_batch: bool) -> Setting:
        """Return the next setting.

        Args:
            results: The results so far, without the warm-start rows.
            pending_points: Shape (n, dim).
            starts_batch: Whether this is the first setting since the last result.

        Raises:
            Finished: If the search space is exhausted or the policy has terminated.
        """
        space, cache = self._space, self._get_cache(results)
        check_baseline_result(self._problem, results)
        for setting in self._x0:
            if not space.is_duplicate(np.vstack([results.x, pending_points]), encode_setting(space, setting)):
                return setting
        self._exclude_used_points(cache, pending_points, starts_batch=starts_batch)
        if self._selector.is_exhausted:
            raise SearchSpaceExhausted
        try:
            point = self._select_replicate(results, pending_points)
            if point is None:
                point = self.policy_driver.propose_point(
                    cache.proposal_results, pending_points, is_noisy=cache.is_noisy
                )
            rng = np.random.default_rng([self._seed, len(cache.evaluated_points) + len(pending_points)])
            if (selected := self._selector.select_setting(point, rng)) is None:
                raise SearchSpaceExhausted
        except Finished as error:
            cache.stop_reason = str(error) or "The policy has nothing more to propose."
            raise
        return selected

    def get_stop_reason(self, results: History, pending_points: Array) -> str | None:
        """Return why no setting can be generated until another result is told, or None if none is known."""
        cache = self._get_cache(results)
        self._exclude_used_points(cache, pending_points, starts_batch=True)
        return str(SearchSpaceExhausted()) if self._selector.is_exhausted else cache.stop_reason

    def is_noisy(self, results: History) -> bool:
        """Return whether noise was declared, or is observed in the warm-start rows and `results`."""
        return self._get_cache(results).is_noisy

    def get_recommender(self, results: History) -> Recommender:
        """Return the cached recommender for `results`, building it on first use."""
        cache = self._get_cache(results)
        if cache.recommender is None:
            cache.recommender = build_recommender(self._problem, results)
        return cache.recommender

    def _get_cache(self, results: History) -> _ResultCache:
        if self._cache is None or self._cache.results is not results:
            has_baseline = self._problem.task.baseline is not None
            warm_start = self._problem.history if has_baseline else self.warm_start_history
            history = warm_start + results if warm_start else results
            is_noisy = self._problem.task.noisy or has_observed_noise(history)
            proposal_results = self._load_controls(results) if has_baseline else results
            self._cache = _ResultCache(results, proposal_results, history.x, is_noisy)
        return self._cache

    def _load_controls(self, results: History) -> History:
        """Pass the controls among `results` to the policy driver, and return the other rows."""
        inputs = self._build_policy_inputs(results)
        if not np.array_equal(inputs.warm_start.outcomes, self.warm_start_history.outcomes, equal_nan=True):
            self.warm_start_history = inputs.warm_start
            task = self._add_projection(inputs.task)
            self.policy_driver.load_warm_start(task, inputs.warm_start, inputs.is_replayable)
        return inputs.results

    def _build_policy_inputs(self, results: History) -> PolicyInputs:
        return build_policy_inputs(self._problem, results, models_drift=self._reads_outcomes)

    def _add_projection(self, task: Task) -> Task:
        if not self._is_projected:
            return task
        return replace(task, projected=True, landing=self._selector.project_points)

    def _exclude_used_points(self, cache: _ResultCache, pending_points: Array, *, starts_batch: bool) -> None:
        allow_repeats = (cache.is_noisy or self._allow_duplicates) and not self._rounded
        self._selector.exclude_points(
            cache.evaluated_points, pending_points, is_first=starts_batch, allow_repeats=allow_repeats
        )

    def _select_replicate(self, results: History, pending_points: Array) -> Array | None:
        """Return the most informative replicate that is not pending, once every setting is evaluated."""
        if not (self._selector.is_fully_evaluated and self.policy_driver.reads_outcomes):
            return None
        indices = self.get_recommender(results).select_replicates(len(pending_points) + 1)
        points = self._get_cache(results).evaluated_points[indices]
        return next((point for point in points if not self._space.is_duplicate(pending_points, point)), None)

    def _validate_x0(self, setting: Setting) -> Setting:
        """Check `setting` against the levels and the rules, and convert each value to its factor's type."""
        space = self._space
        point = encode_setting(space, setting)
        if not space.is_duplicate(space.snap(point), point):
            raise InputError(f"x0 = {setting} is not on the factors' levels.")
        if not self._problem.rules.is_feasible(point[None])[0]:
            raise InputError(f"x0 = {setting} violates a rule.")
        levels = space.decode(point)
        return {
            name: float(value) if space.factors[name].kind == "real" else levels[name]
            for name, value in setting.items()
        }


def _check_constraints_consistent(task: Task) -> None:
    """Raise `InputError` if two constraints with absolute thresholds leave an outcome no feasible value."""
    absolute = [constraint for constraint in task.constraints if not constraint.baseline_multiplier]
    for first, second in combinations(absolute, 2):
        if (
            first.outcome == second.outcome
            and first.sign != second.sign
            and second.compute_slack(first.bound) < 0
        ):
            raise InputError(f"The constraints '{first}' and '{second}' contradict each other.")
