"""Nearest-candidate projection without replacement: equation 3 of the paper."""

import numpy as np
from scipy.spatial import KDTree

from bbo_env.space import Array, Mask, Space

TIE_TOLERANCE = 1e-9  # distances this close count as equal, so that rounding error never breaks a tie


class NearestCandidateIndex:
    """A k-d tree over `candidates` (n, dim) in the unit cube.

    The caller owns the mask of available candidates, so all instances of a problem can share one index.
    """

    def __init__(self, space: Space, candidates: Array) -> None:
        self._space = space
        self._tree = KDTree(space.to_unit(candidates), leafsize=32, balanced_tree=False, compact_nodes=False)

    def take_nearest(self, proposal: Array, available: Mask) -> int:
        """Return the index of the nearest available candidate, and clear it in `available`."""
        index = self.find_nearest(proposal, available)
        available[index] = False
        return index

    def find_nearest(self, proposal: Array, available: Mask) -> int:
        """Return the index of the available candidate nearest to `proposal`; the lowest index in a tie."""
        unit_point = self._space.to_unit(proposal)
        neighbor_count = 8
        while True:
            ranks = np.arange(1, min(neighbor_count, self._tree.n) + 1)
            distances, indices = self._tree.query(unit_point, k=ranks)
            max_distance = distances[available[indices]].min(initial=np.inf) + TIE_TOLERANCE
            if distances[-1] > max_distance or neighbor_count >= self._tree.n:
                break
            neighbor_count *= 8
        return int(indices[available[indices] & (distances <= max_distance)].min())
