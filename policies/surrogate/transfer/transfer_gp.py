"""The model of a new task under the hierarchical prior, averaged over hypotheses about task similarity.

    s warp(y) = constant + β m(u) + f(u) + noise

m is the source tasks' mean function. Each `SimilarityHypothesis` sets the prior of β and the covariance of f.
"""

import numpy as np

from bbo_env.policies.surrogate.config import TransferConfig
from bbo_env.policies.surrogate.learned_kernel import LearnedKernel
from bbo_env.policies.surrogate.likelihood import (
    compute_scaled_log_likelihood,
    estimate_output_scale,
    resample_systematically,
)
from bbo_env.policies.surrogate.output_transforms import OutputWarps
from bbo_env.policies.surrogate.posterior import PriorFunction
from bbo_env.policies.surrogate.transfer.hierarchical_prior import HierarchicalGPPrior, PriorFeatures
from bbo_env.policies.surrogate.transfer.output_transforms import Standardize
from bbo_env.space import Array, Mask


class TransferGP:
    """A `GPEnsemble` over similarity, noise and warp. Its likelihood is comparable to `AdditiveGP`'s.

    Args:
        x: The new task's observed points, shape (n, dim), in normalised coordinates.
        warps: The warped observations at `x`.
    """

    def __init__(
        self, source_prior: HierarchicalGPPrior, x: Array, warps: OutputWarps, config: TransferConfig
    ) -> None:
        self._source_prior = source_prior
        self._independent_kernel = LearnedKernel.from_prior_medians(
            source_prior.kernel.is_categorical, config.kernel
        )
        self._constant_variance = config.constant_variance
        self._sign = warps.scaler.sign
        features = source_prior.compute_features(x)
        self._mean_offset = features.mean.mean()

        # There is one model for each pair of a similarity hypothesis and a noise hypothesis.
        hypotheses = [
            hypothesis for hypothesis in config.similarity_hypotheses for _ in config.noise_hypotheses
        ]
        probabilities = np.array([[hypothesis.probability] for hypothesis in hypotheses])
        mean_weights = np.array([[hypothesis.mean_weight] for hypothesis in hypotheses])
        variances = np.array([hypothesis.variances for hypothesis in hypotheses])
        shares_scale = np.array([[hypothesis.shares_scale] for hypothesis in hypotheses])
        noise_variances = np.tile(
            np.array(config.noise_hypotheses) @ (source_prior.noise_variance, 1),
            len(config.similarity_hypotheses),
        )

        covariance = np.tensordot(variances, self._compute_kernels(features, features), 1)
        covariance += config.constant_variance
        covariance += noise_variances[:, None, None] * np.diag(np.median(warps.relative_noise, axis=0))
        cholesky = np.linalg.cholesky(covariance)
        warp_means = warps.values.mean(axis=1, keepdims=True)
        warp_count = len(warp_means)
        columns = np.column_stack([(warps.values - warp_means).T, self._compute_source_mean(features)])
        whitened = np.linalg.solve(cholesky, columns[None]).mT
        values, mean = whitened[:, :warp_count], whitened[:, warp_count:] * mean_weights[..., None]

        fitted_scale = estimate_output_scale(np.vecdot(values, values), np.vecdot(values, mean), len(x))
        source_scale, matches_source = _match_source_scale(source_prior.shared_transform, warps)
        is_scale_fixed = shares_scale & matches_source
        scale = np.where(is_scale_fixed, source_scale, fitted_scale)
        log_joint = compute_scaled_log_likelihood(scale, values, mean, cholesky, config.constant_variance)
        log_joint += warps.log_jacobian
        log_priors = np.log(probabilities / len(config.noise_hypotheses) / warp_count)
        log_joint += config.shared_scale_log_odds * is_scale_fixed + log_priors
        self.log_marginal_likelihood = float(np.logaddexp.reduce(log_joint, axis=None))

        # Resampling, unlike taking the best few, keeps near-duplicates from displacing a probable hypothesis.
        order = np.argsort(-log_joint, axis=None)
        cumulative = np.exp(log_joint.ravel()[order] - self.log_marginal_likelihood).cumsum()
        resampled = order[resample_systematically(cumulative, 1.0, config.member_count)]
        members, counts = np.unique(resampled, return_counts=True)
        model_indices, self.warp_indices = np.divmod(members, warp_count)
        self.weights = counts / config.member_count
        self._mean_weights = mean_weights[model_indices]
        self._variances = variances[model_indices]
        self._warp_means = warp_means[self.warp_indices]
        self._output_scale = scale[model_indices, self.warp_indices, None]
        self.noise_variance = np.maximum(
            noise_variances[model_indices] / self._output_scale[:, 0] ** 2,
            warps.min_noise_variance[self.warp_indices],
        )

    def build_prior(self, reference_points: Array) -> PriorFunction:
        """Return the members' prior, with covariances relative to `reference_points`, shape (n, dim)."""
        reference_features = self._source_prior.compute_features(reference_points)
        variances = self._variances / self._output_scale**2
        constant_variance = self._constant_variance / self._output_scale**2

        def evaluate_prior(points: Array) -> tuple[Array, Array, Array]:
            features = self._source_prior.compute_features(points)
            source_mean = self._compute_source_mean(features)
            kernel_diagonals = [
                source_mean**2,
                np.vecdot(features.task_deviations, features.task_deviations),
                self._source_prior.compute_unobserved_variance(features),
                np.full(len(points), self._independent_kernel.variance),
            ]
            kernels = self._compute_kernels(features, reference_features)
            return (
                self._warp_means + self._mean_weights * source_mean / self._output_scale,
                variances @ kernel_diagonals + constant_variance,
                np.tensordot(variances, kernels, 1) + constant_variance[..., None],
            )

        return evaluate_prior

    def _compute_source_mean(self, features: PriorFeatures) -> Array:
        """Return m(u), centred on the observed points and signed so that lower is better."""
        return self._sign * (features.mean - self._mean_offset)

    def _compute_kernels(self, first: PriorFeatures, second: PriorFeatures) -> Array:
        """Return the kernels that `SimilarityHypothesis.variances` multiply, shape (4, n, m)."""
        return np.array(
            [
                np.outer(self._compute_source_mean(first), self._compute_source_mean(second)),
                first.task_deviations @ second.task_deviations.T,
                self._source_prior.compute_unobserved_covariance(first, second),
                self._independent_kernel.compute_covariance(first.inputs, second.inputs),
            ]
        )


def _match_source_scale(shared_transform: Standardize | None, warps: OutputWarps) -> tuple[Array, Mask]:
    """Compare each warp with the source tasks' output transform.

    Returns:
        The scale that converts each warp to the source tasks' units, and a mask of the closest warp, each of
        shape (warps,). The mask is empty if `shared_transform` is None or undefined for the observations.
    """
    values = warps.unwarp_values(warps.values[0], 0)
    if shared_transform is None or (shared_transform.is_log and values.min() <= 0):
        return np.ones(len(warps.values)), np.zeros(len(warps.values), bool)
    transformed = warps.scaler.sign * shared_transform(values)
    centred = warps.values - warps.values.mean(axis=1, keepdims=True)
    scales = transformed.std() / centred.std(axis=1)
    max_errors = np.abs(scales[:, None] * centred - (transformed - transformed.mean())).max(axis=1)
    return scales, np.arange(len(max_errors)) == max_errors.argmin()
