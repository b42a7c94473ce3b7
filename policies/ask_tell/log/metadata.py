"""The JSON sidecar file of a log, which records the declaration of the problem."""

import json
import zlib
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, Self

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.goals import Constraint
from bbo_env.io import write_atomically
from bbo_env.policies.ask_tell.control_adjustment import adjust_history
from bbo_env.schema import Record, read_text
from bbo_env.space import Array
lazy from bbo_env.tables.candidates import ScreenedCandidates
lazy from bbo_env.tables.factors import MAX_COORDINATES

_MAX_SIDECAR_BYTES = 1_200_000_000  # above the encoded size of the largest candidates and `earlier` tables


class StoredCandidates(Record):
    """The arrays of `ScreenedCandidates`: row-major little-endian float64, zlib-compressed, in base64."""

    allowed: str
    refused: str  # `ScreenedCandidates.rejected`
    verified: str | None = None

    @classmethod
    def from_candidates(cls, candidates: ScreenedCandidates) -> Self:
        """Encode `candidates` without loss of precision."""
        return cls(
            allowed=_encode_points(candidates.allowed),
            refused=_encode_points(candidates.rejected),
            verified=None if candidates.verified is None else _encode_points(candidates.verified),
        )

    def to_candidates(self, dim: int) -> ScreenedCandidates:
        """Decode the arrays.

        Raises:
            ValueError: If an array is not a finite one of shape (n, dim), or `allowed` is empty.
        """
        candidates = ScreenedCandidates(
            allowed=_decode_points(self.allowed, dim),
            rejected=_decode_points(self.refused, dim),
            verified=None if self.verified is None else _decode_points(self.verified, dim),
        )
        if not len(candidates.allowed):
            raise ValueError("`allowed` is empty")
        return candidates


def _encode_points(points: Array) -> str:
    return b64encode(zlib.compress(points.astype("<f8").tobytes(), level=1)).decode()


def _decode_points(encoded: str, dim: int) -> Array:
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(b64decode(encoded), 16 * MAX_COORDINATES)  # two tables, 8 bytes each
    except zlib.error as error:
        raise ValueError(str(error)) from None
    points = np.frombuffer(data, "<f8").reshape(-1, dim).astype(float)
    if not (decompressor.eof and np.isfinite(points).all()):
        raise ValueError("the data is truncated or not finite")
    return points


def _format_constraint(constraint: Constraint) -> str:
    if not constraint.baseline_multiplier:
        return constraint.format_exact()
    multiple = f"{constraint.baseline_multiplier!r} * baseline"
    return f"{constraint.outcome} {constraint.relation} {multiple} {constraint.threshold:+.17g}"


class LogMetadata(Record):
    """The content of `<log>.json`. Version 0.2.0 did not write it, and any log can be resumed without it."""

    factors: dict[str, dict[str, Any]]
    constraints: list[str]
    rules: list[str]
    noisy: bool
    description: str
    candidates: StoredCandidates | None = None
    baseline: list[float] | None = None  # in box coordinates
    batch_size: int = 1
    concurrent_control: bool = False
    has_earlier_baseline: bool = False  # if true, the log does not start with the baseline

    @classmethod
    def from_problem(cls, problem: OptimizationProblem) -> Self:
        """Record the declaration of `problem`, without its warm-start rows and prior."""
        task = problem.task
        has_earlier_baseline = task.baseline is not None and problem.history.has_control
        if has_earlier_baseline and not task.concurrent_control:  # no logged row resolves the thresholds
            task = adjust_history(problem, problem.history[:0])[0]
        factors = {
            name: factor.model_dump(exclude_defaults=True) for name, factor in task.space.factors.items()
        }
        return cls(
            factors=json.loads(json.dumps(factors, default=str)),
            constraints=list(map(_format_constraint, task.constraints)),
            rules=problem.rule_texts,
            noisy=task.noisy,
            description=task.description,
            candidates=StoredCandidates.from_candidates(problem.candidates) if problem.candidates else None,
            baseline=None if task.baseline is None else task.baseline.tolist(),
            batch_size=int(task.batch_size) if task.concurrent_control else 1,
            concurrent_control=task.concurrent_control,
            has_earlier_baseline=has_earlier_baseline,
        )

    @classmethod
    def load_sidecar(cls, log_path: Path) -> Self | None:
        """Return the metadata of the log at `log_path`, or None if it has no sidecar file."""
        if not (sidecar_path := Path(f"{log_path}.json")).exists():
            return None
        text = read_text(sidecar_path, _MAX_SIDECAR_BYTES)
        try:
            return cls.model_validate_json(text)
        except ValueError:
            raise InputError(
                f"{sidecar_path} is not valid log metadata. Move or delete it: {log_path} opens without it."
            ) from None

    def save_sidecar(self, log_path: Path) -> None:
        """Write the sidecar file of the log at `log_path` atomically, unless it is up to date."""
        if self != self.load_sidecar(log_path):
            text = self.model_dump_json(indent=1, exclude_defaults=True) + "\n"
            write_atomically(Path(f"{log_path}.json"), text)
