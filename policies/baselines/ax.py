"""Ax's `Client`: Bayesian optimisation with BoTorch."""

import logging
import warnings
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.policies.base import Policy
from bbo_env.policies.baselines.ax_space import AxSearchSpace
from bbo_env.policies.controls import sample_unseen_point
from bbo_env.policies.extras import require_extra
from bbo_env.policies.penalties import impute_failures, impute_goal_losses
from bbo_env.space import Array
from bbo_env.task import Observation, Task

DEFAULT_INITIALIZATION_BUDGET = 5  # Ax's own default


class AxPolicy(Policy):
    """Ax's default generation strategy: the centre, Sobol points, and then a GP. It requires the extra `ax`.

    Each batch comes from one new client, to which all results are attached as completed trials and the
    pending points as running ones. A failed evaluation is attached with an imputed poor value.

    Args:
        method: The `method` of Ax's generation strategy.
        initialization_budget: The number of trials before the GP is used, earlier results included. The
            default is 5, or the batch size if that is larger.
    """

    stateless = True
    reads_goals = True

    def __init__(
        self, method: Literal["fast", "quality"] = "fast", initialization_budget: int | None = None
    ) -> None:
        require_extra("ax", "ax", "ax")
        if method not in ("fast", "quality"):
            raise InputError(f"`method` must be 'fast' or 'quality', got {method!r}.")
        if initialization_budget is not None and (
            not isinstance(initialization_budget, int) or initialization_budget < 1
        ):
            raise InputError(
                f"`initialization_budget` must be a positive integer, got {initialization_budget!r}."
            )
        self._method, self._initialization_budget = method, initialization_budget
        # The last batch outlives `reset`, which is called again for each pending point.
        self._batch: list[Array] = []
        self._batch_task: Task | None = None
        self._batch_key: tuple[object, ...] = ()

    def act(self, observation: Observation) -> Array:
        task, history = self.task, self.task.history(observation)
        if (len(history) and history.failed.all()) or (task.lower == task.upper).all():
            return sample_unseen_point(task, history, self.step_rng(observation))
        index = len(task.pending_points) % task.batch_size
        running_points = task.pending_points[: len(task.pending_points) - index]
        key: tuple[object, ...] = (self.seed, task.batch_size, task.rules, task.reference_point)
        key += (history.x.tobytes(), history.outcomes.tobytes(), running_points.tobytes())
        if key != self._batch_key or not task.is_same_problem(self._batch_task):
            with _suppress_diagnostics():
                self._batch = self._generate_batch(history, running_points)
            self._batch_task, self._batch_key = task, key
        excluded_points = np.vstack([history.x[history.failed], task.pending_points])
        if index >= len(self._batch) or task.space.is_duplicate(excluded_points, self._batch[index]):
            return sample_unseen_point(task, history, self.step_rng(observation))
        return self._batch[index]

    def _generate_batch(self, history: History, running_points: Array) -> list[Array]:
        """Return `task.batch_size` points, or fewer if Ax generates no more."""
        from ax.exceptions.core import DataRequiredError, OptimizationComplete

        search_space = AxSearchSpace(self.task.space, self.task.rules)
        client = self._create_client(search_space, history, running_points)
        trials: dict[int, Mapping[str, Any]] = {}
        try:  # one call stops where a node of the generation strategy ends
            while (missing_count := self.task.batch_size - len(trials)) and (
                new_trials := client.get_next_trials(missing_count)
            ):
                trials |= new_trials
        except DataRequiredError, OptimizationComplete:
            pass
        return [search_space.to_point(parameters) for parameters in trials.values()]

    def _create_client(self, search_space: AxSearchSpace, history: History, running_points: Array) -> Any:
        """Configure a client, and attach `history` and `running_points`, shape (n, dim), as its trials."""
        from ax import Client

        task, known_points = self.task, np.vstack([history.x, running_points])
        seed = int(np.random.default_rng([self.seed, len(known_points), 0xA8]).integers(2**31))
        goal_names = [f"goal_{index}" for index in range(len(task.goals))]
        slack_names = [f"slack_{index}" for index in range(len(task.constraints))]
        thresholds = [
            f"{name} <= {float(value)!r}"
            for name, value in zip(goal_names, task.reference_point or (), strict=False)
        ]
        client = Client(random_seed=seed)
        client.configure_experiment(search_space.parameters, search_space.parameter_constraints)
        client.configure_optimization(
            ", ".join(f"-{name}" for name in goal_names),
            [*(f"{name} >= 0" for name in slack_names), *thresholds],
        )
        earlier_count = len(task.earlier or ())
        client.configure_generation_strategy(
            method=self._method,
            initialization_budget=self._initialization_budget
            or max(DEFAULT_INITIALIZATION_BUDGET, task.batch_size),
            initialization_random_seed=seed,
            initialize_with_center=len(known_points) == earlier_count < DEFAULT_INITIALIZATION_BUDGET,
        )
        metrics = np.hstack([impute_goal_losses(history), impute_failures(history)[1]]).tolist()
        for row_index, point in enumerate(known_points):
            try:
                trial_index = client.attach_trial(search_space.to_parameters(point))
            except ValueError as error:
                if "Parameter constraint" in str(error):  # Ax rejects an earlier row that violates a rule
                    continue
                raise
            if row_index < len(history):
                values = metrics[row_index]
                client.complete_trial(trial_index, dict(zip(goal_names + slack_names, values, strict=True)))
        return client


@contextmanager
def _suppress_diagnostics() -> Generator[None]:
    """Suppress the log records below ERROR and the numerical warnings that Ax emits for every trial."""
    previous_level = logging.root.manager.disable
    logging.disable(max(previous_level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
