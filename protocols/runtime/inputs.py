"""Validation and hashing of the problems, policies and files that a design uses, before any work starts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from bbo_env.env import BlackBoxEnv
from bbo_env.errors import InputError
from bbo_env.goals import Goal
from bbo_env.io import compute_file_digest
from bbo_env.policies import make_policy
from bbo_env.policies.registry import parse_policy_spec
from bbo_env.policies.seals import locate_seal
from bbo_env.policies.specialist.experience import Experience
from bbo_env.problems import is_built_in, split_dimension
from bbo_env.protocols.design.plan import Arm, Design, Plan
from bbo_env.protocols.design.study import Study
from bbo_env.protocols.design.study_problems import check_single_goal
from bbo_env.protocols.runtime.jobs import ProblemFactory, ProblemHandle
from bbo_env.protocols.runtime.sources.digests import hash_sources
from bbo_env.protocols.runtime.sources.discovery import runs_user_code
from bbo_env.protocols.runtime.sources.loading import record_accesses
from bbo_env.protocols.store.records import ObjectiveDescription
from bbo_env.space import Space
from bbo_env.splits import instance_numbers
lazy from bbo_env.tables.benchmark.env import RowSubset

_MAX_EXPERIENCE_VALUES = 400_000  # rows times columns, which bounds the size of a seal


def validate_and_hash_inputs(
    design: Design, problem_factory: ProblemFactory, requested_arms: Sequence[Arm] | None = None
) -> Design:
    """Build every problem and policy once, and return `design` with the SHA-256 of the files they use.

    Args:
        requested_arms: The arms that may run, by default all. The others need no extra to be installed.
    """
    plan, study = design.plan, design.study
    test_problems = [problem_factory.make_problem(spec, plan.split) for spec in plan.problems]
    arms = list(plan.arms)
    practice_problems = []
    if study and design.parent is None:
        practice_problems = [
            problem_factory.make_problem(spec, "practice") for spec in study.practice.problems
        ]
        arms.append(Arm(name="gate", role="classical", problems=(), policy=study.gate.reference))
    problems = test_problems + practice_problems
    envs = {}
    for problem in problems:
        with record_accesses(split_dimension(problem.name)[0]):
            envs[problem.name] = problem.make_env()
        if study:
            check_single_goal(problem.name, envs[problem.name].task)
    requested_names = {arm.name for arm in requested_arms or arms}
    for arm in arms:
        if not arm.policy:
            continue
        target = parse_policy_spec(arm.policy).target
        if study or arm.name in requested_names or runs_user_code(target):
            with record_accesses(target):
                policy = make_policy(arm.policy, "files:unused" if arm.model else None)
            if target.startswith(("champion:", "harness:")):
                for spec in envs if study else arm.problems:
                    policy.reset(envs[spec].task, 0)  # raises if the factors differ from the sealed ones
    if len(practice_problems) > 1:
        _check_optima_known(practice_problems)
    if study and study.is_specialist:
        _check_specialist_family(study, problems[-1], envs.values())
    specs, sources = list_source_specs(envs, arms), {}
    if problem_factory.format_version >= 3:
        for practice_problem, test_problem in product(practice_problems, test_problems):
            _check_rows_disjoint(practice_problem, test_problem)
        sources = hash_sources(specs)
        specs = [spec for spec in specs if not spec.startswith("exec:")]  # its last file may be an output
    inputs = {spec: compute_file_digest(path) for spec in specs for path in list_named_files(spec)}
    inputs |= {spec: env.fingerprint for spec, env in envs.items() if hasattr(env, "fingerprint")}
    return design.model_copy(update={"inputs": inputs, "sources": sources})


def list_source_specs(problems: Iterable[str], arms: Iterable[Arm]) -> list[str]:
    """Return the specs of `problems` and `arms` without dimensions and options: the keys of file hashes."""
    names = [split_dimension(spec)[0] for spec in problems]
    return list(dict.fromkeys(names + [parse_policy_spec(arm.policy).target for arm in arms if arm.policy]))


def describe_objectives(plan: Plan, problem_factory: ProblemFactory) -> dict[str, ObjectiveDescription]:
    """Return the description of each problem, by spec. A plain built-in one on `plan.budget` needs none."""
    descriptions = {}
    for spec in plan.problems:
        env = problem_factory.make_problem(spec, plan.split).make_env()
        task = env.task
        is_plain = not (task.space.is_named or task.constraints) and task.goals == (Goal(),)
        if is_plain and plan.budget and is_built_in(spec):
            continue
        descriptions[spec] = ObjectiveDescription(
            name=_format_goal_name(task.goals[0]),
            limits=tuple(map(str, task.constraints)),
            rows=getattr(env, "rows", ""),
            units=getattr(env, "units", {}),
            budget=task.budget,
            factors=tuple(task.space.factors.items()) if task.space.is_named else (),
            factor_names=tuple(_iter_axis_names(task.space)) if task.space.is_named else (),
            constraint_names=tuple(
                str(constraint) if constraint.baseline_multiplier else constraint.format_exact()
                for constraint in task.constraints
            ),
            goal_names=tuple(_format_goal_name(goal) or goal.outcome for goal in task.goals),
            maximized_goals=tuple(goal.outcome for goal in task.goals if goal.direction == "max"),
        )
    return descriptions


def _iter_axis_names(space: Space) -> Iterator[str]:
    for name, factor in space.factors.items():
        if factor.is_categorical:
            yield from (f"{name}={level}" for level in factor.values or ())
        else:
            yield f"log10({name})" if factor.log else name


def list_named_files(spec: str) -> Iterator[Path]:
    """Yield the one file that `spec` names, if any. `Design.inputs` stores its SHA-256."""
    kind, colon, argument = spec.partition(":")
    if not colon or kind == "table" or is_built_in(spec):
        return
    if kind in ("program", "text"):
        yield Path(argument)
    elif kind in ("harness", "champion"):
        yield locate_seal(argument)
    elif kind == "exec":
        yield from [Path(word) for word in argument.split() if Path(word).is_file()][
            -1:
        ]  # the script, if any
    elif ".py:" in spec:
        yield Path(spec.rpartition(":")[0])
    elif (module_path := Path(*kind.split(".")).with_suffix(".py")).is_file():
        yield module_path


def _format_goal_name(goal: Goal) -> str:
    if isinstance(goal.direction, str):
        return "" if goal == Goal() else goal.outcome
    return f"the distance of {goal.outcome} from {goal.direction:g}"


def _check_optima_known(practice_problems: Iterable[ProblemHandle]) -> None:
    for problem in practice_problems:
        if not problem.make_env().draw(0).has_optimum:
            raise InputError(
                "practice.problems: a mix needs known optima, to put regrets on one scale, and "
                f"{problem.name} has none."
            )


def _check_rows_disjoint(practice_problem: ProblemHandle, test_problem: ProblemHandle) -> None:
    """Raise `InputError` if test rows leak into practice.

    Two specs of one sheet split it differently if their factors, pinned values or `time` differ.
    """
    if practice_problem.name == test_problem.name:
        return
    practice_rows = getattr(practice_problem.make_env(), "subset", None)
    test_rows = getattr(test_problem.make_env(), "subset", None)
    if not (practice_rows and test_rows):  # checked first, so that `RowSubset` is imported for tables only
        return
    if not (isinstance(practice_rows, RowSubset) and isinstance(test_rows, RowSubset)):
        return
    visible_row_numbers = np.union1d(practice_rows.candidate_row_numbers, practice_rows.related_row_numbers)
    leaked_row_numbers = np.intersect1d(visible_row_numbers, test_rows.candidate_row_numbers)
    if practice_rows.sheet_id == test_rows.sheet_id and len(leaked_row_numbers):
        raise InputError(
            f"Practice on {practice_problem.name} would see {len(leaked_row_numbers)} test rows of "
            f"{test_problem.name}, such as row {leaked_row_numbers[0]}: both read the same table, and split "
            "it differently. Use one spec for both, with `tasks` to test on other tasks, or give each its "
            "own table."
        )


def _check_specialist_family(study: Study, family: ProblemHandle, envs: Iterable[BlackBoxEnv]) -> None:
    """Raise `InputError` unless experience on `family` can be collected, sealed and applied to `envs`."""
    family_env = family.make_env()
    instances = instance_numbers("practice", study.seed, study.practice.instances)
    if family_env.resampled and len({family_env.task_of(instance) for instance in instances}) < 2:
        raise InputError(
            f"{family.name} has fewer than 2 tasks to practise on. A specialist needs a table of related "
            'tasks, with tasks = "COLUMN" in its spec.'
        )
    max_row_count = _MAX_EXPERIENCE_VALUES // (family_env.task.dim + 1 + len(family_env.task.constraints))
    if study.experience_evaluation_count > max_row_count:
        raise InputError(
            f"practice.instances: a seal holds {max_row_count:,} rows of this family, and round 0 would "
            f"collect up to {study.experience_evaluation_count:,}."
        )
    for instance in instances:  # raises, before any evaluation, if the instances differ in their bounds
        family_env.draw(instance)
    empty_experience = Experience.from_histories(family_env.task, ())
    for env in envs:  # raises if the factors or constraints do not match
        empty_experience.to_history(env.task)
