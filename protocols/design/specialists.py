"""Validation of a specialist's study. A key that would have no effect is an error."""

from bbo_env.errors import InputError
from bbo_env.protocols.design.study import DistillSettings, Study

MIN_GATE_INSTANCES = 6  # with fewer, even a win on every instance is weak evidence


def check_specialist_study(study: Study) -> None:
    """Raise `InputError` for the first key of `study` whose value a specialist does not support."""
    practice, gate, evaluate = study.practice, study.gate, study.evaluate
    no_text_message = "a specialist has no text, so leave it out"
    fixed_gate_message = "a specialist must beat plain `default`, so leave it out"
    checks = {
        "practice.problems": (
            len(practice.problems) > 1,
            f"a specialist practises on one family, got {len(practice.problems)}",
        ),
        "practice.instances": (
            practice.instances < 2,
            f"experience needs at least 2, got {practice.instances}",
        ),
        "practice.examiner": (practice.examiner, "a specialist practises on its own family, so leave it out"),
        "gate.instances": (
            gate.instances < MIN_GATE_INSTANCES,
            f"at least {MIN_GATE_INSTANCES} are needed, got {gate.instances}",
        ),
        "gate.reference": (gate.reference != "default", fixed_gate_message),
        "gate.ratio": (gate.ratio > 1, fixed_gate_message),
        "gate.margin": (gate.margin > 0, fixed_gate_message),
        "gate.threshold": (gate.threshold is not None, fixed_gate_message),
        "distill": (study.distill != DistillSettings(), no_text_message),
        "evaluate.policies": (
            not {"champion", "default"} <= set(evaluate.policies),
            'a specialist is tested against `default`, so list "champion" and "default"',
        ),
    }
    for key in ("texts", "executors", "thinking", "code_execution", "model_problems"):
        checks[f"evaluate.{key}"] = bool(getattr(evaluate, key)), no_text_message
    for key, (is_invalid, message) in checks.items():
        if is_invalid:
            raise InputError(f"{key}: {message}.")
