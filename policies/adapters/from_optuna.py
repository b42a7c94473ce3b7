"""An Optuna sampler as a policy."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import Trial, TrialState, create_trial

from bbo_env.errors import InputError
from bbo_env.policies.base import Finished, Policy
from bbo_env.policies.controls import sample_unseen_point
from bbo_env.policies.penalties import impute_failures, impute_goal_losses
from bbo_env.space import Array, Factor
from bbo_env.task import Observation, Task

_STUDY_NAME = "bbo-env policy"

# Optuna logs every study that it creates. The filter drops that record for this adapter's study only.
logging.getLogger("optuna.storages._in_memory").addFilter(
    lambda record: _STUDY_NAME not in record.getMessage()
)


class OptunaPolicy(Policy):
    """An Optuna sampler as a policy.

    `sampler(seed=..., **options)` builds the sampler for each episode; the first point is the centre.

    Factors, constraints and goals become Optuna's own distributions, constraints and objectives. A failed
    evaluation is told as an imputed poor value, because samplers ignore failed trials and would propose the
    point again. If `task.batch_size` is above 1, each point comes from a new study, in which the earlier
    points of the batch are running trials.

    >>> import optuna
    >>> policy = OptunaPolicy(optuna.samplers.TPESampler, n_startup_trials=5)
    """

    reads_goals = True
    reads_pending = True

    def __init__(self, sampler: Callable[..., BaseSampler], **options: Any) -> None:
        if isinstance(sampler, BaseSampler):
            name = type(sampler).__name__
            raise InputError(
                f"`sampler` must be a class or a factory, got an instance of {name}. "
                "Pass the class and its options: each episode seeds a new sampler."
            )
        self._sampler_factory, self._options = sampler, options

    def reset(self, task: Task, seed: int) -> None:
        super().reset(task, seed)
        self._create_study(seed % 2**32)

    def _create_study(self, seed: int) -> None:
        """Start a study that has a new sampler, and a running trial for each pending point."""
        task, sampler = self.task, self._sampler_factory(seed=seed, **self._options)
        self._study = optuna.create_study(
            study_name=_STUDY_NAME, sampler=sampler, directions=["minimize"] * len(task.goals)
        )
        self._distributions = {
            name: _make_distribution(factor) for name, factor in task.space.factors.items()
        }
        self._told_count = 0
        self._pending_trial: Trial | None = None
        for point in task.pending_points:
            self._study.add_trial(self._create_trial(point, state=TrialState.RUNNING))

    def act(self, observation: Observation) -> Array:
        history, space = self.task.history(observation), self.task.space
        if history.failed.all():
            return sample_unseen_point(self.task, history, self.step_rng(observation))
        if self.task.batch_size > 1:
            self._create_study(int(self.step_rng(observation).integers(2**32)))
        losses, slack = impute_goal_losses(history), impute_failures(history)[1]
        for row in range(self._told_count, len(history)):
            self._tell_result(history.x[row], losses[row].tolist(), slack[row])
        self._told_count = len(history)
        self._pending_trial = self._pending_trial or self._study.ask(self._distributions)
        point = self._get_trial_point(self._pending_trial)
        if space.is_duplicate(np.vstack([history.x[history.failed], self.task.pending_points]), point):
            return sample_unseen_point(self.task, history, self.step_rng(observation))
        return point

    def _tell_result(self, point: Array, values: list[float], slack: Array) -> None:
        """Complete the pending trial if it proposed `point`, and otherwise add a new trial."""
        violations = {str(index): -float(margin) for index, margin in enumerate(slack)}
        pending_trial, self._pending_trial = self._pending_trial, None
        if pending_trial and self.task.space.is_duplicate(point, self._get_trial_point(pending_trial)):
            for key, violation in violations.items():
                pending_trial.set_constraint(key, violation)
            self._finish_trial(pending_trial, values=values)
            return
        if pending_trial:  # another point was evaluated instead
            self._finish_trial(pending_trial, state=TrialState.FAIL)
        self._study.add_trial(self._create_trial(point, values=values, constraints=violations))

    def _finish_trial(self, trial: Trial, **trial_fields: Any) -> None:
        try:
            self._study.tell(trial, **trial_fields)
        except RuntimeError as error:
            if "Study.stop" in str(error):  # an exhausted sampler stops its study, which ask and tell forbid
                raise Finished from None
            raise

    def _create_trial(self, point: Array, **trial_fields: Any) -> optuna.trial.FrozenTrial:
        space = self.task.space
        params = {
            name: _sort_levels(space.factors[name]).index(value)
            if space.factors[name].kind == "listed"
            else value
            for name, value in space.decode(point).items()
        }
        return create_trial(params=params, distributions=self._distributions, **trial_fields)

    def _get_trial_point(self, trial: Trial) -> Array:
        space = self.task.space
        setting = {
            name: _sort_levels(space.factors[name])[value] if space.factors[name].kind == "listed" else value
            for name, value in trial.params.items()
        }
        return space.snap(space.encode(setting))


def _sort_levels(factor: Factor) -> list[Any]:
    return sorted(factor.values or ())


def _make_distribution(factor: Factor) -> BaseDistribution:
    """Return the factor's distribution. Listed numbers are sampled by rank, which preserves their order."""
    low, high = factor.bounds
    if factor.is_categorical:
        return CategoricalDistribution(list[Any](factor.values or ()))
    if factor.kind == "listed":
        return IntDistribution(0, len(_sort_levels(factor)) - 1)
    if factor.step is None or (factor.log and not (factor.step == 1 and low.is_integer())):
        return FloatDistribution(low, high, log=factor.log)
    last_value = factor.decode_value(factor.to_box([high]))
    if isinstance(last_value, int):
        return IntDistribution(int(low), last_value, log=factor.log, step=int(factor.step))
    return FloatDistribution(low, float(last_value), step=factor.step)
