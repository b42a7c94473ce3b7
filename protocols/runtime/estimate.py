"""The cost and statistical power of a design, estimated without calling a model."""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from scipy import optimize, stats

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import Effort, ModelSettings, Usage
from bbo_env.policies.providers.registry import get_preferred_request_options
from bbo_env.policies.providers.spending import compute_cost
from bbo_env.protocols.design.plan import Design
from bbo_env.protocols.design.study import OperationalSettings
from bbo_env.protocols.runtime.jobs import ProblemFactory
from bbo_env.task import Task

# Approximate token counts. Those of thinking are the least certain, and real replies vary widely.
_STEP_INPUT_TOKENS = 500
_STEP_OUTPUT_TOKENS = 300
_TOKENS_PER_NUMBER = 5
_ROUND_INPUT_TOKENS = 2500
_ROUND_OUTPUT_TOKENS = 1200
_TOKENS_PER_PREVIOUS_ROUND = 1200
_THINKING_TOKENS: dict[Effort, int] = {
    "minimal": 200,
    "low": 700,
    "medium": 2000,
    "high": 5000,
    "xhigh": 10_000,
    "max": 16_000,
}
_TARGET_POWER = 0.8
_SIGNIFICANCE_LEVEL = 0.05
_WILCOXON_EFFICIENCY = 3 / math.pi  # asymptotic efficiency relative to the t-test, for normal differences
# The paper's paired improvement at N=30 is 33.5, with a 95% interval of [19.0, 49.7].
_PAPER_EFFECT_SIZE = 33.5 / ((49.7 - 19.0) / (2 * 1.96) * math.sqrt(30))


@dataclass(frozen=True)
class CostEstimate:
    """The output of `--dry-run`. The field names are its JSON keys.

    Attributes:
        calls: Model calls, without preflight calls, assuming one usable point in each reply.
        dollars: None if a model's price is unknown.
        evaluations: An upper bound on the objective evaluations.
        detectable_effect: The effect size with 80% power, in standard deviations of the paired difference.
            None if there are too few instances for a significant result.
        power_for_paper_effect: The power for the paper's effect size, or None in the same case.
        caps: The spending caps in "dollars", "tokens" and "calls".
    """

    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    evaluations: int
    instances: int
    detectable_effect: float | None
    power_for_paper_effect: float | None
    caps: dict[str, float]

    def format_text(self) -> str:
        """Format the estimate for the terminal."""
        cost = "unknown" if self.dollars is None else f"about ${self.dollars:,.2f}"
        caps = self.caps
        if self.dollars is not None and self.dollars > caps["dollars"]:
            cost += ", which is over the cap: the run would stop early without a higher --max-dollars"
        lines = [
            f"Model calls: about {self.calls:,}, or fewer where a reply holds several points",
            f"Tokens: about {self.input_tokens:,} in and {self.output_tokens:,} out",
            f"Cost: {cost}",
            f"Caps: ${caps['dollars']:,g} where the price is known, {caps['tokens']:,} tokens, "
            f"{caps['calls']:,} calls",
            f"Objective evaluations: up to {self.evaluations:,}",
        ]
        if self.detectable_effect is None or self.power_for_paper_effect is None:
            return "\n".join([*lines, f"With {self.instances} instances, no effect can reach p < 0.05."])
        power_line = (
            f"With {self.instances} instances, an effect of {self.detectable_effect:.2f} standard deviations "
            f"of the paired difference is found 80% of the time, and the paper's ({_PAPER_EFFECT_SIZE:.2f}) "
            f"{self.power_for_paper_effect:.0%} of the time, before any Holm correction."
        )
        return "\n".join([*lines, power_line])

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return asdict(self)


class _CallGroup(NamedTuple):
    """`call_count` calls to `model`, each with the mean `usage`."""

    model: ModelSettings
    call_count: int
    usage: Usage


def estimate_cost(
    design: Design, operations: OperationalSettings, problem_factory: ProblemFactory
) -> CostEstimate:
    """Estimate the model usage, objective evaluations and statistical power of a complete run."""
    plan = design.plan
    tasks = {spec: problem_factory.load_task(spec, plan.split) for spec in plan.problems}
    groups = _list_call_groups(design, tasks)
    costs = [
        price * group.call_count
        for group in groups
        if (price := compute_cost(group.model, group.usage, operations.prices)) is not None
    ]
    caps, instance_count = operations.limits, design.plan.instances
    can_be_significant = 2 * 0.5**instance_count < _SIGNIFICANCE_LEVEL  # the exact test's smallest p-value
    return CostEstimate(
        calls=sum(group.call_count for group in groups),
        input_tokens=sum(group.call_count * group.usage.input_tokens for group in groups),
        output_tokens=sum(group.call_count * group.usage.output_tokens for group in groups),
        dollars=sum(costs) if len(costs) == len(groups) else None,
        evaluations=_count_evaluations(design, tasks, problem_factory),
        instances=instance_count,
        detectable_effect=_compute_detectable_effect(instance_count) if can_be_significant else None,
        power_for_paper_effect=(
            _compute_power(_PAPER_EFFECT_SIZE, instance_count) if can_be_significant else None
        ),
        caps=caps.model_dump() | {"dollars": caps.dollar_cap},
    )


def _list_call_groups(design: Design, tasks: dict[str, Task]) -> list[_CallGroup]:
    """Return one group for each model arm and problem, and one for the development stages and ablations."""
    plan, study = design.plan, design.study
    groups = []
    for arm in plan.arms:
        if not arm.model:
            continue
        for spec in arm.problems:
            task = tasks[spec]
            mean_history_tokens = _TOKENS_PER_NUMBER * (task.dim + 2) * task.budget // 2
            step_count = plan.get_instance_count(arm, spec) * task.budget // task.batch_size
            usage = _estimate_usage(arm.model, _STEP_INPUT_TOKENS + mean_history_tokens, _STEP_OUTPUT_TOKENS)
            groups.append(_CallGroup(arm.model, step_count, usage))
    if study and study.model and design.parent is None:
        practice = study.practice
        generated_ablations = {arm.text for arm in plan.arms if arm.role == "ablation"} - {"first-half"}
        practice_call_count = practice.rounds * (2 if practice.examiner else 1)
        distill_call_count = 0 if study.is_specialist else 1
        call_count = practice_call_count + distill_call_count + len(generated_ablations)
        input_tokens = _ROUND_INPUT_TOKENS + _TOKENS_PER_PREVIOUS_ROUND * practice.rounds // 2
        usage = _estimate_usage(study.model, input_tokens, _ROUND_OUTPUT_TOKENS)
        groups.append(_CallGroup(study.model, call_count, usage))
    return groups


def _count_evaluations(design: Design, tasks: dict[str, Task], problem_factory: ProblemFactory) -> int:
    plan, study = design.plan, design.study
    test_count = sum(
        plan.get_instance_count(arm, spec) * tasks[spec].budget for arm in plan.arms for spec in arm.problems
    )
    if study is None or design.parent is not None:
        return test_count
    family_count = len(study.practice.problems)
    policies_per_instance = 3 if family_count > 1 else 2  # a mix also runs random search, for its scale
    instances_per_family = study.practice.rounds * study.practice.instances + study.gate.instances
    total_budget = sum(problem_factory.load_task(spec, "practice").budget for spec in study.practice.problems)
    return (
        test_count
        + policies_per_instance * instances_per_family * total_budget
        + study.experience_evaluation_count
    )


def _estimate_usage(model: ModelSettings, input_tokens: int, answer_tokens: int) -> Usage:
    return Usage(input_tokens=input_tokens, output_tokens=answer_tokens + _estimate_thinking_tokens(model))


def _estimate_thinking_tokens(model: ModelSettings) -> int:
    effort: Effort | None = model.effort or ("medium" if model.thinking else None)
    if effort is None:
        # Many models cannot disable thinking, so their requests specify their lowest effort.
        with suppress(InputError):  # a replay may name a retired model
            options_text = str(get_preferred_request_options(model)).lower()
            effort = next((name for name in _THINKING_TOKENS if f"'{name}'" in options_text), None)
    return min(_THINKING_TOKENS[effort], model.max_tokens) if effort else 0


def _compute_power(effect_size: float, instance_count: int) -> float:
    """Approximate the power of the signed-rank test by that of a t-test on the effective sample size."""
    effective_size = instance_count * _WILCOXON_EFFICIENCY
    degrees_of_freedom = effective_size - 1
    critical_value = stats.t.isf(_SIGNIFICANCE_LEVEL / 2, degrees_of_freedom)
    return float(stats.nct.sf(critical_value, degrees_of_freedom, effect_size * math.sqrt(effective_size)))


def _compute_detectable_effect(instance_count: int) -> float:
    """Return the effect size at which the power is `_TARGET_POWER`."""
    return float(
        optimize.brentq(
            lambda effect_size: _compute_power(effect_size, instance_count) - _TARGET_POWER,
            0,
            6 / math.sqrt(instance_count),
        )
    )
