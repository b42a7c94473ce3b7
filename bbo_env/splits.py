"""The instance numbers and the table rows of each split, disjoint by construction."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, get_args

Split = Literal["bench", "practice", "gate", "test"]
SPLITS = get_args(Split)

RowPartition = Literal["all", "development", "test", "bench"]
SPLIT_ROWS: dict[Split, RowPartition] = {
    "bench": "bench",
    "practice": "development",
    "gate": "development",
    "test": "test",
}

MAX_INSTANCES = 1_000_000
# Modulo BBOB's 50,000 ids per split this is 1,001, so nearby seeds share no BBOB instance either.
_SEED_STRIDE = 1_001_001


def instance_numbers(split: Split, seed: int, count: int, start: int = 0) -> range:
    """Return `count` instance numbers of `split`. Each split has its own residue modulo 4.

    Args:
        split: The split to which the instances belong.
        seed: Selects a block of `MAX_INSTANCES` instances; blocks of different seeds are disjoint.
        count: The number of instances.
        start: The index of the first instance within the block.
    """
    first = len(SPLITS) * (seed * _SEED_STRIDE + start) + SPLITS.index(split)
    return range(first, first + len(SPLITS) * count, len(SPLITS))


@dataclass(frozen=True)
class RowSelection:
    """The partition of a table's rows to use. With `reader_version=None`, the table keeps its own version."""

    rows: RowPartition
    reader_version: int | None = None


_active_selection: ContextVar[RowSelection | None] = ContextVar("active_selection", default=None)


def get_active_selection() -> RowSelection | None:
    """Return the selection of the enclosing `apply_selection` block."""
    return _active_selection.get()


@contextmanager
def apply_selection(selection: RowSelection | None) -> Iterator[None]:
    """Apply `selection` to every table that is constructed or drawn from inside the block.

    This includes tables that the caller has no reference to, such as one inside a user's environment.
    """
    token = _active_selection.set(selection)
    try:
        yield
    finally:
        _active_selection.reset(token)
