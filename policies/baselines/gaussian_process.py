"""Gaussian-process regression with a Matern-5/2 kernel, on the unit cube."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from bbo_env.space import Array

NOISE_VARIANCE = 1e-4  # relative to the signal variance
LENGTHSCALE_GRID = np.geomspace(0.05, 2.0, 9)


def compute_matern52(distance: Array) -> Array:
    """Compute the Matern-5/2 correlation at each `distance`, given in lengthscales."""
    r = np.sqrt(5) * distance
    return (1 + r + r * r / 3) * np.exp(-r)


class MaternGP:
    """A Gaussian process whose lengthscales maximise the marginal likelihood.

    Args:
        x: Training inputs in the unit cube, shape (n, dim).
        y: Training targets, shape (n,).
        ard: Fit one lengthscale per axis (automatic relevance determination), starting from the best
            isotropic value in `LENGTHSCALE_GRID`.
    """

    def __init__(self, x: Array, y: Array, *, ard: bool = False) -> None:
        self._x = x
        self._y_scale = np.abs(y).max() or 1.0  # prevents overflow and underflow when values are squared
        self._y_mean = (y / self._y_scale).mean()
        self._y_std = (y / self._y_scale).std() or 1.0
        self._y = self.standardize_values(y)
        isotropic_candidates = (np.full(x.shape[1], lengthscale) for lengthscale in LENGTHSCALE_GRID)
        self.lengthscales = min(isotropic_candidates, key=self._factorize_kernel)
        if ard:
            bounds = [(np.log(LENGTHSCALE_GRID[0]), np.log(LENGTHSCALE_GRID[-1]))] * x.shape[1]
            result = minimize(
                self._compute_loss_and_gradient,
                np.log(self.lengthscales),
                jac=True,
                bounds=bounds,
                options={"maxiter": 20},
            )
            self.lengthscales = np.exp(result.x)
        self._factorize_kernel(self.lengthscales)

    def standardize_values(self, y: Array | float) -> Array:
        """Convert `y` to the standardised units of the predictions."""
        return (np.asarray(y) / self._y_scale - self._y_mean) / self._y_std

    def condition_on_pending(self, points: Array) -> None:
        """Add `points`, shape (m, dim), with their posterior means as observations (kriging believer)."""
        if len(points):
            self._y = np.append(self._y, self.predict(points)[0])
            self._x = np.vstack([self._x, points])
            self._factorize_kernel(self.lengthscales)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the standardised posterior mean and standard deviation at `points`, shape (m, dim)."""
        mean, whitened = self._compute_posterior_terms(points)
        return mean, np.sqrt(self._signal_variance * np.maximum(1 - (whitened**2).sum(axis=0), 1e-12))

    def sample_posterior(self, points: Array, rng: np.random.Generator) -> Array:
        """Draw one standardised sample from the joint posterior at `points`, shape (m, dim)."""
        mean, whitened = self._compute_posterior_terms(points)
        scaled = points / self.lengthscales
        jitter = 1e-8 * np.eye(len(points))
        covariance = compute_matern52(cdist(scaled, scaled)) - whitened.T @ whitened + jitter
        covariance_factor = np.sqrt(self._signal_variance) * cholesky(covariance, lower=True)
        return mean + covariance_factor @ rng.normal(size=len(points))

    def _compute_posterior_terms(self, points: Array) -> tuple[Array, Array]:
        """Return the posterior mean, and the whitened cross-covariance L^-1 K(x, points), shape (n, m)."""
        cross_covariance = compute_matern52(cdist(self._x / self.lengthscales, points / self.lengthscales))
        return self._alpha @ cross_covariance, solve_triangular(self._cholesky, cross_covariance, lower=True)

    def _factorize_kernel(self, lengthscales: Array) -> float:
        """Store the Cholesky factor of the kernel matrix for `lengthscales`.

        Returns:
            The negative log marginal likelihood up to a constant, with the signal variance profiled out.
        """
        row_count = len(self._y)
        self._distances = cdist(self._x / lengthscales, self._x / lengthscales)
        kernel_matrix = compute_matern52(self._distances) + NOISE_VARIANCE * np.eye(row_count)
        self._cholesky = cholesky(kernel_matrix, lower=True)
        self._alpha = cho_solve((self._cholesky, True), self._y)
        self._signal_variance = max(self._y @ self._alpha / row_count, 1e-12)
        return row_count / 2 * np.log(self._signal_variance) + np.log(self._cholesky.diagonal()).sum()

    def _compute_loss_and_gradient(self, log_lengthscales: Array) -> tuple[float, Array]:
        """Return the negative log marginal likelihood and its gradient in `log_lengthscales`."""
        # d loss = tr(W dK) / 2, where W = K^-1 - alpha alpha' / signal_variance
        # and dK / d log l = 5/3 (1 + r) exp(-r) (dx / l)^2.
        loss = self._factorize_kernel(np.exp(log_lengthscales))
        kernel_inverse = cho_solve((self._cholesky, True), np.eye(len(self._y)))
        r = np.sqrt(5) * self._distances
        scaled = self._x / np.exp(log_lengthscales)
        kernel_gradient = kernel_inverse - np.outer(self._alpha, self._alpha) / self._signal_variance
        weights = kernel_gradient * 5 / 3 * (1 + r) * np.exp(-r)
        return loss, weights.sum(axis=1) @ scaled**2 - (scaled * (weights @ scaled)).sum(axis=0)
