"""The environment that serves a table of past experiments as a benchmark."""

import logging
import multiprocessing
import os
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from bbo_env.env import BlackBoxEnv, Instance
from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.history import History
from bbo_env.space import Array, Mask, Space
from bbo_env.space.nearest_neighbors import NearestCandidateIndex
from bbo_env.splits import SPLITS, RowPartition, RowSelection, get_active_selection
from bbo_env.tables.benchmark.load import BenchmarkTable, TaskPool
from bbo_env.tables.reading.versions import READER_VERSION, get_reader_config
from bbo_env.tables.spec import TableSpec
from bbo_env.task import make_task

_MAX_RESAMPLE_ATTEMPTS = 1000


@dataclass(frozen=True)
class RowSubset:
    """The rows of a table that one `RowSelection` selects. Row numbers refer to the sheet `sheet_id`."""

    rows: RowPartition
    pools: list[TaskPool]
    space: Space
    related: History | None
    sheet_id: str
    candidate_row_numbers: NDArray[np.intp]
    related_row_numbers: NDArray[np.intp]

    @cached_property
    def neighbor_indexes(self) -> list[NearestCandidateIndex]:
        """One nearest-neighbour index per pool, built lazily after a large table's rows have been freed."""
        return [NearestCandidateIndex(self.space, pool.candidates.x) for pool in self.pools]


class CandidateListEnv(BlackBoxEnv):
    """Evaluates the nearest remaining candidate to each proposal, without replacement.

    An instance is a bootstrap sample of the rows, or of the rows of one of `tasks`.

    Args:
        spec: Path of the table's spec.
        budget: Number of evaluations per episode; 20 by default.
        rows: The partition to serve. "bench" is the development half if the table is large enough to be
            split, and otherwise all rows. A split overrides it: that of `select_rows`, or that of an
            environment which draws from this one.
        reader_version: Read the table as the runs of this format did.
        batch_size: Number of evaluations per step; 1 by default.

    Attributes:
        rows: The partition that is served.
        fingerprint: The SHA-256 of the table, the spec and the prior.
        notes: Messages for the user, such as the counts of excluded rows.
    """

    resampled = True
    subset: RowSubset

    def __init__(
        self,
        spec: str | os.PathLike[str],
        budget: int | None = None,
        rows: RowPartition = "all",
        reader_version: int = READER_VERSION,
        batch_size: int | None = None,
    ) -> None:
        if rows not in get_args(RowPartition):
            raise make_unknown_name_error("rows", rows, get_args(RowPartition))
        self.spec_path = Path(spec)
        self.table_spec = TableSpec.from_file(self.spec_path)
        self._spec_directory = self.spec_path.parent.absolute()
        self._reader_version = reader_version
        selection = self._resolve_selection(get_active_selection() or RowSelection(rows))
        table = self._read_table(selection)
        config = table.optimization_config
        task = make_task(table.space, budget, batch_size)
        self._budget = task.budget
        self._constraints = config.constraints
        super().__init__(
            replace(
                task,
                constraints=self._constraints,
                projected=True,
                goals=config.goals,
                has_candidate_list=True,
                is_experimental=True,
                prior=table.prior,
                description=self.table_spec.description,
            )
        )
        self.maximize = config.goals[0].direction == "max"
        self.fingerprint = table.fingerprint
        self.notes = table.notes
        self.units = table.units
        self._subsets = {selection: self._build_subset(table, selection.rows)}
        self._activate_subset(selection)
        has_relative_constraints = self.table_spec.parsed_constraints != self._constraints
        if self.table_spec.time and self.rows == "all" and not has_relative_constraints:
            self.notes.append("`time` does not apply: it divides the table, and all rows are used.")
        for note in self.notes:
            _log_note_once(note)

    def select_rows(self, selection: RowSelection) -> None:
        """Serve only the rows of `selection`. Raises `InputError` if they are too few for the budget."""
        self._activate_subset(self._resolve_selection(selection))
        super().select_rows(selection)

    def task_of(self, seed: int) -> str:
        """Return the task name of instance `seed`, or "" if the spec has no `tasks`."""
        return self._pools[self._get_pool_index(seed)].task_name

    def draw(self, seed: int) -> Instance:
        """Draw the bootstrap sample of instance `seed`."""
        if selection := get_active_selection():
            self._activate_subset(self._resolve_selection(selection))
        pool_index = self._get_pool_index(seed)
        pool, neighbor_index = self._pools[pool_index], self.subset.neighbor_indexes[pool_index]
        is_available, outcomes, is_feasible = self._draw_valid_sample(pool, np.random.default_rng(seed))

        def evaluate_proposal(proposal: Array) -> tuple[Array, float, Array]:
            index = neighbor_index.take_nearest(proposal, is_available)
            return pool.candidates.x[index], outcomes[0, index], outcomes[1:, index]

        deployed_values = [] if pool.deployed is None else pool.deployed.y.tolist()
        values = np.append(outcomes[0].compress(is_feasible), deployed_values)
        optimum, worst = float(values.min()), float(values.max())
        if worst == optimum:  # failing to find the only feasible value must still incur regret
            worst += float(np.ptp(outcomes[0][is_available])) or 1.0
        fallback_value = deployed_values[0] if deployed_values else None
        return Instance(evaluate_proposal, optimum, worst, fallback_value, worst - optimum or 1.0)

    def _resolve_selection(self, selection: RowSelection) -> RowSelection:
        return RowSelection(selection.rows, selection.reader_version or self._reader_version)

    def _read_table(self, selection: RowSelection) -> BenchmarkTable:
        assert selection.reader_version
        # Messages quote the path, so it stays relative unless the working directory has changed.
        is_same_cwd = self.spec_path.parent.absolute() == self._spec_directory
        directory = self.spec_path.parent if is_same_cwd else self._spec_directory
        reader_config = get_reader_config(selection.reader_version)
        return BenchmarkTable(self.table_spec, directory, reader_config, needs_split=selection.rows != "all")

    def _build_subset(self, table: BenchmarkTable, rows: RowPartition) -> RowSubset:
        rows, pools = self._select_pools(table, rows)
        half = rows if rows in ("development", "test") else None
        related, row_numbers = table.select_related_rows(half), table.get_row_numbers(half)
        return RowSubset(rows, pools, table.space, related, table.sheet_id, *row_numbers)

    def _activate_subset(self, selection: RowSelection) -> None:
        if selection not in self._subsets:
            table = self._read_table(selection)
            if table.fingerprint != self.fingerprint:
                raise InputError(f"The table of {self.spec_path} has changed since it was loaded.")
            self._subsets[selection] = self._build_subset(table, selection.rows)
        if (subset := self._subsets[selection]) is vars(self).get("subset"):
            return
        self.subset = subset
        self.rows = subset.rows
        self._pools = subset.pools
        self.tasks = tuple(pool.task_name for pool in subset.pools if pool.task_name)
        self.candidates = subset.pools[0].candidates
        earlier = None if self.tasks else subset.pools[0].deployed
        self.task = replace(self.task, earlier=earlier, related=subset.related)

    def _get_pool_index(self, seed: int) -> int:
        """Assign tasks round-robin within a split. Offsets between splits spread consecutive seeds too."""
        instance_index, split_index = divmod(seed, len(SPLITS))
        return (instance_index + split_index * len(self._pools) // len(SPLITS)) % len(self._pools)

    def _select_pools(self, table: BenchmarkTable, rows: RowPartition) -> tuple[RowPartition, list[TaskPool]]:
        """Return the resolved partition and its pools. "bench" needs both halves to be valid."""
        if rows != "bench":
            pools = table.build_pools(None if rows == "all" else rows)
            for pool in pools:
                self._validate_pool(pool, rows)
            return rows, pools
        try:
            self._select_pools(table, "test")
            return self._select_pools(table, "development")
        except InputError:
            return self._select_pools(table, "all")

    def _draw_valid_sample(self, pool: TaskPool, rng: np.random.Generator) -> tuple[Mask, Array, Mask]:
        """Resample until there are enough candidates for the budget, and at least one is feasible."""
        for _ in range(_MAX_RESAMPLE_ATTEMPTS):
            is_available, outcomes = pool.candidates.draw_bootstrap_sample(rng)
            is_feasible = is_available & (outcomes[1:] >= 0).all(axis=0)
            if np.count_nonzero(is_available) >= self._budget and is_feasible.any():
                return is_available, outcomes, is_feasible
        raise InputError(f"{self._describe_pool(pool, self.rows)} has too few feasible rows to resample.")

    def _validate_pool(self, pool: TaskPool, rows: RowPartition) -> None:
        budget, count, subject = self._budget, len(pool.candidates), self._describe_pool(pool, rows)
        # A bootstrap sample contains at least 63% of the settings in expectation.
        if count < 2 * budget:
            expected_size = pool.candidates.compute_expected_sample_size()
            if expected_size < budget - 1e-6:
                raise InputError(
                    f"{subject} is too small for a budget of {budget}: it has {count} different settings, "
                    f"and a resample holds about {int(expected_size)} of them. Add rows, or lower the budget."
                )
        slacks = pool.candidates.compute_mean_outcomes()[1][1:]
        if not (slacks >= 0).all(axis=0).any():
            details = ", ".join(
                f"{constraint} (the best is {constraint.recover_value(slack.max()):g})"
                for constraint, slack in zip(self._constraints, slacks, strict=True)
            )
            raise InputError(f"{subject} has no feasible row: none meets {details}.")

    def _describe_pool(self, pool: TaskPool, rows: RowPartition) -> str:
        if pool.task_name:
            return f"The task {pool.task_name!r} of {self.spec_path}"
        return f"{self.spec_path}" if rows == "all" else f"The {rows} half of {self.spec_path}"


@cache
def _log_note_once(note: str) -> None:
    if multiprocessing.parent_process() is None:  # in a worker, the parent process has already logged it
        logging.getLogger("bbo_env").warning(note)
