"""Pareto fronts of loss matrices, and diverse subsets of them."""

import numpy as np
from numpy.typing import NDArray
lazy from moocore import is_nondominated

from bbo_env.space import Array


def find_pareto_front(losses: Array) -> NDArray[np.intp]:
    """Return the indices of the non-dominated rows, in lexicographic order of their losses.

    Of equal rows, only the first is returned.

    Args:
        losses: Shape (n, goal_count). Lower is better.
    """
    order = np.lexsort(losses.T[::-1])
    if losses.shape[1] == 1 or len(losses) <= 1:
        return order[:1]
    return order[is_nondominated(losses)[order]]


def select_diverse_subset(losses: Array, count: int) -> list[int]:
    """Return the indices of up to `count` members of a Pareto front, by farthest-point sampling.

    The first is the most balanced member: it minimises the augmented Chebyshev distance to the ideal point.

    Args:
        losses: The front, shape (n, goal_count). Each goal is normalised by its range.
        count: The maximum number of members.
    """
    normalized = (losses - losses.min(axis=0)) / np.maximum(np.ptp(losses, axis=0), 1e-300)
    selected = [int((normalized.max(axis=1) + 0.01 * normalized.sum(axis=1)).argmin())]
    min_distances = np.full(len(normalized), np.inf)
    while len(selected) < min(count, len(normalized)):
        min_distances = np.minimum(
            min_distances, np.square(normalized - normalized[selected[-1]]).sum(axis=1)
        )
        selected.append(int(min_distances.argmax()))
    return selected
