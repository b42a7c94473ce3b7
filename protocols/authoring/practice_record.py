"""The prompt sections that describe the practice problems and the completed rounds."""

import textwrap
from collections.abc import Sequence
from statistics import fmean
from string import ascii_uppercase

from bbo_env.policies.episode import Trajectory
from bbo_env.policies.llm.step_prompt import build_task_notes
from bbo_env.policies.llm.templates import format_number, format_vector
from bbo_env.protocols.folder import get_incumbent
from bbo_env.protocols.runtime.jobs import ProblemHandle
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.store.records import PracticeRound, ProgramPerformance
from bbo_env.task import Task

_MAX_SAMPLE_STEPS = 40
_VERDICT_DESCRIPTIONS = {
    "accepted": "accepted, so it became the incumbent",
    "rejected": "rejected",
    "invalid": "invalid",
    "unchanged": "not run, as it was the incumbent unchanged",
    "no program": "the reply held no program",
}


def describe_problems(run: Run, problems: Sequence[ProblemHandle]) -> str:
    """Describe the bounds and scoring of `problems`.

    Families are labelled with letters, so that the model cannot infer their structure from their names.
    """
    tasks = [problem.make_env().task for problem in problems]
    budgets = sorted({task.budget for task in tasks})
    family_lines = []
    for index, task in enumerate(tasks):
        bounds = (
            f"{_format_family_label(index)}: {task.dim} inputs, "
            f"from {format_vector(task.lower)} to {format_vector(task.upper)}."
        )
        if len(budgets) > 1:
            bounds += f" The budget is {task.budget}."
        family_lines.append(" ".join([bounds, *build_task_notes(run.design.templates, task)]))
    has_known_optimum = problems[0].make_env().draw(0).optimum is not None
    if len(problems) > 1:
        score_template = "score_mix"
    else:
        score_template = "score_regret" if has_known_optimum else "score_best"
    return run.render_template(
        "setting",
        score=run.render_template(score_template),
        families="\n".join([*family_lines, *build_program_notes(run, tasks)]),
        budget=" or ".join(map(str, budgets)),
        instances=run.study.practice.instances,
    )


def build_program_notes(run: Run, tasks: Sequence[Task]) -> list[str]:
    """Render notes on how a program uses batches, rules, a baseline and noise, if any of `tasks` has them."""
    has_batches = any(task.batch_size > 1 for task in tasks)
    applies_by_template = {
        "note_program_batch": has_batches,
        "note_program_suggest": has_batches and run.study.is_specialist,
        "note_program_rules": any(task.rules for task in tasks),
        "note_program_baseline": any(task.baseline is not None for task in tasks),
        "note_program_noise": any(task.noisy for task in tasks),
    }
    return [run.render_template(name) for name, applies in applies_by_template.items() if applies]


def describe_rounds(run: Run, rounds: list[PracticeRound]) -> str:
    """Describe each round, the incumbent's source code and sample trajectories of the last challenger."""
    incumbent_round, incumbent_code = get_incumbent(rounds, run.study)
    sections = (
        _format_round(
            practice_round,
            include_source=practice_round.number != incumbent_round,
            include_violations=run.study.is_specialist,
        )
        for practice_round in rounds
    )
    return run.render_template(
        "record",
        rounds="\n\n".join(sections) or "(empty)",
        incumbent_round=incumbent_round,
        incumbent=incumbent_code.strip(),
        samples=_format_samples(rounds),
    ).strip()


def _format_family_label(index: int) -> str:
    return f"Family {ascii_uppercase[index] if index < len(ascii_uppercase) else index + 1}"


def _format_round(practice_round: PracticeRound, *, include_source: bool, include_violations: bool) -> str:
    challenger, incumbent = practice_round.challenger, practice_round.incumbent
    lines = [f"## Round {practice_round.number}: {_VERDICT_DESCRIPTIONS[practice_round.verdict]}"]
    if practice_round.idea:
        lines.append(textwrap.indent(practice_round.idea, "> "))
    if practice_round.error:
        lines.append(f"Error: {practice_round.error}")
    if challenger and incumbent:
        lines += _format_scores(challenger, incumbent)
        if include_violations and challenger.broken:
            lines.append(
                f"Evaluations that broke a limit: {fmean(challenger.broken):.0%} "
                f"against {fmean(incumbent.broken):.0%}."
            )
    if practice_round.source and include_source and practice_round.verdict != "unchanged":
        lines.append(f"```python\n{practice_round.source.strip()}\n```")
    return "\n".join(lines)


def _format_scores(challenger: ProgramPerformance, incumbent: ProgramPerformance) -> list[str]:
    lines = [
        f"Score {format_number(challenger.score)}, against the incumbent's {format_number(incumbent.score)}."
    ]
    for index, (name, losses) in enumerate(challenger.losses.items()):
        incumbent_losses = incumbent.losses[name]
        win_count = sum(loss < other for loss, other in zip(losses, incumbent_losses, strict=True))
        lines.append(
            f"{_format_family_label(index)}: "
            f"mean {format_number(fmean(losses))} against {format_number(fmean(incumbent_losses))}, "
            f"worst {format_number(max(losses))} against {format_number(max(incumbent_losses))}, "
            f"better on {win_count} of {len(losses)}."
        )
    return lines


def _format_samples(rounds: list[PracticeRound]) -> str:
    """Format one trajectory for each family, from the last challenger that was scored."""
    for practice_round in reversed(rounds):
        if practice_round.challenger:
            return "\n\n".join(
                f"# Round {practice_round.number}'s challenger on one objective of "
                f"{_format_family_label(index)}\n{_format_trajectory(trajectory)}"
                for index, trajectory in enumerate(practice_round.challenger.samples.values())
            )
    return ""


def _format_trajectory(trajectory: Trajectory) -> str:
    lines = []
    for step, (x, y) in enumerate(zip(trajectory.xs[:_MAX_SAMPLE_STEPS], trajectory.ys, strict=False)):
        line = f"{format_vector(x)} -> {'failed' if y is None else format_number(y)}"
        if trajectory.slacks and y is not None:
            line += f", slack {format_vector(trajectory.slacks[step])}"
        lines.append(line)
    return "\n".join(lines)
