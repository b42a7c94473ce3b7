"""A run's heading, the status of its development stages, and its notices."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from operator import lt

from bbo_env.protocols.report import definitions
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import format_count, format_list, format_range, truncate_middle
from bbo_env.protocols.report.parts.notice import Notice
from bbo_env.protocols.statistics import compute_min_pair_count

_BADGE_EXPLANATIONS = {
    "UNSEALED": "These arms use a text that no seal covers under their settings",
    "ABLATION": "These arms use a text made after sealing, which is not a harness",
}


def format_heading(analysis: RunAnalysis) -> str:
    """Format the kind of run, with its numbers of arms, problems and instances, and its budget."""
    plan, study = analysis.plan, analysis.manifest.design.study
    if study is None:
        kind = "Benchmark (exploratory)"
    else:
        model = study.model.spec if study.model else "no model"
        kind = f"Specialist, practised with {model}" if study.is_specialist else f"Study of {model}"
    counts = [
        format_count(len(plan.arms), "arm"),
        format_count(len(plan.problems), "problem"),
        definitions.format_instance_counts(analysis, "instance"),
    ]
    return f"{kind}: {', '.join(counts)}, budget {format_range(analysis.runs.budgets.values())}"


def describe_development(analysis: RunAnalysis) -> list[str]:
    """Return one line each for practice, the gate and the seal, omitting stages that have not run."""
    design = analysis.manifest.design
    lines = []
    if experience := analysis.experience:
        evaluations = format_count(experience.evaluation_count, "evaluation")
        lines.append(f"Experience: {evaluations} on {format_count(len(experience.tasks), 'practice task')}.")
    if design.study and design.study.practice.rounds and (analysis.rounds or not design.parent):
        counts = {"accepted": 0} | analysis.round_verdict_counts
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        lines.append(
            f"Practice: {len(analysis.rounds)} of {design.study.practice.rounds} rounds; {verdicts}."
        )
    if gate := analysis.gate:
        lines.append(f"Gate {'passed' if gate.passed else 'FAILED'}: {truncate_middle(gate.rule, 800)}")
    if analysis.seal:
        lines.append(f"Seal: {analysis.seal.sha256}")
    if design.parent:
        lines.append(f"Derived from seal {design.parent}, whose run holds the practice record.")
    return [*lines, definitions.define_stages(analysis)] if lines else []


def list_notices(analysis: RunAnalysis) -> list[Notice]:
    """Return the notices that apply to the run, in display order."""
    return [
        *_iter_state_notices(analysis),
        *_iter_failure_notices(analysis),
        *_iter_inference_notices(analysis),
        *_iter_design_notices(analysis),
    ]


def _iter_state_notices(analysis: RunAnalysis) -> Iterator[Notice]:
    """Yield the notices on the run's integrity, seal and progress."""
    if analysis.modified_files:
        file_names = format_list(analysis.modified_files)
        text = f"This folder fails verification: {file_names} changed. Run bbo verify."
        yield Notice("ALTERED", text, is_severe=True)
    if analysis.state == "candidate":
        text = "This program failed the gate. It cannot be sealed or evaluated."
        yield Notice("CANDIDATE", text, is_severe=True)
    if analysis.rounds and "accepted" not in analysis.round_verdict_counts:
        is_specialist = analysis.is_specialist
        champion = definitions.INITIAL_SPECIALIST_DESCRIPTION if is_specialist else "the random search"
        yield Notice(
            "EXPERIENCE ONLY" if is_specialist else "NOTHING LEARNED",
            f"No challenger was accepted: the champion is still {champion}, which practice starts from.",
            is_severe=not is_specialist,
        )
    for tag, explanation in _BADGE_EXPLANATIONS.items():
        if arms := [arm for arm, badge in analysis.badges.items() if badge == tag]:
            yield Notice(tag, f"{explanation}: {format_list(arms)}.", is_severe=True)
    if analysis.state == "unfinished":
        text = "Every figure is provisional. Run the same command again to go on."
        yield Notice("UNFINISHED", text, is_severe=True)


def _iter_failure_notices(analysis: RunAnalysis) -> Iterator[Notice]:
    """Yield the notices on episodes that ended in an error or have no result."""
    if error_count := sum(result.errors for problem in analysis.problems for result in problem.arms):
        episodes = format_count(error_count, "episode")
        text = f"{episodes} ended in an error; each keeps its best so far, if it has one."
        yield Notice("FAILURES", text, is_severe=True)
    cause_counts: Counter[str] = sum(
        (cell.no_result_causes for cells in analysis.cells.values() for cell in cells.values()), Counter()
    )
    if cause_counts:
        causes = [f"{format_count(count, 'episode')} {cause}" for cause, count in cause_counts.items()]
        yield Notice(
            "NO RESULT",
            f"{format_list(causes)}. An arm with such an episode has no mean, and ranks behind those with "
            "fewer. A family that declares `worst` gives these episodes that value.",
            is_severe=True,
        )


def _iter_inference_notices(analysis: RunAnalysis) -> Iterator[Notice]:
    """Yield the notices on the sample size, and on the origin and independence of the samples."""
    plan = analysis.plan
    tests = [
        comparison
        for comparison in [*analysis.comparisons, *analysis.runner_up_comparisons.values()]
        if comparison.pairs and comparison.pairs_needed
    ]
    min_pair_counts = [test.pairs_needed or 0 for test in tests]
    instance_counts = [test.pairs if analysis.state == "finished" else plan.instances for test in tests]
    is_too_small = list(map(lt, instance_counts, min_pair_counts, strict=True))
    pair_count = len(analysis.ranking.comparisons) if analysis.ranking else 0
    can_test_across_problems = pair_count and len(analysis.problems) >= compute_min_pair_count(pair_count)
    if any(is_too_small) and not can_test_across_problems:
        scope = "no test" if all(is_too_small) else "not every test"
        scope += " on a single problem" if analysis.ranking else ""
        instances = format_count(max(compress(instance_counts, is_too_small)), "instance")
        yield Notice(
            "TOO FEW INSTANCES",
            f"With {instances} {scope} can succeed, however large the difference. That takes at least "
            f"{max(min_pair_counts)} instances, and more unless one arm wins them all.",
        )
    if analysis.manifest.replay is not None:
        yield Notice(
            "RECORDED",
            "The model's replies are recorded ones, replayed. No model was called; the rest was computed "
            "afresh.",
        )
    if plan.shared_context:
        yield Notice(
            "SHARED CONTEXT",
            "The model's replies were not independent: model arms get no p-values, and their intervals only "
            "describe the spread.",
        )
    if any(problem.measure.resampled for problem in analysis.problems):
        yield Notice(
            "RESAMPLES",
            "A table's instances are resamples of one data set, not independent trials: no intervals or "
            + (
                "tests on one table. The ranking's only describe the spread."
                if analysis.ranking
                else "tests."
            ),
        )
    if scalarized_arms := {
        result.arm: None for problem in analysis.problems for result in problem.arms if result.scalarized
    }:
        yield Notice(
            "SCALARISED",
            "Where there are several goals, these arms saw one fixed scalarisation instead: "
            f"{format_list(list(scalarized_arms), len(scalarized_arms))}.",
        )


def _iter_design_notices(analysis: RunAnalysis) -> Iterator[Notice]:
    """Yield the notices on legacy scoring, an untested sealed text, and rows shared between stages."""
    if any(
        problem.deployed is not None and not cell.includes_baseline
        for problem in analysis.started_problems
        for cell in analysis.cells[problem.problem].values()
        if cell.instances
    ):
        yield Notice(
            "EARLIER SCORING",
            "This run counts the deployed row only until a proposal is feasible, so an arm can rank high by "
            "breaking every limit, and a curve can rise. New runs count it for every arm alike.",
        )
    has_harness_arm = any(arm.role == "harness" for arm in analysis.plan.arms)
    if analysis.seal and analysis.seal.text and analysis.started_problems and not has_harness_arm:
        yield Notice(
            "TEXT NOT TESTED", "No arm uses the sealed text, as evaluate.texts does not list harness."
        )
    study = analysis.manifest.design.study
    partitions = {name: objective.rows for name, objective in analysis.manifest.objectives.items()}
    practice_problems = study.practice.problems if study and analysis.rounds else ()
    if any(partitions.get(name, "") not in ("", "test") for name in practice_problems):
        yield Notice(
            "ROWS NOT HELD OUT",
            "Practice and the evaluation drew from the same rows of a plugin's table. New runs split it.",
        )
    if any(name.startswith("table:") or partitions.get(name) == "test" for name in practice_problems):
        yield Notice(
            "SHARED ROWS",
            "Practice and gate share the table's development rows, so the gate is no held-out check. "
            "The test rows are disjoint from them.",
        )
