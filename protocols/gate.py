"""The gate stage: a fixed acceptance test of the champion on instances that practice did not use."""

import numpy as np
lazy from scipy.stats import wilcoxon

from bbo_env.errors import GateFailedError, InputError
from bbo_env.policies.base import PolicyError
from bbo_env.protocols.design.study import GateSettings
from bbo_env.protocols.folder import get_incumbent
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.scores import InstanceBatch
from bbo_env.protocols.store.records import GateResult, ProgramPerformance
from bbo_env.splits import instance_numbers

# An optimum often lies on a constraint boundary, so a good champion's violation rate may exceed the
# reference's by this much.
_VIOLATION_RATE_TOLERANCE = 0.1
_SIGNIFICANCE_LEVEL = 0.05


def run_gate(run: Run) -> GateResult:
    """Evaluate the gate once and store the result. Every call raises `GateFailedError` if it failed."""
    if run.run_store.gate.read() is None:
        result = _evaluate_champion(run)
        run.run_store.gate.write(result)
        run.print_status(f"Gate {'passed' if result.passed else 'failed'}: {result.rule}")
    return require_gate_passed(run)


def require_gate_passed(run: Run) -> GateResult:
    """Return the stored gate result.

    Raises:
        GateFailedError: The champion failed the gate.
        InputError: The gate has not run, or the stored result contradicts its own scores.
    """
    result, round_count = run.run_store.gate.read(), run.study.practice.rounds
    if result is None:
        raise InputError(
            f"{run.run_store.path} is not gated. After its {round_count} rounds, run `bbo gate`."
        )
    if not result.passed:
        raise GateFailedError(
            f"The gate failed: {result.rule} The run is kept as a candidate, and cannot be distilled, sealed "
            "or evaluated. Start an independent run, with another seed."
        )
    if result.champion is None or result.limit is None or result.champion.score > result.limit:
        raise InputError(f"{run.run_store.gate.path} was changed: its own scores do not pass the gate.")
    return result


def _evaluate_champion(run: Run) -> GateResult:
    study, settings = run.study, run.study.gate
    rounds = list(run.run_store.rounds)
    if len(rounds) < study.practice.rounds:
        raise InputError(
            f"Practice has completed {len(rounds)} of {study.practice.rounds} rounds. Finish it first."
        )
    if study.is_specialist and run.run_store.experience.read() is None:
        raise InputError(f"{run.run_store.experience.path} does not exist yet. Finish practice first.")
    champion_round, champion_code = get_incumbent(rounds, study)
    if champion_round == 0 and not study.is_specialist:
        return GateResult(passed=False, rule="no challenger was ever accepted.", champion=None)
    problems = [run.make_problem(spec, "gate") for spec in study.practice.problems]
    batch = InstanceBatch(run, problems, instance_numbers("gate", study.seed, settings.instances))
    try:
        episodes = batch.run_policy(run.make_program(champion_code))
    except PolicyError as error:
        return GateResult(passed=False, rule=f"the champion failed {error}", champion=None)
    try:
        champion, reference = batch.score_policies(episodes, batch.run_policy(settings.reference))
    except PolicyError as error:
        raise InputError(f"The gate's reference, {settings.reference}, failed {error}") from None

    max_score, derivation = _compute_max_score(settings, champion, reference)
    rule = f"the champion scored {champion.score:.4g}, and the limit is {max_score:.4g} ({derivation})."
    failure_reasons = _check_violation_rate(champion, reference)
    if study.is_specialist and champion.score <= max_score:
        failure_reasons += _check_significance(champion, reference)
    return GateResult(
        passed=champion.score <= max_score and not failure_reasons,
        rule=" ".join([rule, *failure_reasons]),
        champion=champion,
        reference=reference,
        limit=max_score,
    )


def _compute_max_score(
    settings: GateSettings, champion: ProgramPerformance, reference: ProgramPerformance
) -> tuple[float, str]:
    """Return the highest score that passes, and a description of how it was derived."""
    if settings.threshold is not None:
        return settings.threshold, "the study's threshold"
    reference_text = f"the {reference.score:.4g} of {settings.reference}"
    if next(iter(champion.samples.values())).optimum is None:
        return reference.score + settings.margin, f"{reference_text} plus {settings.margin:g}"
    return settings.ratio * reference.score, f"{settings.ratio:g} times {reference_text}"


def _check_violation_rate(champion: ProgramPerformance, reference: ProgramPerformance) -> list[str]:
    """Return a failure reason if the excess violation rate is 2 standard errors above the tolerance."""
    if not (champion.broken and reference.broken):
        return []
    champion_rates, reference_rates = np.array(champion.broken), np.array(reference.broken)
    excess = champion_rates - reference_rates
    if excess.mean() - 2 * excess.std() / np.sqrt(len(excess)) <= _VIOLATION_RATE_TOLERANCE:
        return []
    return [
        f"It broke a limit in {champion_rates.mean():.0%} of its evaluations, and the reference in "
        f"{reference_rates.mean():.0%}."
    ]


def _check_significance(champion: ProgramPerformance, reference: ProgramPerformance) -> list[str]:
    """Return a failure reason unless a one-sided signed-rank test shows that the champion is better."""
    [champion_losses] = champion.losses.values()
    [reference_losses] = reference.losses.values()
    gains = np.subtract(reference_losses, champion_losses)
    if gains.mean() > 0 and wilcoxon(gains[gains != 0], alternative="greater").pvalue < _SIGNIFICANCE_LEVEL:
        return []
    return [f"It did better on {(gains > 0).sum()} of {len(gains)} instances, which may be luck."]
