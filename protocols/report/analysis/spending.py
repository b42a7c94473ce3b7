"""Totals of model calls, tokens and dollars, by stage and arm."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bbo_env.protocols.store.records import ModelCall


@dataclass
class SpendingTotals:
    """The totals of one stage or arm. The field names are JSON keys and CSV columns.

    Token counts and `dollars` sum the known values, and are None if no value is known.

    Attributes:
        unmetered: Number of calls without token counts.
        unpriced: Number of calls without a price.
    """

    stage: str
    arm: str = ""
    calls: int = 0
    discarded: int = 0
    unmetered: int = 0
    unpriced: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    thinking_tokens: int | None = None
    dollars: float | None = None

    def add_call(self, call: ModelCall) -> None:
        """Add `call` to the totals. It counts as unpriced if its price would make `dollars` non-finite."""
        usage = call.reply.usage
        self.calls += 1
        self.discarded += call.discarded
        self.unmetered += usage is None
        if usage is not None:
            self.input_tokens = (self.input_tokens or 0) + usage.input_tokens
            self.output_tokens = (self.output_tokens or 0) + usage.output_tokens
            self.thinking_tokens = (self.thinking_tokens or 0) + usage.thinking_tokens
        if call.dollars is not None and math.isfinite(total := (self.dollars or 0) + call.dollars):
            self.dollars = total
        else:
            self.unpriced += 1


def aggregate_spending(calls: Iterable[ModelCall]) -> list[SpendingTotals]:
    """Return the totals of each stage and each evaluated arm, then the grand total. Empty without `calls`."""
    groups: dict[tuple[str, str], SpendingTotals] = {}
    grand_total = SpendingTotals("total")
    for call in calls:
        key = call.stage, call.arm if call.stage == "evaluate" else ""
        groups.setdefault(key, SpendingTotals(*key)).add_call(call)
        grand_total.add_call(call)
    # Arms are sorted by name, because the order of their calls is nondeterministic.
    return [*sorted(groups.values(), key=lambda totals: totals.arm), grand_total] if groups else []
