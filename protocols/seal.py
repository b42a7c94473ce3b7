"""The seal stage: one SHA-256 over the text and everything that determines how it is run and evaluated."""

from typing import Any

from bbo_env.errors import InputError
from bbo_env.io import compute_digest, to_canonical_json, write_atomically
from bbo_env.policies.llm.parsing import PARSER_VERSION
from bbo_env.policies.specialist.factor_mapping import NamedFactors
from bbo_env.protocols.distill import matches_recorded_reply
from bbo_env.protocols.folder import get_incumbent
from bbo_env.protocols.gate import require_gate_passed
from bbo_env.protocols.runtime.jobs import GeneratedCode
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.store.records import Seal


def seal_run(run: Run) -> str:
    """Seal the distilled text or the specialist, and return the SHA-256. An existing seal is kept."""
    if existing_seal := run.run_store.read_seal():
        return existing_seal.sha256
    require_gate_passed(run)
    study = run.study
    _, champion_code = get_incumbent(list(run.run_store.rounds), study)
    champion = run.make_program(champion_code)
    text = "" if study.is_specialist else _read_distilled_text(run)
    practice_space = run.make_problem(study.practice.problems[0], "practice").make_env().task.space
    factors = tuple(practice_space.factors.items()) if practice_space.is_named else ()
    model_version = run.call_log.model_versions.get(study.model.spec) if study.model else None
    return _write_seal(run, text, champion, factors, model_version)


def seal_child_run(run: Run, parent: Seal) -> str:
    """Seal the text of `parent` with this run's model, dimension and budget, and return the SHA-256."""
    if existing_seal := run.run_store.read_seal():
        return existing_seal.sha256
    return _write_seal(run, parent.text, GeneratedCode(parent.champion), parent.factors, model_version=None)


def _read_distilled_text(run: Run) -> str:
    distillation = run.run_store.distillation.read()
    if distillation is None:
        raise InputError(f"{run.run_store.path} has no distilled text. Run `bbo distill` first.")
    if not matches_recorded_reply(run, distillation):
        raise InputError(
            f"{run.run_store.distillation.path} is not what the model wrote. Delete it, and `bbo distill` "
            "restores it. A text of your own can be evaluated as text:FILE."
        )
    return distillation.text


def _write_seal(
    run: Run, text: str, champion: GeneratedCode, factors: NamedFactors, model_version: str | None
) -> str:
    """Write harness.txt and seal.json, and return the seal's SHA-256."""
    design, plan = run.design, run.design.plan
    assert design.study
    tasks = {spec: run.make_problem(spec, "test").make_env().task for spec in plan.problems}
    content: dict[str, Any] = Seal(
        format=run.run_store.manifest.format,
        text=text,
        champion=champion.code,
        experience=champion.experience,
        factors=tuple(factors),
        templates=design.templates,
        parser_version=PARSER_VERSION,
        model=design.study.model,
        model_version=model_version,
        sent=run.call_log.request_options,
        dim=plan.dim,
        budget=plan.budget,
        bounds={spec: (task.lower.tolist(), task.upper.tolist()) for spec, task in tasks.items()},
        study=design.study,
        plan=plan,
        texts=design.texts,
        inputs=design.inputs,
        sources=design.sources,
        record=run.run_store.hash_development_files(),
        parent=design.parent,
        sha256="",
    ).model_dump(mode="json", exclude={"sha256"})
    sha256 = compute_digest(to_canonical_json(content))
    if text:  # written first, so that an interruption never leaves a seal without its text
        write_atomically(run.run_store.text_path, text + "\n")
    write_atomically(run.run_store.seal_path, to_canonical_json(content | {"sha256": sha256}))
    run.print_status(f"Sealed: {sha256}")
    return sha256
