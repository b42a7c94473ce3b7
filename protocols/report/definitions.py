"""Descriptions of a run's objectives and arms, and definitions of the terms that its report uses."""

from collections.abc import Collection

from bbo_env.problems import has_free_dimension, is_built_in
from bbo_env.protocols.design.plan import Arm, Role
from bbo_env.protocols.report.analysis.results import ProblemResult
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import (
    format_list,
    format_percent,
    format_precise,
    format_range,
)
from bbo_env.protocols.store.records import ObjectiveDescription

ROLE_DESCRIPTIONS: dict[Role, str] = {
    "base": "the model alone",
    "harness": "the model with the sealed text",
    "unsealed": "the model with an unsealed text",
    "ablation": "the model with an altered text",
    "champion": "the optimiser that practice ended with",
}
INITIAL_SPECIALIST_DESCRIPTION = "default with the experience of practice"
_POLICY_DESCRIPTIONS = {
    "default": "this package's own optimiser",
    "random": "random search",
    "centre": "the centre, then random points",
    "coordinate": "a search along one axis at a time",
    "cma": "the evolution strategy CMA-ES",
    "gp": "Bayesian optimisation with a Gaussian process",
    "gp-strong": "Bayesian optimisation that also searches near its best point",
    "optuna-gp": "Optuna's Gaussian process",
    "optuna-tpe": "Optuna's Parzen estimator",
    "cobyla": "a local search on linear models",
    "bobyqa": "a local search on quadratic models",
    "ngopt": "Nevergrad's choice of optimiser",
    "ax": "Ax's default Bayesian optimisation",
    "turbo": "Bayesian optimisation in a trust region",
}
_MAX_DESCRIBED_PROBLEMS = 3


def define_stages(analysis: RunAnalysis) -> str:
    """Return the definitions of practice, the gate and the seal."""
    practice = "improves an optimiser round by round"
    if analysis.is_specialist:
        practice = "gives the optimiser default experience of one family of problems"
    return (
        f"Practice {practice}, and ends with the champion. The gate checks the champion on fresh instances. "
        "The seal is a hash that fixes everything before the test."
    )


def define_terms(analysis: RunAnalysis) -> str:
    """Return the definitions of regret, arm, instance and resample, omitting those the report lacks."""
    metrics = {problem.measure for problem in analysis.started_problems}
    sentences = []
    if any(metric.name == "regret" for metric in metrics):
        sentences.append("Regret is the gap between the best value found and the optimum.")
    if any(cell.has_several_goals for cells in analysis.cells.values() for cell in cells.values()):
        sentences.append("With several goals, it is the missing share of the best hypervolume.")
    if metrics:
        sentences.append("An arm is one of the methods compared.")
    if any(not metric.resampled for metric in metrics):
        sentences.append("An instance is one random variant of a problem.")
    if any(metric.resampled for metric in metrics):
        sentences.append("A resample is one random draw from a table's rows.")
    return " ".join(sentences)


def describe_arms(analysis: RunAnalysis) -> dict[str, str]:
    """Map each arm's label to its description. User-defined policies are omitted."""
    return {
        analysis.format_arm(arm.name): description
        for arm in analysis.plan.arms
        if (description := _describe_arm(analysis, arm))
    }


def _describe_arm(analysis: RunAnalysis, arm: Arm) -> str | None:
    if analysis.is_specialist and arm.role == "champion":
        if arm.name == "champion" and "accepted" in analysis.round_verdict_counts:
            return f"a model's program on top of {INITIAL_SPECIALIST_DESCRIPTION}"
        return INITIAL_SPECIALIST_DESCRIPTION
    if arm.role not in ROLE_DESCRIPTIONS:
        return _POLICY_DESCRIPTIONS.get(arm.policy or arm.name)
    return ROLE_DESCRIPTIONS[arm.role] + (f" ({arm.model.spec})" if arm.model else "")


def get_objective(analysis: RunAnalysis, problem: ProblemResult) -> ObjectiveDescription:
    """Return the stored objective of `problem`, or an empty one: manifests of format 1 store none."""
    return analysis.manifest.objectives.get(problem.problem, ObjectiveDescription())


def describe_experiment(analysis: RunAnalysis) -> str:
    """Describe the problems that were optimised, the budget and the number of instances."""
    plan, problems = analysis.plan, analysis.started_problems
    user_problems = [problem for problem in problems if not is_built_in(problem.problem)]
    sentences = [describe_goal(analysis, problem) for problem in user_problems[:_MAX_DESCRIBED_PROBLEMS]]
    if len(user_problems) > _MAX_DESCRIBED_PROBLEMS:
        sentences.append("The other goals stand beside their results.")
    built_in_names = [problem.problem for problem in problems if is_built_in(problem.problem)]
    if function_names := list(filter(has_free_dimension, built_in_names)):
        noun = "test function" if len(function_names) == 1 else "test functions"
        dims = {cell.dim for name in function_names for cell in analysis.cells[name].values() if cell.dim}
        dimensions = _format_count_range(dims or {plan.dim}, "dimension")
        sentences.append(f"Minimise the {noun} {format_list(function_names)}, in {dimensions}.")
    if other_names := [name for name in built_in_names if name not in function_names]:
        sentences.append(f"Optimise {format_list(other_names, _MAX_DESCRIBED_PROBLEMS)}.")
    units = {problem.measure.sampling_unit for problem in problems}
    instances = format_instance_counts(analysis, units.pop() if len(units) == 1 else "instance")
    evaluations = _format_count_range(analysis.runs.budgets.values(), "evaluation")
    batch_sizes = {cell.batch_size for cells in analysis.cells.values() for cell in cells.values()}
    batches = f", in batches of {format_range(batch_sizes)}" if max(batch_sizes, default=1) > 1 else ""
    sentences.append(f"Each arm had {evaluations} on each of {instances}{batches}.")
    return " ".join(sentences)


def format_instance_counts(analysis: RunAnalysis, noun: str) -> str:
    """Format the range of the arms' planned numbers of instances, followed by `noun`."""
    plan = analysis.plan
    counts = {plan.get_instance_count(arm, problem) for arm in plan.arms for problem in arm.problems}
    return _format_count_range(counts or {plan.instances}, noun)


def _format_count_range(counts: Collection[int], noun: str) -> str:
    return f"{format_range(counts)} {noun}{'' if max(counts) == 1 else 's'}"


def describe_goal(analysis: RunAnalysis, problem: ProblemResult) -> str:
    """Describe the objective, the constraints and the baseline value of a user-defined `problem`."""
    objective = get_objective(analysis, problem)
    cells = analysis.cells[problem.problem].values()
    name = objective.name or "the objective"
    text = f"{'Maximise' if any(cell.maximize for cell in cells) else 'Minimise'} {name}"
    if any(cell.has_several_goals for cell in cells):
        text = f"Maximise the hypervolume of {format_list(objective.goal_names) or 'the goals'}"
    if objective.limits or any(cell.is_constrained for cell in cells):
        text += f", subject to {format_list(objective.limits) or 'its limits'},"
    is_test_split = problem.problem.startswith("table:") and analysis.plan.split == "test"
    partition = objective.rows or ("test" if is_test_split else "")  # format 1 does not store `rows`
    qualifier = f"the {partition} rows of " if partition in ("test", "development") else ""
    text += f" on {qualifier}{problem.problem}."
    if problem.deployed is not None:
        baseline_value = format_precise(problem.deployed)
        text += f" The deployed row, the setting in use today, has {name} at {baseline_value}."
    return text


def is_baseline_included(analysis: RunAnalysis, problem: ProblemResult) -> bool:
    """Whether each arm's result on `problem` is the better of its proposals and the baseline setting."""
    cells = analysis.cells[problem.problem].values()
    return problem.deployed is not None and any(cell.includes_baseline for cell in cells)


def describe_lift(analysis: RunAnalysis) -> str:
    """State how the baseline setting is scored, and each arm's lift, with the primary pair first."""
    problems = analysis.started_problems
    primary_arms = {
        arm for comparison in analysis.primary_comparisons for arm in (comparison.arm, comparison.against)
    }
    sentences = []
    for problem in problems:
        lifts = [
            f"{analysis.format_arm(result.arm)} {'+' if lift > 0 else ''}{format_percent(lift)}"
            for result in sorted(problem.arms, key=lambda result: result.arm not in primary_arms)
            if result.scorecard and (lift := result.scorecard.lift) is not None
        ]
        if lifts:
            scope = f" on {problem.problem}" if len(problems) > 1 else ""
            sentences.append(f"Lift over it{scope}, by an arm's own proposals alone: {format_list(lifts)}.")
    if any(is_baseline_included(analysis, problem) for problem in problems):
        sentences.insert(0, "It counts for every arm, so no result is worse than it.")
    return " ".join(sentences[: _MAX_DESCRIBED_PROBLEMS + 1])


def describe_omitted_arms(analysis: RunAnalysis, problem: ProblemResult) -> str:
    """Name the arms that the plan does not run on `problem`. Returns an empty string if there are none."""
    omitted_arms = [arm for arm in analysis.plan.arms if problem.problem not in arm.problems]
    if not omitted_arms:
        return ""
    problems = format_list(list(dict.fromkeys(name for arm in omitted_arms for name in arm.problems)))
    labels = format_list([analysis.format_arm(arm.name) for arm in omitted_arms])
    if analysis.is_benchmark:
        return f"Not run here: {labels}."
    return f"Not run here: {labels}. The study calls a model only on {problems} (evaluate.model_problems)."
