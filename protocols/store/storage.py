"""Crash-safe files: JSON documents that are replaced atomically, and append-only journals."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from bbo_env.errors import InputError
from bbo_env.io import compute_digest, to_canonical_json, write_atomically
from bbo_env.schema import Record, format_validation_error, read_text

MAX_DOCUMENT_BYTES = 100_000_000
MAX_LINE_BYTES = 300_000_000
_CHECKSUM_SUFFIX = b',"check":"%s"}\n'
_CHECKSUM_SUFFIX_BYTES = len(_CHECKSUM_SUFFIX % (b"0" * 16))


class CorruptFileError(InputError):
    """A stored file fails its checksum or schema validation."""


class JsonDocument[R: Record]:
    """A JSON file that stores one record of `record_type`."""

    def __init__(self, path: Path, record_type: type[R]) -> None:
        self.path = path
        self._record_type = record_type

    def read(self) -> R | None:
        """Return the record, or None if the file does not exist."""
        if not self.path.is_file():
            return None
        try:
            return self._record_type.model_validate_json(read_text(self.path, MAX_DOCUMENT_BYTES))
        except ValidationError as error:
            raise CorruptFileError(f"{self.path} is damaged: {format_validation_error(error)}") from None

    def write(self, record: R) -> None:
        """Replace the file atomically with the canonical JSON of `record`."""
        write_atomically(self.path, to_canonical_json(record.model_dump(mode="json")))


class Journal[R: Record]:
    """An append-only JSON Lines file of `record_type` records, each line ending in its checksum.

    A last line without a newline is a partial write, and is ignored.
    """

    def __init__(self, path: Path, record_type: type[R]) -> None:
        self.path = path
        self._record_type = record_type

    def __iter__(self) -> Iterator[R]:
        for line_number, line in enumerate(self.iter_lines(), 1):
            yield self.decode_line(line, line_number)

    def iter_lines(self) -> Iterator[bytes]:
        """Yield the complete lines. Raises `CorruptFileError` at one that fails its checksum."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise CorruptFileError(
                        f"{self.path}, line {line_number}, is over the limit of {MAX_LINE_BYTES:,} bytes."
                    )
                if not line.endswith(b"\n"):
                    return
                if line != _append_checksum(line[:-_CHECKSUM_SUFFIX_BYTES]):
                    raise CorruptFileError(
                        f"{self.path}, line {line_number}, was changed: it fails its checksum."
                    )
                yield line

    def decode_line(self, line: bytes, line_number: int = 0) -> R:
        """Parse a line from `iter_lines`. `line_number` is used in the error message only."""
        try:
            return self._record_type.model_validate_json(line[:-_CHECKSUM_SUFFIX_BYTES] + b"}")
        except ValidationError as error:
            raise CorruptFileError(
                f"{self.path}, line {line_number}, is damaged: {format_validation_error(error)}"
            ) from None

    def truncate_partial_line(self) -> int:
        """Remove a partial last line, and return the number of complete lines. Call it before `append`."""
        line_count = complete_bytes = 0
        for line in self.iter_lines():
            line_count += 1
            complete_bytes += len(line)
        if self.path.is_file() and self.path.stat().st_size > complete_bytes:
            os.truncate(self.path, complete_bytes)
        return line_count

    def append(self, records: Sequence[R]) -> int:
        """Append `records` in one write, and return the byte offset of the first."""
        lines = (
            _append_checksum(record.model_dump_json(exclude_defaults=True).encode()[:-1])
            for record in records
        )
        self.path.touch()
        offset = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(b"".join(lines))
        except OSError:
            os.truncate(self.path, offset)  # another thread must not append after a partial line
            raise
        return offset

    def read_at(self, offset: int) -> R:
        """Return the record whose line starts at the byte `offset`."""
        with self.path.open("rb") as file:
            file.seek(offset)
            return self.decode_line(file.readline())


def _append_checksum(body: bytes) -> bytes:
    """Complete `body`, a JSON object without its closing brace, with a checksum field and a newline."""
    return body + _CHECKSUM_SUFFIX % compute_digest(body)[:16].encode()
