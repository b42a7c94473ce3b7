"""The array operations that differ between inference in NumPy and training in PyTorch."""

from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import expit, softmax

Tensor = Any  # a NumPy array or a PyTorch tensor


class Backend:
    """The network's weights and the NumPy implementation of its operations.

    Attributes:
        xp: The array module. The network calls only functions that are equivalent in both libraries.
        weights: The arrays of `weights.npz`, by name.
    """

    xp: ModuleType = np

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights

    def apply_layer(self, name: str, *inputs: Tensor) -> Tensor:
        """Apply the linear layer `name` to the concatenation of `inputs`."""
        return self.concatenate(*inputs) @ self.weights[name] + self.weights[f"{name} bias"]

    def concatenate(self, *parts: Tensor) -> Tensor:
        """Concatenate `parts` along the last axis."""
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts, -1)

    def build_features(self, *parts: Tensor) -> Tensor:
        """Concatenate `parts`, replace NaN by 0, and clip to the range of the training inputs."""
        return self.xp.nan_to_num(self.concatenate(*parts)).clip(-5, 5)

    def to_log_feature(self, magnitude: Tensor, offset: float = 1e-4) -> Tensor:
        """Return log(|magnitude| + offset) / 3, for a quantity that spans orders of magnitude."""
        return self.xp.log(abs(magnitude) + offset) / 3

    def stop_gradient(self, values: Tensor) -> Tensor:
        """Return `values`, which training treats as constants."""
        return values

    def clip_gradient(self, values: Tensor, relative_max_norm: float = 1.0) -> Tensor:
        """Return `values`. Training clips each episode's gradient here, at a multiple of the usual bound."""
        return values

    def sigmoid(self, values: Tensor) -> Tensor:
        """Apply the logistic function elementwise."""
        return expit(values)

    def silu(self, values: Tensor) -> Tensor:
        """Apply x * sigmoid(x) elementwise."""
        return values * expit(values)

    def softmax(self, values: Tensor, axis: int) -> Tensor:
        """Normalise exp(`values`) to sum to 1 along `axis`."""
        return softmax(values, axis)

    def solve_system(self, matrix: Tensor, vector: Tensor) -> Tensor:
        """Solve the linear systems with `matrix`, shape (..., n, n), and `vector`, shape (..., n)."""
        return np.linalg.solve(matrix, vector[..., None])[..., 0]

    def invert_matrix(self, matrix: Tensor) -> Tensor:
        """Return the inverse of each matrix, shape (..., n, n)."""
        return np.linalg.inv(matrix)

    def solve_covariance(self, covariance: Tensor, vector: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the precision matrix, the Cholesky factor's diagonal, and the precision times `vector`."""
        precision = np.linalg.inv(covariance)
        return precision, np.linalg.cholesky(covariance).diagonal(0, -2, -1), np.matvec(precision, vector)


def sum_last_axis(values: Tensor) -> Tensor:
    """Return the sum over the last axis, with shape (..., 1)."""
    return values.sum(-1, keepdims=True)


def average_last_axis(values: Tensor) -> Tensor:
    """Return the mean over the last axis, with shape (..., 1)."""
    return values.mean(-1, keepdims=True)


def normalize_vectors(vectors: Tensor) -> Tensor:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / (sum_last_axis(vectors * vectors) + 1e-20) ** 0.5


def apply_matrix(matrix: Tensor, vector: Tensor) -> Tensor:
    """Return the product of `matrix`, shape (..., m, n), and `vector`, shape (..., n)."""
    return (matrix * vector[..., None, :]).sum(-1)


def sum_products(first: Tensor, second: Tensor) -> Tensor:
    """Return the Frobenius inner product of two batches of matrices, with shape (..., 1)."""
    return (first * second).sum((-2, -1))[..., None]


def get_diagonal(matrix: Tensor) -> Tensor:
    """Return the diagonal of each matrix, shape (..., n)."""
    return matrix.diagonal(0, -2, -1)
