"""Descriptions of factors, goals and constraints, for prompts that may include their names."""

from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.policies.llm.templates import format_number
from bbo_env.space import Factor, Space
from bbo_env.task import Task

_MAX_LISTED_NUMBERS = 30


def describe_factors(space: Space) -> list[str]:
    """Return one line per factor, with its name and domain."""
    return [f"{name!r}: {_describe_domain(factor)}" for name, factor in space.factors.items()]


def describe_goals_and_constraints(config: OptimizationConfig) -> list[str]:
    """Return one line per goal, followed by one line per constraint."""
    goal_lines = [_describe_goal(goal) for goal in config.goals]
    return goal_lines + [f"A result counts only if {constraint}." for constraint in config.constraints]


def format_legend(task: Task) -> str:
    """Map a prompt's anonymous inputs and outcomes (`Input 1`, `y`, `c1`) to their names in `task`."""
    lines = []
    for name, factor in task.space.factors.items():
        first, last = task.space.axes[name].start + 1, task.space.axes[name].stop
        subject = f"Input {first} is" if first == last else f"Inputs {first} to {last} are, in this order,"
        log_prefix = "the log10 of " if factor.log else ""
        lines.append(f"{subject} {log_prefix}{name!r}, which is {_describe_domain(factor)}.")
    goal = task.goals[0]
    if goal.direction == "min":
        lines.append(f"y is {goal.outcome!r}.")
    elif goal.direction == "max":
        lines.append(f"y is minus {goal.outcome!r}.")
    else:
        lines.append(f"y is the distance of {goal.outcome!r} from {goal.direction}.")
    lines += [f"c{i} is {constraint.outcome!r}." for i, constraint in enumerate(task.constraints, 1)]
    return "\n".join(lines)


def _describe_domain(factor: Factor) -> str:
    levels = factor.values or ()
    low, high = factor.bounds
    if factor.is_pinned:
        return f"held at {levels[0] if levels else low!r} for now"
    if factor.is_categorical or 0 < len(levels) <= _MAX_LISTED_NUMBERS:
        return f"one of {list(levels)}"
    step_suffix = f", in steps of {format_number(factor.step)}" if factor.step else ""
    scale_suffix = ", on a log scale" if factor.log else ""
    return f"a number from {format_number(low)} to {format_number(high)}{step_suffix}{scale_suffix}"


def _describe_goal(goal: Goal) -> str:
    if isinstance(goal.direction, str):
        return f"{'Maximise' if goal.direction == 'max' else 'Minimise'} {goal.outcome!r}."
    return f"Bring {goal.outcome!r} as close as possible to {format_number(goal.direction)}."
