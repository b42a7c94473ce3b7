"""The child process's side of the `exec:` protocol, for optimisers that work on the unit cube."""

import json
import sys
from collections.abc import Callable
from typing import Protocol


class UnitCubeOptimizer(Protocol):
    """An ask-and-tell optimiser on the unit cube. A `value` of None is a failed evaluation."""

    def tell(self, point: list[float], value: float | None) -> None: ...

    def ask(self) -> list[float]: ...


def serve(make_optimizer: Callable[[int, int], UnitCubeOptimizer]) -> None:
    """Answer requests until stdin ends, starting at the centre.

    Args:
        make_optimizer: Builds the optimiser from `(dim, seed)`.
    """
    reply_stream, sys.stdout = sys.stdout, sys.stderr  # whatever a library prints must not be read as a reply
    optimizer, result_count = None, 0
    for line in sys.stdin:
        request = json.loads(line)
        bounds = list(zip(request["lower"], request["upper"], strict=True))
        optimizer = optimizer or make_optimizer(len(bounds), request["seed"] % 2**31)
        for x, y in zip(request["x"][result_count:], request["y"][result_count:], strict=True):
            unit_point = [(v - low) / (high - low or 1) for v, (low, high) in zip(x, bounds, strict=True)]
            optimizer.tell([min(max(u, 0.0), 1.0) for u in unit_point], y)
        result_count = len(request["x"])
        unit_point = optimizer.ask() if result_count else [0.5] * len(bounds)
        point = [low + u * (high - low) for u, (low, high) in zip(unit_point, bounds, strict=True)]
        print(json.dumps({"points": [point]}), file=reply_stream, flush=True)
