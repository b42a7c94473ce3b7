"""Generation of an environment's batches, by the same code as `Optimizer`."""

from dataclasses import replace
from typing import Self

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.env import BlackBoxEnv
from bbo_env.family import FamilyEnv
from bbo_env.history import History
from bbo_env.policies.ask_tell.candidate_generator import CandidateGenerator
from bbo_env.policies.base import Finished, Policy
from bbo_env.settings import encode_setting
from bbo_env.space import Array
from bbo_env.task import Observation


def requires_episode_driver(env: BlackBoxEnv) -> bool:
    """Return whether the current episode of `env` has more than a minimised value and its constraints."""
    if env.task.batch_size > 1:
        return True
    if not isinstance(env, FamilyEnv):
        return False
    problem = env.problem
    optional_values = (problem.goals, problem.candidates, problem.earlier, problem.prior, problem.baseline)
    return bool(problem.maximize or env.task.rules or problem.noisy) or any(
        value is not None for value in optional_values
    )


class EpisodeDriver:
    """Context manager that returns the actions of `policy` for the current episode of `env`."""

    def __init__(self, env: BlackBoxEnv, policy: Policy, seed: int) -> None:
        self._env = env
        self._task = task = env.task
        if isinstance(env, FamilyEnv):
            problem = env.compiled_problem
            # A wrapper may have cleared the description, so that a language model under test cannot read it.
            problem = replace(problem, task=replace(problem.task, description=task.description))
        else:
            problem = OptimizationProblem.from_task(task)
            if task.earlier:  # as in an episode without batches, the rows are never replayed
                problem = problem.add_warm_start(task.earlier, np.zeros(len(task.earlier), bool), None)
        self._generator = CandidateGenerator(problem, policy, seed)
        self._baseline_results = task.earlier and task.earlier[len(problem.history) :]
        self._is_finished = False

    def propose_point(self, observation: Observation) -> Array:
        """Return the next action, of shape `task.action_shape`.

        If the proposals run out within a batch, the last one fills it, and the next call raises `Finished`.
        """
        if self._is_finished:
            raise Finished
        task, results = self._task, self._read_results(observation)
        points = np.empty((task.batch_size, task.dim))
        for index in range(task.batch_size):
            try:
                setting = self._generator.generate_setting(results, points[:index], starts_batch=index == 0)
            except Finished:
                if index == 0:
                    raise
                points[index:] = points[index - 1]
                self._is_finished = True
                break
            points[index] = encode_setting(task.space, setting)
        return points.reshape(task.action_shape)

    def get_counters(self) -> dict[str, int]:
        """Return the policy's event counts."""
        return self._generator.policy_driver.get_counters()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._generator.policy_driver.close()

    def _read_results(self, observation: Observation) -> History:
        """Return the evaluations in the order of `Optimizer`: the baseline, then each control and batch."""
        if isinstance(self._env, FamilyEnv):  # outcomes that are recovered from slacks have rounding errors
            shape = (-1, len(self._task.optimization_config.outcome_names))
            observation = observation | {"outcomes": np.reshape(self._env.instance.outcomes, shape)}
        return replace(self._task, earlier=self._baseline_results).history_with_controls(observation)
