"""The files of a run directory and their hashes. Reading them executes no code and calls no model."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from bbo_env.errors import InputError
from bbo_env.io import compute_digest, compute_file_digest, to_canonical_json, write_atomically
from bbo_env.policies.sandbox.interpreter import load_packaged_program
from bbo_env.policies.seals import read_seal
from bbo_env.policies.specialist.experience import Experience
from bbo_env.protocols.design.study import Study
from bbo_env.protocols.store.records import (
    FORMAT_VERSION,
    Ablation,
    Distillation,
    Episode,
    EpisodeTime,
    GateResult,
    LedgerEntry,
    Manifest,
    ModelCall,
    PracticeRound,
    Seal,
)
from bbo_env.protocols.store.storage import MAX_DOCUMENT_BYTES, CorruptFileError, Journal, JsonDocument
from bbo_env.schema import read_text

DEVELOPMENT_STAGES = ("practice", "examiner", "distill")
# In the ledger entry that starts the extension of a benchmark, the key of the design's earlier hash.
_PREVIOUS_DESIGN_KEY = "previous manifest.json"


class RunFolder:
    """Typed access to the documents and journals in a run directory.

    Args:
        path: The run directory. It need not exist yet.
    """

    def __init__(self, path: Path) -> None:
        self.path = path = path.resolve()
        self.manifest_file = JsonDocument(path / "manifest.json", Manifest)
        self.study_path = path / "study.toml"
        self.experience = JsonDocument(path / "experience.json", Experience)
        self.rounds = Journal(path / "practice.jsonl", PracticeRound)
        self.gate = JsonDocument(path / "gate.json", GateResult)
        self.distillation = JsonDocument(path / "distillation.json", Distillation)
        self.seal_path = path / "seal.json"
        self.text_path = path / "harness.txt"
        self.ablations = Journal(path / "ablations.jsonl", Ablation)
        self.episodes = Journal(path / "episodes.jsonl", Episode)
        self.times = Journal(path / "times.jsonl", EpisodeTime)
        self.calls = Journal(path / "calls.jsonl", ModelCall)
        self.ledger = Journal(path / "ledger.jsonl", LedgerEntry)
        self.report_path = path / "report.html"

    @cached_property
    def manifest(self) -> Manifest:
        """The parsed manifest.json, read once."""
        return Manifest.from_input(self._read_manifest_json(), self.manifest_file.path)

    @property
    def base_directory(self) -> Path:
        """The directory against which the design's relative paths are resolved."""
        return (self.path / self.manifest.base).resolve()

    def amend_manifest(self, manifest: Manifest) -> None:
        """Store the `operations` and `base` of `manifest`. The design is hashed, so it is not rewritten."""
        stored = self._read_manifest_json()
        amended = stored | manifest.model_dump(mode="json", include={"operations", "base"})
        if amended != stored:
            write_atomically(self.manifest_file.path, to_canonical_json(amended))

    def replace_design(self, manifest: Manifest) -> None:
        """Store the extended design of a benchmark, and start its evaluation in the ledger.

        The ledger entry is written first and accepts both designs, so that the process may be killed at any
        point. It also hashes the results so far, which must remain a prefix of their files.
        """
        for journal in (self.ledger, self.episodes, self.calls):
            journal.truncate_partial_line()
        changes = manifest.model_dump(mode="json", include={"design", "design_sha256", "objectives"})
        digests = _hash_files(self.episodes.path, self.calls.path) | {
            self.manifest_file.path.name: changes["design_sha256"],
            _PREVIOUS_DESIGN_KEY: self.hash_design()[self.manifest_file.path.name],
        }
        self.append_ledger_entry("started", None, digests)
        write_atomically(self.manifest_file.path, to_canonical_json(self._read_manifest_json() | changes))
        vars(self).pop("manifest", None)

    def append_ledger_entry(
        self, event: Literal["started", "finished"], seal: Seal | None, file_digests: dict[str, str]
    ) -> None:
        """Record `event` with the current time, the SHA-256 of `seal` and `file_digests`."""
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        seal_sha256 = seal.sha256 if seal else None
        self.ledger.append([LedgerEntry(event=event, time=timestamp, seal=seal_sha256, files=file_digests)])

    def has_grown(self) -> bool:
        """Return whether the plan was extended, so that the episodes need not be in its order."""
        return any(_PREVIOUS_DESIGN_KEY in entry.files for entry in self.ledger)

    def add_outputs(self, locations: Iterable[str]) -> None:
        """Record in the manifest that the run itself rewrites the files at `locations`."""
        stored = self._read_manifest_json()
        known_outputs = stored.get("outputs", ())
        if new_outputs := set(locations).difference(known_outputs):
            amended = stored | {"outputs": sorted([*known_outputs, *new_outputs])}
            write_atomically(self.manifest_file.path, to_canonical_json(amended))

    def list_paths(self) -> list[Path]:
        """Return the path of every file that a run may write."""
        files = [value for name, value in vars(self).items() if name not in ("path", "manifest")]
        return [file if isinstance(file, Path) else file.path for file in files]

    def is_finished(self) -> bool:
        """Return whether the last ledger entry records a finished evaluation."""
        return [entry.event for entry in self.ledger][-1:] == ["finished"]

    def read_cpu_times(self) -> dict[tuple[str, str, int], float]:
        """Return the policy's CPU seconds by arm, problem and instance, up to the first corrupt line."""
        cpu_times = {}
        with suppress(CorruptFileError):
            for entry in self.times:
                cpu_times[entry.arm, entry.problem, entry.instance] = entry.cpu_seconds
        return cpu_times

    def read_seal(self) -> Seal | None:
        """Return the seal after checking its SHA-256, or None if the run is not sealed."""
        if not self.seal_path.is_file():
            return None
        return Seal.from_input(read_seal(self.seal_path), self.seal_path)

    def hash_design(self) -> dict[str, str]:
        """Return `{"manifest.json": SHA-256 of the design}`.

        The design is hashed as stored, so that fields added by later versions do not change the hash.
        """
        design_json = to_canonical_json(self._read_manifest_json().get("design"))
        return {self.manifest_file.path.name: compute_digest(design_json)}

    def hash_development_files(self) -> dict[str, str]:
        """Return the hashes that a seal stores, by file name: the design and the stages before sealing."""
        calls_digest = compute_digest(b"".join(self._serialize_development_calls()))
        study = self.manifest.design.study
        stage_output = self.experience if study and study.is_specialist else self.distillation
        file_digests = _hash_files(self.rounds.path, self.gate.path, stage_output.path)
        return self.hash_design() | {self.calls.path.name: calls_digest} | file_digests

    def hash_result_files(self) -> dict[str, str]:
        """Return the hashes that the ledger stores for a finished evaluation, by file name."""
        return self.hash_design() | _hash_files(self.episodes.path, self.calls.path, self.ablations.path)

    def list_modified_since_seal(self, seal: Seal) -> list[str]:
        """Return the names of the files whose hashes differ from those in `seal`."""
        current_digests = self.hash_development_files() | _hash_files(self.text_path)
        text_digest = compute_digest(f"{seal.text}\n" if seal.text else "")
        return _list_mismatches(current_digests, seal.record | {self.text_path.name: text_digest})

    def find_modifications(self, seal: Seal | None) -> Iterator[tuple[str, str]]:
        """Yield the name of each file that does not match a stored hash, and a description of the fault."""
        if self.is_design_edited():
            yield self.manifest_file.path.name, "was changed after the run began"
        if seal:
            for name in self.list_modified_since_seal(seal):
                yield name, "was changed after sealing"
        ledger = list(self.ledger)
        seal_sha256 = seal.sha256 if seal else None
        if any(entry.seal != seal_sha256 for entry in ledger):
            yield self.seal_path.name, "is not the seal that ledger.jsonl names"
        if ledger:
            for name in self._list_modified_since_entry(ledger[-1]):
                yield name, "was changed after it was entered in the ledger"

    def is_design_edited(self) -> bool:
        """Return whether the design differs from the hash stored when the run was created."""
        return self.manifest.design_sha256 not in (None, *self.hash_design().values())

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and lock it exclusively. Raises `InputError` if it is already locked."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is working in {self.path}. Wait for it to end.") from None
        with lock:
            yield

    def _list_modified_since_entry(self, entry: LedgerEntry) -> list[str]:
        if entry.event == "finished":
            return _list_mismatches(self.hash_result_files(), entry.files)
        design_digests = self.hash_design()
        is_previous_design = entry.files.get(_PREVIOUS_DESIGN_KEY) in design_digests.values()
        return ([] if is_previous_design else _list_mismatches(design_digests, entry.files)) + [
            journal.path.name
            for journal in (self.episodes, self.calls)
            if (sha256 := entry.files.get(journal.path.name))
            and not _has_prefix(journal.iter_lines(), sha256)
        ]

    def _serialize_development_calls(self) -> Iterator[bytes]:
        """Yield the request and reply of each call before sealing.

        Prices are omitted, because a replay has none and must produce the same seal.
        """
        for call in self.calls:
            if call.stage == "check":
                continue
            if call.stage not in DEVELOPMENT_STAGES:
                return
            if not call.discarded:
                yield to_canonical_json([call.key, call.system, call.prompt, call.reply.text]).encode()

    def _read_manifest_json(self) -> dict[str, Any]:
        path = self.manifest_file.path
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        text = read_text(path, MAX_DOCUMENT_BYTES)
        try:
            stored = json.loads(text)
            is_newer_format = stored["format"] > FORMAT_VERSION
        except ValueError, KeyError, TypeError, RecursionError:
            raise CorruptFileError(
                f"{path} is damaged: expected a JSON object with a numeric `format`."
            ) from None
        if is_newer_format:
            raise InputError(
                f"{path} has format {stored['format']}; this version reads up to {FORMAT_VERSION}."
            )
        return stored


def get_incumbent(rounds: list[PracticeRound], study: Study | None = None) -> tuple[int, str]:
    """Return the round number and source code of the last accepted program.

    If none was accepted, return round 0 and the initial program: the packaged `round_0` if `study` is a
    specialist's, and random search otherwise.
    """
    for practice_round in reversed(rounds):
        if practice_round.verdict == "accepted" and practice_round.source:
            return practice_round.number, practice_round.source
    return 0, load_packaged_program("round_0" if study and study.is_specialist else "random_search")


def _list_mismatches(actual: dict[str, str], expected: dict[str, str]) -> list[str]:
    return [name for name in actual if actual[name] != expected.get(name)]


def _has_prefix(lines: Iterable[bytes], sha256: str) -> bool:
    """Return whether the first n `lines`, for some n, have the digest `sha256`."""
    digest = hashlib.sha256()
    for line in lines:
        if digest.hexdigest() == sha256:
            return True
        digest.update(line)
    return digest.hexdigest() == sha256


def _hash_files(*paths: Path) -> dict[str, str]:
    return {path.name: compute_file_digest(path) for path in paths}
