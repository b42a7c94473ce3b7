"""The problems of a study: expansion of suites, their own budgets, and the check for a single goal."""

from collections.abc import Callable
from typing import Any

from bbo_env.errors import InputError
from bbo_env.problems import expand_problem_specs
from bbo_env.protocols.design.study import Study
from bbo_env.task import DEFAULT_BUDGET, Task

# Builds the task of a problem spec, with a study's `dim`, `budget` and `batch_size`.
type TaskLoader = Callable[[str, Study], Task]


def resolve_problems(study: Study, load_task: TaskLoader) -> Study:
    """Return `study` with its suites and ranges expanded, and with the budget that its problems share.

    `budget` stays None only if the problems' own budgets differ. A specialist takes the budget and the batch
    size of its practice problem. Relative paths are resolved against the working directory.
    """
    practice_problems = expand_problem_specs(study.practice.problems)
    test_problems = expand_problem_specs(study.evaluate.problems)
    changes: dict[str, Any] = {
        "practice": study.practice.model_dump() | {"problems": practice_problems},
        "evaluate": study.evaluate.model_dump()
        | {"problems": test_problems, "model_problems": expand_problem_specs(study.evaluate.model_problems)},
    }
    if study.is_specialist:
        budget, batch_size = _get_episode_size(practice_problems[0], study, load_task)
        changes |= {"budget": budget, "batch_size": batch_size if batch_size > 1 else study.batch_size}
    elif study.budget is None:
        specs = [*practice_problems, *test_problems]
        budgets = {_get_episode_size(spec, study, load_task)[0] for spec in specs}
        changes["budget"] = budgets.pop() if len(budgets) == 1 else None
    return study.copy_with(**changes)


def check_single_goal(spec: str, task: Task) -> None:
    """Raise `InputError` if `task`, which the problem `spec` declares, has several goals."""
    if len(task.goals) > 1:
        names = ", ".join(goal.outcome for goal in task.goals)
        raise InputError(
            f"A study needs one goal, and {spec} has {len(task.goals)}: {names}. Keep one, and make the "
            "others constraints. `bbo bench` accepts several."
        )


def _get_episode_size(spec: str, study: Study, load_task: TaskLoader) -> tuple[int, int]:
    """Return the budget and the batch size of `spec`, each overridden by the value in `study`, if any."""
    if spec.startswith("table:"):  # a table has neither of its own, so it need not be read
        return study.budget or DEFAULT_BUDGET, study.batch_size or 1
    task = load_task(spec, study)
    return int(task.budget), int(task.batch_size)
