"""The transfer-learning priors of a task's outcomes, and their cache."""

import pickle
from collections import deque
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG, TransferConfig
from bbo_env.policies.surrogate.transfer.hierarchical_prior import HierarchicalGPPrior
from bbo_env.policies.surrogate.transfer.input_transforms import list_input_transforms
from bbo_env.policies.surrogate.transfer.output_transforms import (
    RankGaussianTransform,
    SourceOutputTransform,
    fit_standardizations,
)
from bbo_env.policies.surrogate.transfer.source_normalization import select_normalization
from bbo_env.policies.surrogate.transfer.sources import (
    MIN_TASK_ROWS,
    SourceTask,
    evaluate_user_prior,
    extract_source_task,
    split_source_tasks,
)
from bbo_env.space.transforms import NormalizedSpace
from bbo_env.task import Task

_CACHE_SIZE = 4
# Every step of an episode requests the priors, and `Task.prior` should be evaluated only once.
_priors_by_task: deque[tuple[Task, TransferConfig, TransferPriors | None]] = deque(maxlen=_CACHE_SIZE)


class TransferPriors:
    """The hierarchical priors learnt from `task.related` and from the scores `user_prior` of `task.prior`.

    Attributes:
        outcome_priors: One for each outcome that the sources are informative about. Its values increase with
            the outcome.
        preference_prior: Learnt from `user_prior` alone, if no goal is minimised or maximised.
        seed_points: Each source task's best point, in normalised coordinates.
    """

    def __init__(self, task: Task, user_prior: SourceTask | None, config: TransferConfig) -> None:
        self._optimization_config = task.optimization_config
        self._user_prior = user_prior
        self._config = config
        related = task.related
        self._histories = (
            [related[rows] for rows in split_source_tasks(task.space, related)] if related else []
        )

        ranked_points = [history.x[history.argsort_rows()] for history in self._histories]
        if user_prior:
            ranked_points.append(user_prior.x[np.argsort(-user_prior.y)])
        best_points = np.nan_to_num([points[0] for points in ranked_points])
        self.seed_points = NormalizedSpace(task.space).from_box(best_points)
        # The first source points become inducing points, so the best rows are interleaved with random ones.
        relative_ranks = np.concatenate([np.linspace(0, 1, len(points)) for points in ranked_points])
        priorities = np.minimum(relative_ranks, np.random.default_rng(0).random(len(relative_ranks)))
        self._source_points = np.vstack(ranked_points)[np.argsort(priorities)]
        self._input_transforms = list_input_transforms(task.space, self._source_points)

        self.outcome_priors = {
            outcome: prior
            for outcome in self._optimization_config.outcome_names
            if (prior := self._fit_outcome_prior(outcome))
        }
        has_only_targets = not any(isinstance(goal.direction, str) for goal in task.goals)
        self.preference_prior = self._fit_user_prior(user_prior) if has_only_targets else None

    def _fit_outcome_prior(self, outcome: str) -> HierarchicalGPPrior | None:
        direction = self._optimization_config.get_direction(outcome)
        sources = [
            extract_source_task(history, outcome, direction)
            for history in self._histories
            if outcome in history.optimization_config.outcome_names
        ]
        sources = [source for source in sources if len(source.y) >= MIN_TASK_ROWS and np.ptp(source.y) > 0]
        user_prior = self._user_prior if isinstance(direction, str) else None
        if user_prior and direction == "min":
            user_prior = user_prior._replace(y=-user_prior.y)
        if sources:
            thresholds = self._optimization_config.get_thresholds(outcome)
            values = np.concatenate([source.y for source in sources])
            transforms: list[SourceOutputTransform] = [*fit_standardizations(values, thresholds)]
            # A threshold or target is the same number in every task, which rules out per-task ranks.
            if not thresholds:
                transforms.append(RankGaussianTransform())
            if normalization := select_normalization(
                sources, self._input_transforms, transforms, self._config
            ):
                return HierarchicalGPPrior(
                    normalization, sources, user_prior, self._source_points, self._config
                )
        return self._fit_user_prior(user_prior)

    def _fit_user_prior(self, user_prior: SourceTask | None) -> HierarchicalGPPrior | None:
        """Fit a hierarchical prior with `user_prior` as its only source task."""
        if user_prior is None:
            return None
        normalization = select_normalization(
            [user_prior], self._input_transforms, [RankGaussianTransform()], self._config
        )
        if normalization is None:
            return None
        return HierarchicalGPPrior(normalization, [], user_prior, self._source_points, self._config)


def get_transfer_priors(
    task: Task, config: TransferConfig = DEFAULT_SURROGATE_CONFIG.transfer
) -> TransferPriors | None:
    """Return the cached or newly fitted priors, or None if `task` has no informative sources.

    Raises:
        InputError: If `task.prior` cannot be evaluated.
    """
    if not (task.related or task.prior is not None):
        return None
    for cached_task, cached_config, priors in list(_priors_by_task):
        if task.is_same_problem(cached_task) and config == cached_config:
            return priors
    priors = _fit_transfer_priors(_SourceData(task), config)
    _priors_by_task.appendleft((task, config, priors))
    return priors


class _SourceData:
    """A cache key that hashes the source data by content, so episodes of one problem family share a fit."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.user_prior = None if task.prior is None else evaluate_user_prior(task)
        columns = []
        if related := task.related:
            outcome_names = related.optimization_config.outcome_names
            columns = [related.x, related.outcomes, related.failed, related.task, outcome_names]
        declaration = repr((task.space.factors, task.optimization_config))
        self._digest = blake2b(pickle.dumps([columns, self.user_prior, declaration])).digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SourceData) and self._digest == other._digest


@lru_cache(_CACHE_SIZE)
def _fit_transfer_priors(data: _SourceData, config: TransferConfig) -> TransferPriors | None:
    if not (data.task.related or data.user_prior) or not NormalizedSpace(data.task.space).dim:
        return None
    priors = TransferPriors(data.task, data.user_prior, config)
    return priors if priors.outcome_priors or priors.preference_prior else None
