"""The five trajectory signatures of the paper's appendix F."""

from typing import NamedTuple

import numpy as np

from bbo_env.space import Array

REFERENCE_BOX_WIDTH = 10.0  # distances are computed with every axis rescaled to [-5, 5]
LOCAL_RADIUS = 2.0
LATE_POINT_COUNT = 6


class TrajectorySignatures(NamedTuple):
    """Summary statistics of one episode's points. The field names are JSON keys.

    Attributes:
        step_length: Mean distance between consecutive points.
        step_variation: Coefficient of variation of that distance.
        near_share: Fraction of points within `LOCAL_RADIUS` of the incumbent at the time.
        late_distance: Mean distance from the incumbent over the last `LATE_POINT_COUNT` points.
        improvements: Number of points that improved on the incumbent.
    """

    step_length: float = np.nan
    step_variation: float = np.nan
    near_share: float = np.nan
    late_distance: float = np.nan
    improvements: float = np.nan


def compute_signatures(xs: Array, ys: Array) -> TrajectorySignatures:
    """Compute an episode's signatures, which are all NaN for fewer than two points.

    Args:
        xs: Evaluated points, shape (n, dim). The first is the initial incumbent.
        ys: Minimised values, shape (n,), with inf for failed and infeasible points.
    """
    if len(xs) < 2:
        return TrajectorySignatures()
    is_improvement = ys[1:] < np.minimum.accumulate(ys)[:-1]
    incumbent_indices = np.maximum.accumulate(np.append(0, is_improvement * np.arange(1, len(xs))))[:-1]
    step_lengths = np.linalg.norm(xs[1:] - xs[:-1], axis=1)
    incumbent_distances = np.linalg.norm(xs[1:] - xs[incumbent_indices], axis=1)
    mean_step_length = step_lengths.mean()
    return TrajectorySignatures(
        step_length=mean_step_length,
        step_variation=step_lengths.std() / mean_step_length if mean_step_length else np.nan,
        near_share=np.count_nonzero(incumbent_distances <= LOCAL_RADIUS) / len(incumbent_distances),
        late_distance=incumbent_distances[-LATE_POINT_COUNT:].mean(),
        improvements=int(is_improvement.sum()),
    )
