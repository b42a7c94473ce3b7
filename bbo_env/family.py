"""The environment for a family of declared problems."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from bbo_env.declared_instance import DeclaredInstance, Outcomes
from bbo_env.env import BlackBoxEnv
from bbo_env.errors import InputError
from bbo_env.observations import make_value_space
from bbo_env.outcomes import check_no_percentages
from bbo_env.problem import Problem
from bbo_env.task import Observation, Task
lazy from bbo_env.compiled_problem import OptimizationProblem
lazy from bbo_env.projection import make_projection

# The keys that determine the spaces and the meaning of an observation, and so are equal for all seeds.
_SHARED_KEYS = (
    "constraints",
    "goals",
    "maximize",
    "rules",
    "noisy",
    "budget",
    "batch_size",
    "concurrent_control",
)
# The keys whose values may differ between seeds, but which all seeds or none must have.
_OPTIONAL_KEYS = {
    "optimum": "an optimum",
    "baseline": "a baseline",
    "candidates": "candidates",
    "reference_point": "a reference point",
}


class FamilyEnv(BlackBoxEnv):
    """An environment whose instances are declared by a user's function, which is called at every reset.

    With `concurrent_control`, an observation also has `control` (batches, outcomes), in the user's units, and
    `control_failed`. If a goal has a target value, it also has `outcomes` (budget, outcomes).

    Args:
        make: Maps a seed below 2**32 to a dict of the keys of `Problem`, to `(fn, bounds)` or to
            `(fn, bounds, optimum)`. The bounds, goals, constraints and rules are the same for every seed.
        budget: The number of evaluations in an episode. By default the declared value, or else 20.
        batch_size: The number of evaluations in a step. By default the declared value, or else 1.
    """

    instance: DeclaredInstance
    normalizes_regret = False  # whether regret is a share of the baseline's true gap to the optimum

    def __init__(
        self, make: Callable[[int], Any], budget: int | None = None, batch_size: int | None = None
    ) -> None:
        self._make = make
        overrides = {"budget": budget, "batch_size": batch_size}
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self.problem = self._first_problem = self._make_problem(0)
        self._declared_task = task = self.problem.build_task()
        self._has_rules = bool(task.rules) or _has_constraint_on_factors(task)
        self._compiled: tuple[Problem, Any] | None = None
        self._rule_problem: Any = None
        super().__init__(self._build_instance_task(self.problem)[0])
        config = self.task.optimization_config
        check_no_percentages(self.task, config.outcome_names)
        if task.baseline is None:
            for constraint in config.constraints:
                constraint.compute_slack(0.0)  # raises if the constraint refers to a baseline
        self.maximize = len(config.goals) == 1 and config.goals[0].direction == "max"
        subspaces: dict[str, spaces.Space] = {}
        if task.concurrent_control:
            batch_count = task.budget // task.batch_size
            subspaces["control"] = make_value_space(batch_count, len(config.outcome_names))
            subspaces["control_failed"] = spaces.MultiBinary(batch_count)
        if config.has_target:
            subspaces["outcomes"] = make_value_space(task.budget, len(config.outcome_names))
        self._extra_keys = set(subspaces)
        assert isinstance(self.observation_space, spaces.Dict)
        self.observation_space = spaces.Dict(self.observation_space.spaces | subspaces)

    @property
    def compiled_problem(self) -> Any:
        """The `OptimizationProblem` of the current instance, whose constraints are as declared."""
        return self._compile_problem(self.problem)

    def draw(self, seed: int) -> DeclaredInstance:
        """Call `make(seed)`, check that it is consistent with `make(0)`, and evaluate the baseline."""
        seed %= 2**32  # the seed range of numpy's legacy seeding and of scikit-learn
        problem = self._make_problem(seed)
        self._check_consistency(problem, seed)
        task, project = self._build_instance_task(problem)
        return DeclaredInstance(
            problem,
            task,
            project,
            checks_optimum=self.checks_optimum,
            normalizes_regret=self.normalizes_regret,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode on instance `seed`, or on a random instance if `seed` is None."""
        observation, info = super().reset(seed=seed, options=options)
        self.problem = self.instance.problem
        return self._add_measurements(observation), info

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Evaluate `action`: a point (dim,) or a named setting, or a sequence of `batch_size` of them."""
        result = super().step(action)
        if self._extra_keys:
            self._add_measurements(result[0])
        return result

    def _get_observation(self) -> Observation:
        return self._add_measurements(super()._get_observation())

    def _add_measurements(self, observation: Observation) -> Observation:
        task = self.task
        outcome_count = len(task.optimization_config.outcome_names)
        if "control" in self._extra_keys:
            shape = (task.budget // task.batch_size, outcome_count)
            observation["control"], observation["control_failed"] = _pad_rows(
                self.instance.control_outcomes, shape
            )
        if "outcomes" in self._extra_keys:
            observation["outcomes"] = _pad_rows(self.instance.outcomes, (task.budget, outcome_count))[0]
        return observation

    def _make_problem(self, seed: int) -> Problem:
        source = f"make({seed})"
        try:
            result = self._make(seed)
        except Exception as error:
            raise InputError(f"{source} raised {type(error).__name__}: {error}") from error
        if isinstance(result, tuple | list) and len(result) in (2, 3):
            result = dict(zip(("fn", "bounds", "optimum"), result, strict=False))
        if not isinstance(result, dict | Problem):
            raise InputError(
                f"{source} must return (fn, bounds), (fn, bounds, optimum) or a dict: got {result!r}."
            )
        problem = Problem.from_input(result, source)
        if problem.fn is None:
            raise InputError(f"{source}: an environment needs `fn`, the objective function.")
        if problem.noisy and problem.true_fn is None:
            raise InputError(
                "A noisy environment needs `true_fn`, the noise-free counterpart of `fn`, because regret is "
                "scored on true values."
            )
        return problem.model_copy(update=self._overrides) if self._overrides else problem

    def _check_consistency(self, problem: Problem, seed: int) -> None:
        first, task = self._first_problem, self._declared_task
        differing_keys = [key for key in _SHARED_KEYS if getattr(problem, key) != getattr(first, key)]
        if differing_keys or not _is_same_declaration(problem.bounds, first.bounds):
            other = problem.build_task()
            has_same_factors = list(task.space.factors.items()) == list(other.space.factors.items())
            if not has_same_factors or task.constraints != other.constraints:
                raise InputError(
                    f"make({seed}) and make(0) differ in bounds or constraints. They must be equal."
                )
        for key in differing_keys:
            if key != "constraints":
                raise InputError(f"make({seed}) and make(0) differ in `{key}`. It must be equal.")
        for key, label in _OPTIONAL_KEYS.items():
            if (getattr(problem, key) is None) != (getattr(first, key) is None):
                raise InputError(
                    f"Only one of make({seed}) and make(0) gives {label}. Give it for all seeds or for none."
                )

    def _compile_problem(self, problem: Problem) -> Any:
        if self._compiled is None or self._compiled[0] is not problem:
            self._compiled = problem, OptimizationProblem.from_declaration(problem)
        return self._compiled[1]

    def _build_instance_task(self, problem: Problem) -> tuple[Task, Any]:
        """Return the task of `problem` and the projection of its proposals, without calling `fn`."""
        task, compiled, project = self._declared_task, None, None
        if any(value is not None for value in (problem.candidates, problem.earlier, problem.prior)):
            compiled = self._compile_problem(problem)
        elif self._has_rules:  # all seeds have the same rules
            if self._rule_problem is None:
                self._rule_problem = self._compile_problem(problem)
            compiled = self._rule_problem
        if compiled is not None:
            project = make_projection(compiled)
            task = replace(
                compiled.task,
                space=task.space,
                description=task.description,
                earlier=compiled.history or None,
                rules=tuple(compiled.rule_texts),
                projected=project is not None,
            )
        if problem.baseline is None and problem.reference_point is None:
            return task, project
        if (baseline := problem.encode_baseline(task.space)) is not None:
            if not task.space.is_duplicate(task.space.snap(baseline), baseline):
                raise InputError(f"`baseline` has a value between a factor's levels: {problem.baseline!r}.")
            if compiled is not None and not compiled.rules.is_feasible(baseline[None])[0]:
                raise InputError(
                    f"`baseline` is infeasible: it violates one of the rules {list(task.rules)}."
                )
        return replace(
            task, baseline=baseline, reference_point=problem.read_reference_point(task.goals)
        ), project


def make_declared_env(
    declaration: Any, budget: int | None = None, batch_size: int | None = None
) -> FamilyEnv:
    """Return the environment of `declaration`: a dict of problem keys, a `Problem` or `make(seed)`."""
    is_single_instance = isinstance(declaration, Mapping | Problem)
    return FamilyEnv((lambda _: declaration) if is_single_instance else declaration, budget, batch_size)


def _is_same_declaration(bounds: Any, other: Any) -> bool:
    """Return whether two `bounds` are equal as written, which is much faster than comparing their spaces."""
    if bounds is other:
        return True
    try:
        return bool(bounds == other) and (not isinstance(bounds, Mapping) or list(bounds) == list(other))
    except ValueError:  # numpy arrays
        return False


def _has_constraint_on_factors(task: Task) -> bool:
    """Return whether a constraint mentions a factor, in which case it may be a rule."""
    return any(
        re.search(rf"(?<!\w){re.escape(name)}(?!\w)", constraint.outcome)
        for constraint in task.constraints
        for name in task.space.factors
    )


def _pad_rows(rows: list[Outcomes], shape: tuple[int, int]) -> tuple[Any, Any]:
    """Return `rows` zero-padded to `shape`, and the flags of the failed rows, which are zero too."""
    padded = np.zeros(shape)
    if rows:
        padded[: len(rows)] = rows
    failed = np.isnan(padded[:, 0])
    padded[failed] = 0
    return padded, failed.astype(np.int8)
