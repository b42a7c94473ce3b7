"""Building the proposal for a new run, and running the five stages in order."""

from contextlib import chdir
from pathlib import Path
from typing import Any

from bbo_env.errors import InputError
from bbo_env.paths import to_stored_path
from bbo_env.policies.registry import list_policy_names
from bbo_env.policies.seals import locate_run, locate_seal, read_seal
from bbo_env.problems import is_built_in, make_problem
from bbo_env.protocols.design.planning import ABLATIONS, create_study_design
from bbo_env.protocols.design.study import Study, read_study
from bbo_env.protocols.design.study_problems import resolve_problems
from bbo_env.protocols.distill import run_distillation
from bbo_env.protocols.evaluate import run_evaluation
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.gate import run_gate
from bbo_env.protocols.practice import run_practice
from bbo_env.protocols.runtime.open_run import RunProposal
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.runtime.sources.loading import record_accesses, unload_if_edited
from bbo_env.protocols.seal import seal_run
from bbo_env.protocols.store.records import FORMAT_VERSION, Seal
from bbo_env.schema import MAX_TOML_BYTES, read_text
from bbo_env.task import Task

DEMO_RUN_NAME = "quadratic"  # the recorded run that `bbo run` replays when it has no arguments


def run_stages(run: Run) -> None:
    """Run all five stages, skipping the work whose results are already stored."""
    run_practice(run)
    run_gate(run)
    if not run.study.is_specialist and run.run_store.distillation.read() is None:
        run_distillation(run)
    seal_run(run)
    run_evaluation(run)


def propose_study(
    study_path: Path | None, model: str | None, *, trust: bool = False, seed_offset: int = 0
) -> RunProposal:
    """Build the proposal for a study. Without `study_path` and `model`, it replays the demonstration run.

    Args:
        study_path: A TOML study file, or None for the default study.
        model: A model spec that overrides the file's.
        trust: Allow a replayed study to execute code outside the sandbox.
        seed_offset: Added to the study's seed, for independent replications.
    """
    if study_path is None and model is None:
        model = f"replay:{DEMO_RUN_NAME}"
    base_directory = Path.cwd() if study_path is None else study_path.resolve().parent
    study, operations = read_study(study_path, model and _rebase_model_spec(model, base_directory))
    study_text = None if study_path is None else read_text(study_path, MAX_TOML_BYTES)
    templates = replay = None
    if study.model and study.model.spec.startswith("replay:"):
        replay = study.model.spec.removeprefix("replay:")
        with chdir(base_directory):
            recorded_run = RunFolder(locate_run(replay))
        design = recorded_run.manifest.design
        if design.study is None or design.parent:
            raise InputError(f"The run {replay} has no practice stage, so there is no study to replay.")
        if study_path is None:
            _check_trusted(design.study, trust=trust)
            if _references_user_files(design.study):
                base_directory = recorded_run.base_directory
            if Path(replay).exists():
                replay = to_stored_path(recorded_run.path, base_directory)
            return RunProposal(design, base_directory, replay=replay)
        study = study.copy_with(model=design.study.model) if design.study.model else design.study
        templates = design.templates
    with chdir(base_directory):
        study = resolve_problems(study.copy_with(seed=study.seed + seed_offset), _load_task)
        design = create_study_design(study, templates)
    return RunProposal(design, base_directory, operations, study_text, replay)


def propose_child_run(parent_name: str, *, trust: bool = False, **changes: Any) -> tuple[RunProposal, Seal]:
    """Build the proposal for evaluating a sealed text under other conditions, without the ablations.

    Args:
        parent_name: The parent's run directory, seal file or recorded name.
        trust: Allow the parent's study to execute code outside the sandbox.
        changes: New values of `model`, `dim`, `budget` or `batch_size`. At least one must differ.

    Returns:
        The proposal and the parent's seal.
    """
    seal_path = locate_seal(parent_name)
    parent = Seal.from_input(read_seal(seal_path), seal_path)
    parent_folder = RunFolder(seal_path.parent)
    if parent.experience:
        raise InputError(
            f"{parent_name} is a specialist, and has no text to seal again. Change its study, and start "
            "another run."
        )
    _check_trusted(parent.study, trust=trust)
    uses_parent_files = _references_user_files(parent.study) and parent_folder.manifest_file.path.exists()
    base_directory = parent_folder.base_directory if uses_parent_files else Path.cwd()
    settings = parent.study.evaluate
    overrides: dict[str, Any] = {
        "texts": [text for text in settings.texts if text not in ABLATIONS],
        "comparisons": (),
    }
    if "model" in changes:
        changes["model"] = _rebase_model_spec(changes["model"], base_directory)
        overrides |= {"executors": (), "thinking": (), "code_execution": ()}
        overrides["shared_context"] = settings.shared_context and changes["model"].startswith("files:")
    study = parent.study.copy_with(**changes, evaluate=settings.model_dump() | overrides)
    if all(getattr(study, name) == getattr(parent.study, name) for name in changes):
        raise InputError(
            f"A new seal needs another --model, --dim, --budget or --batch-size than {parent_name} has."
        )
    design = create_study_design(study, parent.templates, parent.texts)
    # The child inherits the hashes: an edited table splits differently, which could leak the parent's
    # development rows into the child's test split.
    evaluated_specs = {*design.plan.problems, *study.evaluate.policies}
    inputs = {spec: sha256 for spec, sha256 in parent.inputs.items() if spec in evaluated_specs}
    outputs = parent_folder.manifest.outputs if uses_parent_files else ()
    sources = {
        spec: {location: sha256 for location, sha256 in digests.items() if location not in outputs}
        for spec, digests in parent.sources.items()
        if spec in evaluated_specs
    }
    design = design.model_copy(update={"parent": parent.sha256, "inputs": inputs, "sources": sources})
    # The child must read and split the user's tables as its parent did.
    format_version = parent.format if _references_user_files(study) else FORMAT_VERSION
    return RunProposal(design, base_directory, format_version=format_version), parent


def _load_task(spec: str, study: Study) -> Task:
    """Build the problem `spec`. A module is executed only once, so its file accesses are recorded here."""
    unload_if_edited()
    with record_accesses(spec):
        return make_problem(spec, study.dim, study.budget, "practice", study.batch_size).task


def _rebase_model_spec(spec: str, base_directory: Path) -> str:
    """Convert a path in `spec` from relative to the working directory to relative to `base_directory`."""
    provider, _, argument = spec.partition(":")
    is_path = provider == "files" or (provider == "replay" and Path(argument).exists())
    if not (is_path and argument):
        return spec
    return f"{provider}:{to_stored_path(Path(argument).expanduser(), base_directory)}"


def _list_specs(study: Study) -> tuple[list[str], list[str]]:
    """Return the problem specs and the policy specs of all stages."""
    problems = [*study.practice.problems, *study.evaluate.problems]
    return problems, [study.gate.reference, *study.evaluate.policies]


def _references_user_files(study: Study) -> bool:
    problems, policies = _list_specs(study)
    return not all(map(is_built_in, problems)) or any(":" in spec for spec in policies)


def _check_trusted(study: Study, *, trust: bool) -> None:
    """Raise `InputError` if a stored study would execute code outside the sandbox and `trust` is false."""
    problems, policies = _list_specs(study)
    safe_policies = [name for name in list_policy_names() if not name.endswith(":")]
    safe_policies += ["champion", "round-0"]
    unsafe_specs = [spec for spec in problems if not (is_built_in(spec) or spec.startswith("table:"))]
    unsafe_specs += [
        spec
        for spec in policies
        if spec not in safe_policies and not spec.startswith(("program:", "champion:"))
    ]
    if unsafe_specs and not trust:
        raise InputError(
            f"The stored study names code to run on this machine: {unsafe_specs[0]!r}. "
            "Add --trust to allow it."
        )
