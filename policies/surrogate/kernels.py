"""The covariance functions that all Gaussian processes of this package are composed of."""

from collections.abc import Sequence

import numpy as np

from bbo_env.space import Array, Mask


def compute_matern52(squared_distances: Array) -> tuple[Array, Array]:
    """Return the Matern-5/2 correlation, and its derivative with respect to the squared distance.

    Args:
        squared_distances: r², already divided by the squared length scale; any shape.
    """
    # With s = sqrt(5 r²):  k = (1 + s + s² / 3) exp(-s),  dk/dr² = -5/6 (1 + s) exp(-s).
    # The arrays are large, so they are updated in place.
    scaled_squares = 5 * squared_distances
    derivative = np.sqrt(scaled_squares)
    correlation = np.exp(-derivative)
    derivative += 1
    derivative *= correlation
    correlation *= scaled_squares
    correlation /= 3
    correlation += derivative
    derivative *= -5 / 6
    return correlation, derivative


def compute_rational_quadratic(squared_distances: Array, length: float, out: Array | None = None) -> Array:
    """Return the rational-quadratic correlation k = l² / (l² + r²), written to `out` if it is given."""
    denominator = np.add(squared_distances, length**2, out=out)
    return np.divide(length**2, denominator, out=denominator)


def compute_squared_exponential(differences: Array, length: float) -> Array:
    """Return the squared-exponential correlation k = exp(-(d / l)² / 2) of scalar `differences`."""
    return np.exp(-np.square(differences / length) / 2)


def compute_brownian_covariance(times: Array) -> Array:
    """Return the covariance k = min(t, t') of a random walk at non-negative `times`, shape (n, n)."""
    return np.minimum.outer(times, times)


def compute_squared_differences(x1: Array, x2: Array, out: Array | None = None) -> Array:
    """Return the squared differences in each factor, shape (dim, n, m), of points (n, dim) and (m, dim)."""
    differences = np.subtract(x1.T[:, :, None], x2.T[:, None], out=out)
    return np.square(differences, out=differences)


def compute_pairwise_terms(
    x1: Array,
    x2: Array,
    is_categorical: Mask,
    lengths: Sequence[float],
    categorical_distance: float = 1.0,
    out: Array | None = None,
) -> Array:
    """Compute the per-factor terms of a kernel that do not depend on its fitted hyperparameters.

    Args:
        x1: Points, shape (n, dim).
        x2: Points, shape (m, dim).
        is_categorical: Shape (dim,). The correlation in such a factor is 1 for equal levels, and otherwise 0.
        lengths: The length scales of the rational-quadratic kernels.
        categorical_distance: The squared distance between two different levels.
        out: An optional buffer for the result.

    Returns:
        Shape (len(lengths) + 1, dim, n, m): the correlations for each length, then the squared distances.
    """
    terms = np.empty((len(lengths) + 1, len(is_categorical), len(x1), len(x2))) if out is None else out
    correlations, squared_distances = terms[: len(lengths)], terms[len(lengths)]
    # Column-major inputs make the innermost loop contiguous.
    compute_squared_differences(np.asfortranarray(x1), np.asfortranarray(x2), out=squared_distances)
    for length, correlation in zip(lengths, correlations, strict=True):
        compute_rational_quadratic(squared_distances, length, out=correlation)
    for column in is_categorical.nonzero()[0]:
        is_same_level = squared_distances[column] == 0
        correlations[:, column] = is_same_level
        squared_distances[column] = categorical_distance * ~is_same_level
    return terms
