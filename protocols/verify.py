"""Verification of a run directory: it hashes stored bytes and re-evaluates stored points. No policy runs."""

import math
from contextlib import chdir
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any

from bbo_env.env import BlackBoxEnv
from bbo_env.errors import InputError
from bbo_env.policies.episode import Trajectory, replay_trajectory
from bbo_env.policies.seals import read_seal
from bbo_env.problems import is_built_in, make_problem
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime.inputs import list_named_files
from bbo_env.protocols.runtime.jobs import ProblemFactory
from bbo_env.protocols.runtime.sources.digests import describe_source, hash_location
from bbo_env.protocols.store.records import Episode, Seal
from bbo_env.splits import instance_numbers

_TOLERANCE = 1e-9
_MAX_ERROR_COUNT = 20
_COMPARED_FIELDS = (
    *("ys", "slacks", "true_ys", "true_slacks", "goal_values", "best_curve", "constraint_bounds"),
    *("batch_size", "best", "regret", "selected_regret", "optimum", "baseline", "scale"),
)


@dataclass
class VerificationResult:
    """The result of `verify_run`.

    Attributes:
        seal_sha256: None if there is no valid seal.
        episode_count: The number of stored episodes that were read.
        reevaluated_count: The number of episodes whose points were evaluated again.
        errors: One message for each failed check. Empty if the run is verified.
        notes: Messages about the state of the run, and about checks that were skipped.
    """

    seal_sha256: str | None = None
    episode_count: int = 0
    reevaluated_count: int = 0
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """Return the object that `bbo verify --json` prints."""
        return {
            "ok": not self.errors,
            "seal": self.seal_sha256,
            "episodes": self.episode_count,
            "evaluated_again": self.reevaluated_count,
            "faults": self.errors,
            "notes": self.notes,
        }


def verify_run(path: Path, expected_sha256: str | None = None) -> VerificationResult:
    """Verify a run directory or a seal file.

    Args:
        path: A run directory, or a seal.json to check on its own.
        expected_sha256: The published hash that the seal must have.
    """
    result = VerificationResult()
    run_store = RunFolder(path)
    if path.is_dir() and not (run_store.manifest_file.path.exists() or run_store.seal_path.exists()):
        raise InputError(f"{path} is not a run folder: it has no manifest.json.")
    try:
        if path.is_dir():
            _verify_directory(run_store, result)
        else:
            result.seal_sha256 = Seal.from_input(read_seal(path), path).sha256
    except InputError as error:
        result.errors.append(str(error))
    if expected_sha256 is not None and expected_sha256.strip().lower() != result.seal_sha256:
        result.errors.append(
            f"The seal's SHA-256 is {result.seal_sha256 or 'missing'}, not the expected {expected_sha256}."
        )
    return result


def _verify_directory(run_store: RunFolder, result: VerificationResult) -> None:
    manifest, seal = run_store.manifest, run_store.read_seal()
    for journal in (run_store.rounds, run_store.calls, run_store.ablations):
        for _ in journal.iter_lines():  # reading a line validates its checksum
            pass
    result.errors += [f"{name} {description}." for name, description in run_store.find_modifications(seal)]
    if seal:
        result.seal_sha256 = seal.sha256
    elif manifest.design.study:
        gate = run_store.gate.read()
        has_failed_gate = gate is not None and not gate.passed
        result.notes.append("The run is a candidate." if has_failed_gate else "The run is not sealed.")
    _verify_sources(run_store, result)
    _verify_episodes(run_store, result)
    if result.episode_count and not any(run_store.ledger.iter_lines()):
        result.errors.append("There are episodes, but ledger.jsonl holds no evaluation.")
    if not run_store.is_finished():
        result.notes.append("No evaluation has finished.")


def _verify_sources(run_store: RunFolder, result: VerificationResult) -> None:
    """Hash the user's files again without importing them. A missing file is a note, not an error."""
    manifest = run_store.manifest
    for spec, digests in manifest.design.sources.items():
        missing_locations = []
        for location, expected_sha256 in digests.items():
            source = describe_source(spec, location)
            if location in manifest.outputs:
                result.notes.append(f"{source} changed during the run: not compared.")
            elif (actual_sha256 := hash_location(location, run_store.base_directory)) is None:
                missing_locations.append(location)
            elif actual_sha256 != expected_sha256:
                result.errors.append(f"{source} has changed since the run.")
        if missing_locations:
            source = describe_source(spec, ", ".join(missing_locations))
            result.notes.append(f"{source} is absent here: not compared.")
    if manifest.format >= 3:
        return
    # Older formats store the hash of a spec's own file only, and their verification did not include it.
    for spec, expected_sha256 in manifest.design.inputs.items():
        if ".py:" not in spec:
            continue
        for path in list_named_files(spec):
            if hash_location(str(path), run_store.base_directory) not in (expected_sha256, None):
                result.notes.append(f"{spec} has changed since the run.")


def _verify_episodes(run_store: RunFolder, result: VerificationResult) -> None:
    """Check that the stored episodes follow the plan, and that their values match the objective."""
    envs: dict[str, BlackBoxEnv | None] = {}
    plan = run_store.manifest.design.plan
    has_grown = run_store.has_grown()
    planned_keys = ((problem, instance, arm.name) for problem, instance, arm in plan.iter_episode_keys())
    # After the plan has grown, only the instances of each arm on each problem are in order.
    instances = instance_numbers(plan.split, plan.seed, plan.instances)
    planned_instances = {
        (problem, arm.name): iter(instances[: plan.get_instance_count(arm, problem)])
        for arm in plan.arms
        for problem in arm.problems
    }
    for episode in run_store.episodes:
        if len(result.errors) >= _MAX_ERROR_COUNT:
            return
        result.episode_count += 1
        location = (
            f"episodes.jsonl, line {result.episode_count} "
            f"({episode.arm}, {episode.problem}, {episode.instance})"
        )
        next_instance = next(planned_instances.get((episode.problem, episode.arm), iter(())), None)
        key = episode.problem, episode.instance, episode.arm
        is_in_order = has_grown or next(planned_keys, None) == key
        if next_instance != episode.instance or not is_in_order:
            result.errors.append(f"{location} is not the episode that the plan has there.")
            return
        if episode.problem not in envs:
            envs[episode.problem] = _make_trusted_env(run_store, episode.problem, result)
        if env := envs[episode.problem]:
            result.reevaluated_count += 1
            if not _is_reproducible(env, episode):
                result.errors.append(f"{location} does not match the objective at its own points.")
    if run_store.is_finished() and result.episode_count < plan.episode_count:
        result.errors.append(
            f"episodes.jsonl has {result.episode_count:,} of the {plan.episode_count:,} planned episodes."
        )


def _make_trusted_env(run_store: RunFolder, spec: str, result: VerificationResult) -> BlackBoxEnv | None:
    """Build the environment of `spec` if that executes no user code, or add the reason to `result`."""
    manifest = run_store.manifest
    plan = manifest.design.plan
    if is_built_in(spec):
        if spec.startswith("coco:") and find_spec("cocoex") is None:
            result.notes.append(
                f"The points of {spec} were not evaluated again: the extra `coco` is missing."
            )
            return None
        return make_problem(spec, plan.dim, plan.budget, plan.split, plan.batch_size)
    skip_reason = "that would run its author's code"
    if spec.startswith("table:"):
        try:
            with chdir(run_store.base_directory):
                problem_factory = ProblemFactory(plan, run_store.base_directory, manifest.format)
                env = problem_factory.make_problem(spec, plan.split).make_env()
        except InputError, OSError:
            skip_reason = "the table cannot be read here"
        else:
            if getattr(env, "fingerprint", None) == manifest.design.inputs.get(spec):
                return env
            result.errors.append(f"{spec} has changed since the run.")
            return None
    result.notes.append(f"The points of {spec} were not evaluated again: {skip_reason}.")
    return None


def _is_reproducible(env: BlackBoxEnv, stored: Episode) -> bool:
    """Return whether evaluating the points of `stored` in `env` gives the stored values and scores."""
    if len(stored.xs) > env.task.budget or len(stored.xs) != len(stored.ys):
        return False
    try:
        reevaluated = replay_trajectory(env, stored.instance, stored.xs)
    except ValueError:
        return False
    if not stored.deployed_counts and reevaluated.baseline is not None:
        # In format 1, the baseline value was used only if no evaluation was feasible.
        results = zip_longest(reevaluated.ys, reevaluated.slacks, fillvalue=())
        feasible_ys = (y for y, slacks in results if isinstance(y, float) and min(slacks, default=0) >= 0)
        best = min(feasible_ys, default=reevaluated.baseline)
        regret = None if reevaluated.optimum is None else (best - reevaluated.optimum) / reevaluated.scale
        reevaluated = reevaluated.model_copy(update={"best": best, "regret": regret})
    return is_same_episode(reevaluated, stored)


def is_same_episode(first: Trajectory, second: Trajectory) -> bool:
    """Return whether two episodes have the same values, slacks and scores, up to rounding error."""
    return all(_is_close(getattr(first, name), getattr(second, name)) for name in _COMPARED_FIELDS)


def _is_close(first: Any, second: Any) -> bool:
    """Compare two numbers, or None, or two nested lists of them."""
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_is_close, first, second, strict=True))
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
