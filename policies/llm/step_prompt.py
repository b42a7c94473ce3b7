"""The prompt for one optimisation step: the task and its history."""

from dataclasses import replace

import numpy as np

from bbo_env.goals import Constraint
from bbo_env.history import History
from bbo_env.policies.llm.task_description import format_legend
from bbo_env.policies.llm.templates import (
    Templates,
    format_number,
    format_vector,
    render_template,
)
from bbo_env.task import Observation, Task
lazy from bbo_env.policies.llm.rule_description import format_anonymous_rule


def build_step_prompt(templates: Templates, task: Task, observation: Observation) -> str:
    """Render the `step` template. Factor and outcome names are included only if `task.description` is set."""
    history = task.history(observation)
    evaluation_count = int(observation["count"])
    notes = build_task_notes(templates, task)
    if task.baseline is not None:
        notes.append(render_template(templates, "note_baseline", point=format_vector(task.baseline)))
    if task.batch_size > 1:
        point_count = count_open_batch_slots(task, evaluation_count)
        notes.append(render_template(templates, "note_batch_request", count=point_count))
    if task.description:
        notes.append(
            render_template(
                templates,
                "note_description",
                description=task.description.strip(),
                names=format_legend(task),
            )
        )
    history_lines = _format_history(task, history, warm_start_count=len(history) - evaluation_count)
    return render_template(
        templates,
        "step",
        dim=task.dim,
        lower=format_vector(task.lower),
        upper=format_vector(task.upper),
        notes="".join(f"\n{note}" for note in notes),
        history="\n".join(history_lines) or "(none yet)",
        budget=task.budget,
        remaining=task.budget - evaluation_count,
    )


def count_open_batch_slots(task: Task, evaluation_count: int) -> int:
    """Return the number of points that complete the current batch within the budget, and at least 1."""
    pending_count = len(task.pending_points)
    remaining_budget = task.budget - evaluation_count - pending_count
    return max(1, min(task.batch_size - pending_count % task.batch_size, remaining_budget))


def build_task_notes(templates: Templates, task: Task) -> list[str]:
    """Render notes on discrete factors, constraints, rules, projection, noise, batches and pending points."""
    notes = []
    for name, factor in task.space.factors.items():
        first, last = task.space.axes[name].start + 1, task.space.axes[name].stop
        if factor.is_categorical:
            notes.append(render_template(templates, "note_choice", first=first, last=last))
        elif factor.kind == "listed":
            levels = format_vector(factor.to_box(factor.values))
            notes.append(render_template(templates, "note_levels", axis=first, levels=levels))
        elif factor.step is not None:
            template = "note_log_steps" if factor.log else "note_steps"
            notes.append(render_template(templates, template, axis=first, step=format_number(factor.step)))
    if task.constraints:
        inequalities = (_format_constraint(f"c{i}", item) for i, item in enumerate(task.constraints, 1))
        notes.append(render_template(templates, "note_constraints", limits=" and ".join(inequalities)))
    if task.rules:
        rules = "; ".join(format_anonymous_rule(rule, task.space) for rule in task.rules)
        notes.append(render_template(templates, "note_rules", rules=rules))
    if task.projected and (task.has_candidate_list or not task.rules):
        notes.append(render_template(templates, "note_projected"))
    if task.noisy:
        notes.append(render_template(templates, "note_noise"))
    if task.batch_size > 1:
        notes.append(render_template(templates, "note_batch", size=task.batch_size))
    if task.pending is not None and len(task.pending):
        pending_points = ", ".join(map(format_vector, task.pending))
        notes.append(render_template(templates, "note_pending", points=pending_points))
    return notes


def _format_constraint(label: str, constraint: Constraint) -> str:
    if constraint.baseline_multiplier:  # only in a description of a whole family
        return str(replace(constraint, outcome=label))
    return f"{label} {constraint.relation} {format_number(constraint.threshold)}"


def _format_history(task: Task, history: History, warm_start_count: int) -> list[str]:
    """Format one line per row. The first `warm_start_count` rows are labelled "earlier", not numbered."""
    lines = []
    for row, (x, y, is_feasible) in enumerate(zip(history.x, history.y, history.feasible, strict=True)):
        label = "earlier" if row < warm_start_count else row - warm_start_count + 1
        line = f"{label}: x = {format_vector(x)}"
        if np.isnan(y):
            lines.append(f"{line}, failed")
            continue
        line += f", y = {format_number(y)}"
        for i, constraint in enumerate(task.constraints):
            line += f", c{i + 1} = {format_number(constraint.recover_value(history.slack[row, i]))}"
        if task.constraints:
            line += ", feasible" if is_feasible else ", infeasible"
        lines.append(line)
    return lines
