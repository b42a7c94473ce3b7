"""Creating a run directory, or resuming or extending the run that it contains."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from bbo_env import __version__
from bbo_env.errors import InputError
from bbo_env.io import compute_digest, to_canonical_json, write_atomically
from bbo_env.paths import to_stored_path
from bbo_env.policies.providers.base import ModelSettings
from bbo_env.policies.providers.registry import get_preferred_request_options
from bbo_env.policies.providers.spending import is_billed
from bbo_env.policies.seals import locate_run
from bbo_env.problems import is_built_in
from bbo_env.protocols.design.plan import Design
from bbo_env.protocols.design.study import OperationalSettings
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime.calls import CallLog
from bbo_env.protocols.runtime.directory_checks import (
    can_extend_run,
    check_inputs_unchanged,
    check_run_directory,
)
from bbo_env.protocols.runtime.distill_attempts import copy_attempts, store_attempts
from bbo_env.protocols.runtime.growth import extend_plan
from bbo_env.protocols.runtime.inputs import describe_objectives, validate_and_hash_inputs
from bbo_env.protocols.runtime.jobs import ProblemFactory
from bbo_env.protocols.runtime.replay import ReplayProvider
from bbo_env.protocols.runtime.run import ExecutionOptions, Run
from bbo_env.protocols.runtime.schedule import open_executor
from bbo_env.protocols.runtime.sources.digests import hash_location, is_data_location
from bbo_env.protocols.store.records import FORMAT_VERSION, Manifest
lazy from bbo_env.protocols.runtime.estimate import estimate_cost


@dataclass(frozen=True)
class RunProposal:
    """The run that a command requests, before it is validated and stored.

    Attributes:
        base_directory: The directory against which the design's relative paths are resolved.
        study_text: The contents of the study file, which are copied into the run directory.
        replay: The name or path of the run whose recorded replies replace the model.
        format_version: The format of a new run directory. A run that repeats an older one needs that run's
            format, to read and split tables in the same way.
    """

    design: Design
    base_directory: Path
    operations: OperationalSettings = field(default_factory=OperationalSettings)
    study_text: str | None = None
    replay: str | None = None
    format_version: int = FORMAT_VERSION


def check_proposal(proposal: RunProposal) -> ProblemFactory:
    """Validate `proposal` without writing a file or calling a model, and return its problem factory."""
    with chdir(proposal.base_directory):
        format_version = _choose_format_version(proposal)
        problem_factory = ProblemFactory(proposal.design.plan, proposal.base_directory, format_version)
        validate_and_hash_inputs(proposal.design, problem_factory)
    if proposal.replay is None:
        for model in _list_models(proposal.design):
            get_preferred_request_options(model)  # raises for a retired model or an unsupported setting
    return problem_factory


@contextmanager
def open_run(
    run_directory: Path | None,
    proposal: RunProposal | None = None,
    resources: ExecutionOptions | None = None,
    *,
    check_models: bool = True,
) -> Iterator[Run]:
    """Lock the run directory and yield its run. In the block, the working directory is the base directory.

    Invalid names, files and API keys raise before a new directory is created.

    Args:
        run_directory: None selects a directory under `runs/` that is named after the proposal.
        proposal: None resumes the run that `run_directory` contains.
        resources: The workers and spending caps of this command.
        check_models: Run the preflight checks. Disable it for a command that calls no model.
    """
    resources = resources or ExecutionOptions()
    working_directory = Path.cwd()
    if proposal is None:
        assert run_directory
        proposal = _read_stored_proposal(RunFolder(run_directory))
    base_directory = proposal.base_directory if proposal.base_directory.is_dir() else working_directory
    runs_directory = working_directory / "runs"
    with chdir(base_directory):
        if run_directory is not None:
            run_directory = working_directory / run_directory
        elif proposal.design.study:
            run_directory = _find_study_directory(runs_directory, proposal.design, proposal.replay)
        format_version = _choose_format_version(proposal, run_directory)
        design = _extend_design(proposal.design, run_directory)
        problem_factory = ProblemFactory(design.plan, base_directory, format_version)
        design = validate_and_hash_inputs(design, problem_factory, proposal.design.plan.arms)
        if design.parent:
            check_inputs_unchanged(proposal.design, design, "since it was sealed. Restore it.")
        run_store = RunFolder(run_directory or _find_benchmark_directory(runs_directory, design))
        operations = resources.apply_to(proposal.operations)
        replay = None if proposal.replay is None else ReplayProvider(RunFolder(locate_run(proposal.replay)))
        manifest = Manifest(
            format=format_version,
            version=__version__,
            design=design,
            operations=operations,
            objectives=describe_objectives(design.plan, problem_factory),
            base=to_stored_path(base_directory, run_store.path),
            replay=proposal.replay,
            design_sha256=compute_digest(to_canonical_json(design.model_dump(mode="json"))),
        )
        check_run_directory(run_store, manifest, proposal.study_text)
        call_log = CallLog(run_store.calls, operations, replay)
        is_complete = run_store.is_finished() and not _is_extension(run_store, design)
        models = _list_models(proposal.design) if check_models and not is_complete else []
        call_log.run_preflight_checks(models)
        with (
            open_executor(resources.job_count, resources.cluster_address) as executor,
            run_store.acquire_lock(),
        ):
            _store_manifest(run_store, manifest, proposal.study_text)
            call_log.load_journal()
            run = Run(
                run_store=run_store,
                design=run_store.manifest.design,
                operations=operations,
                problem_factory=problem_factory,
                call_log=call_log,
                executor=executor,
                quiet=resources.quiet,
                replay=replay,
                record_outputs=cache(partial(_record_outputs, run_store, base_directory)),
            )
            if replay is None and any(is_billed(model.spec) for model in models):
                run.print_status(estimate_cost(proposal.design, operations, problem_factory).format_text())
            try:
                yield run
            finally:
                _record_outputs(run_store, base_directory)


def _read_stored_proposal(run_store: RunFolder) -> RunProposal:
    manifest = run_store.manifest
    return RunProposal(manifest.design, run_store.base_directory, manifest.operations, replay=manifest.replay)


def _extend_design(requested: Design, run_directory: Path | None) -> Design:
    """Return the union of `requested` and the benchmark in `run_directory`, if there is one that can grow."""
    if run_directory is None or not (run_store := RunFolder(run_directory)).manifest_file.path.is_file():
        return requested
    if not can_extend_run(run_store.manifest, requested) or run_store.is_design_edited():
        return requested
    return run_store.manifest.design.model_copy(update={"plan": extend_plan(run_store, requested.plan)})


def _is_extension(run_store: RunFolder, design: Design) -> bool:
    stored = RunFolder(run_store.path).manifest  # a new object, which has no cached manifest
    return can_extend_run(stored, design) and design.plan != stored.design.plan


def _choose_format_version(proposal: RunProposal, run_directory: Path | None = None) -> int:
    """Return the stored format of a resumed run or of a replay on user problems, or else the proposal's."""
    if run_directory and (run_store := RunFolder(run_directory)).manifest_file.path.is_file():
        return run_store.manifest.format
    design = proposal.design
    if proposal.replay and design.study:
        specs = [*design.study.practice.problems, *design.plan.problems]
        if not all(map(is_built_in, specs)):
            return RunFolder(locate_run(proposal.replay)).manifest.format
    return proposal.format_version


def _find_study_directory(runs_directory: Path, design: Design, replay: str | None) -> Path:
    """Return the existing or new directory of a study.

    The name does not depend on file hashes or the package version, so that an edit or an upgrade does not
    start a second billed run.
    """
    excluded_fields = {"templates", "inputs", "sources"}
    content = design.model_dump(mode="json", exclude=excluded_fields)
    if replay:
        return runs_directory / _make_directory_name("replay", content | {"version": __version__})
    partial_matches: list[Path] = []  # runs that differ only in `distill.attempts`
    for path in sorted(runs_directory.glob("study-*")):
        # A field added by a later version changes the name, so existing runs are matched by their design.
        with suppress(InputError):
            stored = RunFolder(path).manifest.design
            if copy_attempts(design, stored).model_dump(mode="json", exclude=excluded_fields) == content:
                if stored.study == design.study:
                    return path
                partial_matches.append(path)
    return partial_matches[0] if partial_matches else runs_directory / _make_directory_name("study", content)


def _find_benchmark_directory(runs_directory: Path, design: Design) -> Path:
    """Return the existing or new directory of a benchmark.

    The name depends on file hashes and the package version, because users benchmark their edits.
    """
    content = design.model_dump(mode="json", exclude={"sources"})
    for path in sorted(runs_directory.glob("bench-*")) if design.sources else []:
        # A file that the run itself rewrites changes the name, so existing runs are matched by their design.
        with suppress(InputError):
            stored = RunFolder(path).manifest
            is_same_design = stored.design.model_dump(mode="json", exclude={"sources"}) == content
            if is_same_design and (stored.version, stored.format) == (__version__, FORMAT_VERSION):
                check_inputs_unchanged(stored.design, design, "", stored.outputs)
                return path
    name = _make_directory_name("bench", design.model_dump(mode="json") | {"version": __version__})
    return runs_directory / name


def _make_directory_name(prefix: str, content: object) -> str:
    return f"{prefix}-{compute_digest(to_canonical_json(content))[:8]}"


def _record_outputs(run_store: RunFolder, base_directory: Path) -> None:
    """Mark the data files that changed during the run, such as a cache or a log, as its outputs."""
    run_store.add_outputs(
        location
        for digests in run_store.manifest.design.sources.values()
        for location, sha256 in digests.items()
        if is_data_location(location) and hash_location(location, base_directory) not in (sha256, None)
    )


def _list_models(design: Design) -> list[ModelSettings]:
    """Return the models that the run will call."""
    models = [arm.model for arm in design.plan.arms if arm.model]
    study = design.study
    if not design.parent and study and study.model and study.practice.rounds:
        models.append(study.model)
    return models


def _store_manifest(run_store: RunFolder, manifest: Manifest, study_text: str | None) -> None:
    """Write the manifest and study file of a new run, or update the mutable fields of an existing one."""
    # Another command may have created a run here before the lock was acquired.
    check_run_directory(run_store, manifest, study_text)
    if run_store.manifest_file.path.exists():
        if _is_extension(run_store, manifest.design):
            run_store.replace_design(manifest)
        run_store.amend_manifest(manifest)
        if manifest.design.study:
            store_attempts(run_store, manifest.design.study.distill.attempts)
        return
    if study_text is not None and not run_store.study_path.exists():
        write_atomically(run_store.study_path, study_text)
    run_store.manifest_file.write(manifest)
