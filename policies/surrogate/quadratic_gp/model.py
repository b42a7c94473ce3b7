"""The model of a single basin of attraction: a power of a quadratic, which may be ill-conditioned."""

import numpy as np
from scipy.optimize import lsq_linear

from bbo_env.policies.surrogate.config import QuadraticGPConfig
from bbo_env.policies.surrogate.output_transforms import OutputWarps
from bbo_env.policies.surrogate.posterior import PriorFunction
from bbo_env.policies.surrogate.quadratic_gp.fit import (
    CATEGORICAL_VARIANCES,
    NOISE_VARIANCE,
    RESIDUAL_VARIANCES,
    SHEAR_VARIANCE,
    QuadraticFitBatch,
    compute_residual_kernels,
)
from bbo_env.policies.surrogate.quadratic_gp.mean_function import get_theta_indices
from bbo_env.space import Array, Mask

_INITIAL_EXTRA_NOISE_VARIANCE = 0.1
_EXTRA_NOISE_DECAY = 0.4  # per step
_INITIAL_STEP_SIZE = 0.8
_FINAL_STEP_SIZE = 0.6  # in the second half of the refinement steps


class QuadraticMeanGP:
    """A `GPEnsemble` of the fits with the highest marginal likelihood, each linearised at its mode.

    Args:
        x: The observed points, shape (n, dim), in normalised coordinates.
        is_categorical: Shape (dim,). Categorical factors enter only the residual GP.
        warps: The warped observations at `x`.
    """

    def __init__(self, x: Array, is_categorical: Mask, warps: OutputWarps, config: QuadraticGPConfig) -> None:
        self._fits = fits = QuadraticFitBatch(x, is_categorical, warps, config)
        self._is_categorical = is_categorical
        self._config = config
        self._best_point = x[warps.values[0].argmin()]
        initial_fit_count = len(fits.warp_indices)
        self._optimize_fits()

        log_likelihoods = fits.compute_log_likelihoods()
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max())
        self.log_marginal_likelihood = float(
            log_likelihoods.max() + np.log(likelihoods.sum() / initial_fit_count)
        )
        member_count = min(config.max_member_count, (likelihoods > config.min_relative_likelihood).sum())
        members = np.argsort(-likelihoods)[:member_count]
        fits.select_fits(members)
        fits.update_linearization()
        self.weights = likelihoods[members] / likelihoods[members].sum()
        self.warp_indices = fits.warp_indices
        self.noise_variance = fits.variances[:, NOISE_VARIANCE]

    def _optimize_fits(self) -> None:
        """Run the screening steps on all fits, and the refinement steps on the best of them."""
        fits, config = self._fits, self._config
        for step in range(config.screening_steps + config.refinement_steps):
            fits.update_linearization(_INITIAL_EXTRA_NOISE_VARIANCE * _EXTRA_NOISE_DECAY**step)
            screening_scores = fits.compute_log_likelihoods() if step == config.screening_steps - 1 else None
            is_early = step < config.screening_steps + config.refinement_steps // 2
            fits.step(_INITIAL_STEP_SIZE if is_early else _FINAL_STEP_SIZE)
            if screening_scores is not None:
                fits.select_fits(np.argsort(-screening_scores)[: config.refined_fit_count])
        fits.update_linearization()

    def build_prior(self, reference_points: Array) -> PriorFunction:
        """Return the members' prior, with covariances relative to `reference_points`, shape (n, dim)."""
        fits, is_categorical = self._fits, self._is_categorical
        reference_tangent = fits.compute_tangent(reference_points[:, ~is_categorical])
        shear_variance = fits.variances[:, SHEAR_VARIANCE, None]
        residual_variances = fits.variances[:, RESIDUAL_VARIANCES]
        total_residual_variance = residual_variances.sum(axis=1, keepdims=True)
        categorical_variance = fits.variances[:, CATEGORICAL_VARIANCES].sum(axis=1, keepdims=True)

        def evaluate_prior(points: Array) -> tuple[Array, Array, Array]:
            numeric_points = points[:, ~is_categorical]
            linearization = fits.linearize_at(numeric_points)
            mean, jacobian, gradient, offset = linearization.tangent
            covariance = np.add(*linearization.compute_covariances(reference_tangent))
            kernels = compute_residual_kernels(points, reference_points, is_categorical, self._config)
            covariance += (residual_variances @ kernels).reshape(covariance.shape)
            variance = np.vecdot(gradient, gradient) * np.vecdot(offset, offset) * shear_variance
            variance += np.vecdot(linearization.weighted_jacobian, jacobian) + total_residual_variance
            variance += categorical_variance * np.square(numeric_points).mean(axis=1)  # per-level slopes
            return mean, variance, covariance

        return evaluate_prior

    def sample_minimizers(self, rng: np.random.Generator, count: int) -> Array:
        """Return each member's minimiser within the bounds, and about `count` posterior samples around them.

        Categorical factors take their levels from the best observed point.
        """
        fits, centre_sd = self._fits, self._config.centre_sd
        dim, samples_per_member = fits.shear.shape[1], count // len(self.weights)
        indices = get_theta_indices(dim)
        # The centre's posterior covariance is σ² (I - σ² Jᵀ K⁻¹ J); these are its symmetric square roots.
        jacobian = centre_sd * fits.linearization.tangent.jacobian[..., indices.centre]
        eigenvalues, eigenvectors = np.linalg.eigh(
            np.eye(dim) - jacobian.mT @ fits.inverse_covariance @ jacobian
        )
        covariance_roots = (
            centre_sd * (eigenvectors * np.sqrt(np.abs(eigenvalues))[:, None]) @ eigenvectors.mT
        )

        numeric_points = []
        for theta, shear, covariance_root in zip(fits.theta, fits.shear, covariance_roots, strict=True):
            centre = theta[indices.centre]
            if np.abs(centre).max() > 1:
                hessian_root = (shear + np.eye(dim)) * np.exp(theta[indices.log_scales])
                centre = lsq_linear(hessian_root, hessian_root @ centre, (-1, 1), method="bvls").x
            deviations = rng.random((samples_per_member, 1)) * rng.normal(size=(samples_per_member, dim))
            numeric_points += [centre, centre + deviations @ covariance_root]
        minimizers = np.tile(self._best_point, (len(self.weights) * (samples_per_member + 1), 1))
        minimizers[:, ~self._is_categorical] = np.vstack(numeric_points)
        return minimizers
