"""The prompt section that describes a specialist's problem family and experience."""

from dataclasses import replace

import numpy as np

from bbo_env.history import History
from bbo_env.policies.llm.step_prompt import build_task_notes
from bbo_env.policies.llm.task_description import format_legend
from bbo_env.policies.llm.templates import format_number, format_vector
from bbo_env.policies.specialist.experience import Experience
from bbo_env.protocols.authoring.practice_record import build_program_notes
from bbo_env.protocols.runtime.jobs import ProblemHandle
from bbo_env.protocols.runtime.run import Run

_MAX_LISTED_TASKS = 50


def describe_family(run: Run, problem: ProblemHandle, experience: Experience) -> str:
    """Describe the factors and constraints of `problem`, and the best point of each task in `experience`."""
    env = problem.make_env()
    task = env.task
    # Slacks are the same for any result of the baseline, so 0 stands in for it.
    constraints = tuple(constraint.resolve_baseline(0.0) for constraint in task.constraints)
    history = experience.to_history(replace(task, constraints=constraints))
    task_numbers = range(1, min(len(experience.tasks), _MAX_LISTED_TASKS) + 1)
    notes = [*build_task_notes(run.design.templates, task), *build_program_notes(run, [task])]
    return run.render_template(
        "specialist_setting",
        description=task.description.strip() or "There is no description.",
        names=format_legend(task),
        lower=format_vector(task.lower),
        upper=format_vector(task.upper),
        notes="".join(f"\n{note}" for note in notes),
        budget=task.budget,
        instances=run.study.practice.instances,
        score=run.render_template("score_best" if env.draw(0).optimum is None else "score_regret"),
        evaluations=len(history),
        broken=f"{np.mean(~history.failed & ~history.feasible):.0%}",
        bests="\n".join(
            f"{number}: {_format_best_row(history[history.task == number])}" for number in task_numbers
        ),
    )


def _format_best_row(history: History) -> str:
    if (index := history.best) is None:
        return "nothing feasible"
    text = f"{format_vector(history.x[index])} -> {format_number(history.y[index])}"
    if history.optimization_config.constraints:
        text += f", slack {format_vector(history.slack[index])}"
    return text
