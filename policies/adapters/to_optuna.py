"""Any policy as an Optuna sampler."""

import time
from dataclasses import replace
from datetime import datetime
from random import SystemRandom
from threading import Lock
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.goals import Constraint, Goal, OptimizationConfig
from bbo_env.history import History
from bbo_env.policies.adapters.constraints import clip_infinite_constraints
from bbo_env.policies.adapters.optuna_proposals import read_proposal, write_proposal
from bbo_env.policies.adapters.optuna_space import Distributions, OptunaSearchSpace
from bbo_env.policies.ask_tell.optimizer import Optimizer
from bbo_env.policies.ask_tell.policy_driver import resolve_policy
from bbo_env.policies.base import Finished, Policy
from bbo_env.task import Task
lazy from bbo_env.policies.providers.base import Provider

_MAX_PROPOSAL_ATTEMPTS = 64
_MAX_BACKOFF_SECONDS = 0.05


class PolicySampler(BaseSampler):
    """An Optuna sampler in which `policy` chooses the parameters, conditional ones included.

    >>> import optuna
    >>> study = optuna.create_study(sampler=PolicySampler("default", budget=20))
    >>> study.optimize(lambda trial: trial.suggest_float("x", -1, 2) ** 2, n_trials=3)

    `budget` is the number of trials that the policy plans for; when exhausted, it is extended by `budget`.
    Optuna reveals the space only as a trial runs, so the first trial is the centre, unless `search_space`
    is given. Parameters whose range changes are drawn at random. Failed and pruned trials count as failed
    evaluations. Samplers on one storage treat each other's running trials as pending points.
    """

    def __init__(
        self,
        policy: str | Policy = "default",
        *,
        budget: int = 20,
        seed: int = 0,
        search_space: Distributions | None = None,
        model: str | Provider | None = None,
    ) -> None:
        if not isinstance(budget, int) or budget < 1 or seed < 0:
            raise InputError(f"`budget` must be at least 1 and `seed` at least 0, got {budget=} and {seed=}.")
        self._spec, self._model = policy, model
        self._budget, self._seed, self._search_space = budget, seed, search_space
        self._reset_state()

    def _reset_state(self) -> None:
        self._policy = resolve_policy(self._spec, self._model)
        self._optimizer: Optimizer | None = None
        self._problem: object = None
        self._lock = Lock()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        if self._search_space:
            return {
                name: distribution
                for name, distribution in self._search_space.items()
                if not distribution.single()
            }
        return _infer_search_space(study).distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock:
            conditions = _infer_search_space(study).conditions
            parameters = OptunaSearchSpace(
                search_space,
                {
                    name: condition
                    for name, condition in conditions.items()
                    if {name, condition.parent} <= search_space.keys()
                },
            )
            for _ in range(_MAX_PROPOSAL_ATTEMPTS):
                history = self._read_history(study, trial, parameters)
                params = self._propose_params(study, trial, parameters, history)
                write_proposal(study, trial, params, search_space)
                # Storage has no lock, so another process may have proposed this point after the read above.
                point, space = parameters.reset_inactive(parameters.encode_params(params)), parameters.space
                latest_history = self._read_history(study, trial, parameters)
                if space.is_duplicate(history.x, point) or not space.is_duplicate(latest_history.x, point):
                    break
                time.sleep(SystemRandom().uniform(0, _MAX_BACKOFF_SECONDS))  # both may have seen the conflict
            return params

    def _propose_params(
        self, study: Study, trial: FrozenTrial, parameters: OptunaSearchSpace, history: History
    ) -> dict[str, Any]:
        """Ask the policy for the parameters of `trial`, given the other trials as `history`."""
        budget = self._budget * (1 + len(history) // self._budget)
        if self._optimizer is None or self._problem != (parameters, history.optimization_config, budget):
            self.close()
            task = Task(
                parameters.space,
                budget,
                history.optimization_config.constraints,
                goals=history.optimization_config.goals,
            )
            if parameters.conditions:
                task = replace(task, projected=True, landing=parameters.reset_inactive)
            self._optimizer = Optimizer.from_problem(
                OptimizationProblem.from_task(task), self._policy, self._seed
            )
            self._problem = (parameters, history.optimization_config, budget)
        self._optimizer.load_history(history)
        try:
            return parameters.decode_setting(self._optimizer.ask())
        except Finished:
            return {
                name: self.sample_independent(study, trial, name, distribution)
                for name, distribution in parameters.distributions.items()
            }

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Return the centre for a parameter that no trial has had, and otherwise a random value."""
        parameters = OptunaSearchSpace({param_name: param_distribution})
        trials = study.get_trials(deepcopy=False)
        is_new = any(other.state == TrialState.COMPLETE for other in trials) and not any(
            param_name in other.params for other in trials
        )
        rng = np.random.default_rng([self._seed, trial.number, *param_name.encode()])
        point = parameters.centre if is_new or not trial.number else parameters.space.sample(rng)
        return parameters.decode_setting(parameters.space.decode(point))[param_name]

    def close(self) -> None:
        """Release the policy's threads and processes. The sampler stays usable."""
        if self._optimizer is not None:
            self._optimizer.close()

    def __getstate__(self) -> dict[str, Any]:
        return {
            key: value for key, value in vars(self).items() if key not in ("_policy", "_optimizer", "_lock")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_state()

    def _read_history(
        self, study: Study, current_trial: FrozenTrial, parameters: OptunaSearchSpace
    ) -> History:
        """Return the other trials: finished ones in order of completion, then running ones as pending."""
        trials = [trial for trial in study.get_trials(deepcopy=False) if trial.number != current_trial.number]
        constraint_keys = sorted({key for trial in trials for key in trial.constraints})
        optimization_config = _build_optimization_config(study, constraint_keys)
        distributions = parameters.distributions
        x, outcomes, is_finished = [], [], []
        for trial in sorted(trials, key=lambda trial: trial.datetime_complete or datetime.max):
            is_complete, params = trial.state == TrialState.COMPLETE, trial.params
            if not is_complete:  # it may not have asked for all of its parameters
                params = read_proposal(trial, distributions) | params
            has_other_range = any(
                trial.distributions.get(name, distribution) != distribution
                for name, distribution in distributions.items()
            )
            if (
                has_other_range
                or distributions.keys() - params.keys() - parameters.conditions.keys()
                or trial.state == TrialState.WAITING
            ):
                continue
            x.append(
                parameters.encode_params(params)
                if is_complete
                else parameters.reset_inactive(parameters.encode_params(params))
            )
            values = trial.values if is_complete else [np.nan] * len(optimization_config.goals)
            outcomes.append(
                [
                    *values,
                    *(trial.constraints.get(key, 0.0) if is_complete else np.nan for key in constraint_keys),
                ]
            )
            is_finished.append(trial.state.is_finished())
        outcome_matrix = np.reshape(outcomes, (-1, len(optimization_config.outcome_names)))
        goal_count = len(optimization_config.goals)
        outcome_matrix[:, goal_count:] = clip_infinite_constraints(outcome_matrix[:, goal_count:])
        failed = np.array(is_finished, bool) & ~np.isfinite(outcome_matrix).all(axis=1)
        return History(
            optimization_config,
            np.reshape(x, (-1, parameters.space.dim)),
            np.where(failed[:, None], np.nan, outcome_matrix),
            failed,
        )


def _infer_search_space(study: Study) -> OptunaSearchSpace:
    return OptunaSearchSpace.from_trials(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))


def _build_optimization_config(study: Study, constraint_keys: list[str]) -> OptimizationConfig:
    goals = tuple(
        Goal(f"value {index}", "max" if direction == StudyDirection.MAXIMIZE else "min")
        for index, direction in enumerate(study.directions)
    )
    return OptimizationConfig(goals, tuple(Constraint(f"limit {key}", "<=", 0) for key in constraint_keys))
