"""Checks that a directory contains the requested run, or no file that the run would overwrite."""

from pathlib import Path
from typing import Any

from bbo_env.errors import InputError
from bbo_env.policies.seals import RECORDED_DIRECTORY
from bbo_env.protocols.design.plan import Design
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime.distill_attempts import check_attempts, copy_attempts
from bbo_env.protocols.runtime.growth import extend_plan
from bbo_env.protocols.runtime.inputs import list_source_specs
from bbo_env.protocols.runtime.sources.digests import find_change
from bbo_env.protocols.store.records import FORMAT_VERSION, Manifest


def check_run_directory(run_store: RunFolder, manifest: Manifest, study_text: str | None) -> None:
    """Raise `InputError` unless the run of `manifest` can be created or resumed in `run_store`.

    Args:
        study_text: The contents of the study file. An identical study.toml in the directory is no conflict.
    """
    if run_store.path.is_file():
        raise InputError(f"{run_store.path} is a file, not a directory.")
    if run_store.path.is_relative_to(RECORDED_DIRECTORY.resolve()):
        raise InputError(
            f"{run_store.path} ships with the package. Replay it: --model replay:{run_store.path.name}"
        )
    for path in run_store.list_paths():
        is_journal_symlink = path.suffix == ".jsonl" and path.is_symlink()  # an append would follow the link
        if is_journal_symlink or (path.exists() and not path.is_file()):
            raise InputError(f"{path} is not a regular file, so the run cannot write it. Put a copy there.")
    if run_store.manifest_file.path.exists():
        _check_same_run(RunFolder(run_store.path), manifest)  # a new object, which has no cached manifest
        return
    for path in run_store.list_paths():
        is_study_file = path == run_store.study_path and (study_text is None or _has_text(path, study_text))
        if path.exists() and not is_study_file:
            raise InputError(
                f"{run_store.path} is not a run folder, and already holds {path.name}. "
                "Choose another directory."
            )


def check_inputs_unchanged(
    stored: Design, current: Design, message_suffix: str, outputs: tuple[str, ...] = ()
) -> None:
    """Raise `InputError` if a file hash in `stored` differs in `current`.

    Args:
        message_suffix: Follows "SPEC has changed" in the error message.
        outputs: The locations that the run itself rewrites, which are not compared.
    """
    for spec, sha256 in stored.inputs.items():
        if current.inputs.get(spec) != sha256:
            raise InputError(f"{spec} has changed {message_suffix}")
    if changed_source := find_change(stored.sources, current.sources, Path.cwd(), outputs):
        raise InputError(f"{changed_source} has changed {message_suffix}")


def can_extend_run(stored: Manifest, requested: Design) -> bool:
    """Return whether both are benchmarks, and `stored` has the current format."""
    return not (stored.design.study or requested.study) and stored.format == FORMAT_VERSION


def check_results_unmodified(run_store: RunFolder) -> None:
    """Raise `InputError` if a file of the benchmark in `run_store` does not match its stored hash."""
    for name, description in run_store.find_modifications(None):
        raise InputError(f"{run_store.path / name} {description}. Restore it, or use a new directory.")


def _has_text(path: Path, text: str) -> bool:
    return path.is_file() and path.read_text(encoding="utf-8-sig", errors="replace") == text


def _check_same_run(run_store: RunFolder, proposed: Manifest) -> None:
    if run_store.is_design_edited():
        raise InputError(
            f"The design in {run_store.manifest_file.path} was changed after the run began. "
            "Restore it, or start another run from a study file."
        )
    stored = run_store.manifest
    stored_design = stored.design
    if can_extend_run(stored, proposed.design) and proposed.design.plan != stored.design.plan:
        _check_extension(run_store, proposed.design)
        stored_design = _adopt_plan(stored.design, proposed.design)
    stored_fields = _get_identifying_fields(stored.model_copy(update={"design": stored_design}), stored)
    proposed_fields = _get_identifying_fields(proposed, stored)
    if differing_keys := [key for key, value in proposed_fields.items() if value != stored_fields.get(key)]:
        advice = "Choose another directory."
        if stored.format < FORMAT_VERSION and not (stored.design.study or proposed.design.study):
            advice = (
                f"A benchmark of format {stored.format} cannot be extended. Run the additions in a new "
                "directory, and give both to `bbo report`."
            )
        raise InputError(
            f"{run_store.path} holds another run (it differs in {', '.join(differing_keys)}). {advice}"
        )
    if proposed.design.study:
        check_attempts(run_store, proposed.design.study.distill.attempts)
    message_suffix = "since this run began. Restore it, or use a new directory."
    check_inputs_unchanged(stored_design, proposed.design, message_suffix, stored.outputs)


def _check_extension(run_store: RunFolder, extended: Design) -> None:
    """Raise `InputError` if storing `extended` would drop a stored episode or conceal an edit."""
    if extend_plan(run_store, extended.plan) != extended.plan:
        raise InputError(f"Another command has just changed {run_store.path}. Run this command again.")
    check_results_unmodified(run_store)


def _adopt_plan(stored: Design, extended: Design) -> Design:
    """Return `stored` with the plan of `extended`, and only the hashes of the specs that this plan uses."""
    specs = list_source_specs(extended.plan.problems, extended.plan.arms)
    inputs = {spec: sha256 for spec, sha256 in stored.inputs.items() if spec in specs}
    sources = {spec: digests for spec, digests in stored.sources.items() if spec in specs}
    return stored.model_copy(update={"plan": extended.plan, "inputs": inputs, "sources": sources})


def _get_identifying_fields(manifest: Manifest, stored: Manifest) -> dict[str, Any]:
    """Return the fields of `manifest` that must match to resume `stored`, by their user-facing names."""
    design = copy_attempts(stored.design, manifest.design)
    fields = (design.study or design.plan).model_dump()
    fields["--rows"] = fields.pop("spare_test_rows", None)
    if stored.format < 3 and not any(spec.startswith("table:") for spec in design.plan.problems):
        del fields["--rows"]  # before format 3, it applied to `table:` specs only
    return fields | {"texts": design.texts, "parent": design.parent, "replay": manifest.replay}
