"""The general-purpose model: an ensemble of additive Gaussian processes with a quadratic prior mean.

For a normalised point u, a warp w, an output scale s and a scale hⱼ for each factor j:

    s w(y) = Σⱼ hⱼ uⱼ² + f(u) + noise

f is a Gaussian process with the covariance that `additive_kernel` defines.
"""

import numpy as np

from bbo_env.policies.surrogate.additive_hyperparameters import (
    FACTOR_SCALES,
    INTERACTION_VARIANCE,
    MATERN_INVERSE_SQUARED_LENGTH,
    MATERN_VARIANCE,
    NOISE_VARIANCE,
    PER_FACTOR_VARIANCES,
    SIGNAL_VARIANCES,
    PriorOptions,
    sample_hyperparameters,
)
from bbo_env.policies.surrogate.additive_kernel import (
    LINEAR,
    PER_FACTOR_TERMS,
    QUADRATIC,
    RATIONAL_QUADRATIC_TERMS,
    SQUARED_DISTANCE,
    AdditiveKernelParameters,
    compute_additive_terms,
    evaluate_additive_kernel,
)
from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG, AdditiveGPConfig
from bbo_env.policies.surrogate.likelihood import (
    compute_covariance_gradient,
    compute_scaled_log_likelihood,
    estimate_output_scale,
    resample_systematically,
)
from bbo_env.policies.surrogate.output_transforms import OutputWarps
from bbo_env.policies.surrogate.posterior import PriorFunction
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_MIN_NOISE_VARIANCE = 1e-7
_RELATIVE_JITTER = 1e-11
_BORDER_VARIANCE = 1e30  # keeps the bordered covariance positive definite

# Rprop. The first two are in prior standard deviations.
_PRIOR_PERTURBATION = 0.4
_INITIAL_STEP_SIZE = 0.3
_STEP_DECREASE = 0.5
_STEP_INCREASE = 1.1
_MIN_STEP_COUNT = 5
_MAX_STEP_COUNT = 10
_ROWS_PER_EXTRA_STEP = 12


class AdditiveGP:
    """A `GPEnsemble` whose members are hyperprior samples, resampled by marginal likelihood.

    Construction gives `log_marginal_likelihood`; call `optimize_hyperparameters` before predicting. With
    `options.log_linear`, a positive factor has a second input column, its logarithm, and a member uses one
    of the two.

    Args:
        x: The observed points, shape (n, dim), in normalised coordinates.
        warps: The warped observations at `x`.
    """

    def __init__(
        self,
        normalized_space: NormalizedSpace,
        x: Array,
        warps: OutputWarps,
        options: PriorOptions,
        rng: np.random.Generator,
        config: AdditiveGPConfig = DEFAULT_SURROGATE_CONFIG.additive_gp,
    ) -> None:
        self._normalized_space = normalized_space
        self._row_count = len(x)
        self._warps = warps
        self._rng = rng
        self._config = config
        self._log_factors = np.flatnonzero(normalized_space.is_positive & options.log_linear)
        self._column_factors = np.append(np.arange(normalized_space.dim), self._log_factors)
        self._is_categorical = normalized_space.is_categorical[self._column_factors]
        inputs = self._append_log_columns(x)
        self._squared_inputs = self._square_inputs(inputs)
        self._terms = compute_additive_terms(inputs, inputs, self._is_categorical, config)

        samples = sample_hyperparameters(
            normalized_space.dim, self._log_factors, len(x), options, rng, config
        )
        self._is_column_active = samples.is_column_active
        log_likelihoods = self._compute_log_likelihoods(samples.log_hyperparameters) + warps.log_jacobian
        cumulative = np.exp(log_likelihoods - log_likelihoods.max()).ravel().cumsum()
        self.log_marginal_likelihood = float(log_likelihoods.max() + np.log(cumulative[-1] / len(cumulative)))

        selected = resample_systematically(cumulative, cumulative[-1], config.member_count)
        sample_indices, self.warp_indices = np.divmod(selected, len(warps.values))
        self._initial_log_hyperparameters = samples.log_hyperparameters[sample_indices]
        self._prior_sds = samples.prior_sds[sample_indices]
        self._is_column_active = samples.is_column_active[sample_indices]
        self.weights = np.full(config.member_count, 1 / config.member_count)

    def optimize_hyperparameters(self) -> None:
        """Maximise each member's log posterior by Rprop, which uses only the signs of the gradient.

        Each member's prior is centred on a perturbed copy of its own sample, so that the members remain as
        diverse as the data allow.
        """
        sds = self._prior_sds
        perturbation = _PRIOR_PERTURBATION * sds * self._rng.normal(size=sds.shape)
        log_hyperparameters = prior_mean = self._initial_log_hyperparameters + perturbation
        step_sizes, previous_signs = _INITIAL_STEP_SIZE * sds, np.zeros_like(sds)
        for _ in range(min(_MIN_STEP_COUNT + self._row_count // _ROWS_PER_EXTRA_STEP, _MAX_STEP_COUNT)):
            gradient = self._compute_gradient(log_hyperparameters)
            signs = np.sign(gradient - (log_hyperparameters - prior_mean) / sds**2)
            step_sizes = step_sizes * np.where(signs * previous_signs < 0, _STEP_DECREASE, _STEP_INCREASE)
            log_hyperparameters = log_hyperparameters + signs * step_sizes
            previous_signs = signs
        self._compute_gradient(log_hyperparameters)  # stores the final parameters and output scale
        self.noise_variance = self._parameters.noise_variance[:, 0] / self._output_scale[:, 0] ** 2

    def build_prior(self, reference_points: Array) -> PriorFunction:
        """Return the members' prior, with covariances relative to `reference_points`, shape (n, dim)."""
        reference_inputs = self._append_log_columns(reference_points)
        parameters, scale = self._parameters, self._output_scale
        variances = parameters.per_factor_variances
        stationary_variance = (
            variances[:, RATIONAL_QUADRATIC_TERMS].sum(axis=(1, 2))[:, None]
            + parameters.matern_variance
            + parameters.constant_variance
        )

        def evaluate_prior(points: Array) -> tuple[Array, Array, Array]:
            inputs = self._append_log_columns(points)
            squares = self._square_inputs(inputs)
            linear = np.where(self._is_categorical[:, None], 1.0, squares)
            variance = variances[:, LINEAR] @ linear + variances[:, QUADRATIC] @ squares**2
            variance += stationary_variance
            variance += parameters.interaction_variance * (parameters.factor_scales @ linear) ** 2
            terms = compute_additive_terms(inputs, reference_inputs, self._is_categorical, self._config)
            kernel = evaluate_additive_kernel(parameters, terms)
            covariance = (kernel.covariance / scale**2).reshape(len(scale), len(points), -1)
            return parameters.factor_scales @ squares / scale, variance / scale**2, covariance

        return evaluate_prior

    def _append_log_columns(self, points: Array) -> Array:
        if not len(self._log_factors):
            return points
        return np.hstack([points, self._normalized_space.to_log_scale(points)])

    def _square_inputs(self, inputs: Array) -> Array:
        """Return the basis functions uⱼ² of the prior mean, shape (columns, m); 0 for categorical columns."""
        return np.where(self._is_categorical, 0, inputs * inputs).T

    def _unpack_hyperparameters(self, log_hyperparameters: Array) -> AdditiveKernelParameters:
        """Convert vectors of shape (models, hyperparameters), normalising h to a root mean square of 1."""
        values, dim = np.exp(log_hyperparameters), self._normalized_space.dim
        scales = values[:, FACTOR_SCALES]
        scales = scales / np.sqrt(np.vecdot(scales, scales) / dim)[:, None]
        scales = scales[:, self._column_factors] * self._is_column_active
        noise_variance = values[:, NOISE_VARIANCE, None] + _MIN_NOISE_VARIANCE
        total_variance = dim * values[:, SIGNAL_VARIANCES].sum(axis=1, keepdims=True) + noise_variance
        return AdditiveKernelParameters(
            factor_scales=scales,
            per_factor_variances=values[:, PER_FACTOR_VARIANCES, None] * (scales * scales)[:, None],
            interaction_variance=values[:, INTERACTION_VARIANCE, None] * 2 / dim,
            matern_variance=values[:, MATERN_VARIANCE, None] * dim,
            inverse_squared_lengths=values[:, MATERN_INVERSE_SQUARED_LENGTH, None] * scales / dim,
            noise_variance=noise_variance,
            constant_variance=self._config.constant_variance * total_variance,
        )

    def _add_noise(self, covariance: Array, noise_variances: Array) -> Array:
        """Return flat `covariance` as (models, n, n), plus `noise_variances` (models, n) on the diagonal."""
        diagonal = slice(None, None, self._row_count + 1)
        noisy_covariance = covariance.copy()
        noisy_covariance[:, diagonal] += noise_variances + _RELATIVE_JITTER * covariance[:, diagonal]
        return noisy_covariance.reshape(-1, self._row_count, self._row_count)

    def _estimate_capped_scale(
        self, value_norm: Array, cross_product: Array, noise_variance: Array, min_noise_variance: Array
    ) -> Array:
        """Return `estimate_output_scale`, capped so that the noise is at least the stated standard errors."""
        scale = estimate_output_scale(np.maximum(value_norm, 1e-30), cross_product, self._row_count)
        return np.minimum(scale, np.sqrt(noise_variance / (min_noise_variance + 1e-100)))

    def _compute_log_likelihoods(self, log_hyperparameters: Array) -> Array:
        """Return the log marginal likelihood of the warped values, shape (models, warps)."""
        parameters, warps = self._unpack_hyperparameters(log_hyperparameters), self._warps
        covariance = evaluate_additive_kernel(parameters, self._terms).covariance
        # Warps with the same relative noise share one factorisation.
        warp_groups = np.split(np.arange(len(warps.values)), len(warps.relative_noise))
        return np.hstack(
            [
                self._compute_group_log_likelihoods(
                    parameters,
                    self._add_noise(covariance, parameters.noise_variance * relative_noise),
                    warps.values[group],
                    warps.min_noise_variance[group],
                )
                for group, relative_noise in zip(warp_groups, warps.relative_noise, strict=True)
            ]
        )

    def _compute_group_log_likelihoods(
        self,
        parameters: AdditiveKernelParameters,
        covariance: Array,
        targets: Array,
        min_noise_variance: Array,
    ) -> Array:
        """Return the log likelihoods of `targets` (warps, n) under one noisy `covariance` (models, n, n)."""
        # With the targets and the prior mean as extra rows, the Cholesky factor holds them whitened.
        n = self._row_count
        size = n + len(targets) + 1
        target_rows, mean_row = slice(n, size - 1), slice(size - 1, size)
        bordered = np.zeros((len(covariance), size, size))
        bordered[:, :n, :n] = covariance
        bordered[:, target_rows, :n] = targets
        bordered[:, mean_row, :n] = (parameters.factor_scales @ self._squared_inputs)[:, None]
        bordered[:, n:, n:] = _BORDER_VARIANCE * np.eye(size - n)
        cholesky = np.linalg.cholesky(bordered)[:, :, :n]
        values, mean = cholesky[:, target_rows], cholesky[:, mean_row]
        scale = self._estimate_capped_scale(
            np.vecdot(values, values), np.vecdot(values, mean), parameters.noise_variance, min_noise_variance
        )
        return compute_scaled_log_likelihood(
            scale, values, mean, cholesky[:, :n], parameters.constant_variance
        )

    def _compute_gradient(self, log_hyperparameters: Array) -> Array:
        """Return the gradient of each member's log likelihood, and store its parameters and output scale."""
        self._parameters = parameters = self._unpack_hyperparameters(log_hyperparameters)
        warps, terms, dim = self._warps, self._terms, self._normalized_space.dim
        scales, noise_variance = parameters.factor_scales, parameters.noise_variance
        targets = warps.values[self.warp_indices]
        relative_noise = warps.get_relative_noise(self.warp_indices)
        kernel = evaluate_additive_kernel(parameters, terms)
        inverse = np.linalg.inv(self._add_noise(kernel.covariance, noise_variance * relative_noise))
        mean, solved_targets = scales @ self._squared_inputs, np.matvec(inverse, targets)
        value_norm = np.vecdot(solved_targets, targets)[:, None]
        cross_product = np.vecdot(solved_targets, mean)[:, None]
        self._output_scale = scale = self._estimate_capped_scale(
            value_norm, cross_product, noise_variance, warps.min_noise_variance[self.warp_indices, None]
        )

        # d(log likelihood) = G · dK + alpha · dm,
        # with alpha = K⁻¹(s z - m) and G = (alpha alphaᵀ - K⁻¹) / 2.
        alpha = scale * solved_targets - np.matvec(inverse, mean)
        d_covariance = compute_covariance_gradient(alpha, inverse)
        d_per_factor = d_covariance @ terms[PER_FACTOR_TERMS].reshape(-1, terms.shape[-1]).T
        d_per_factor = parameters.per_factor_variances * d_per_factor.reshape(
            len(scales), -1, scales.shape[1]
        )
        d_interaction = (d_covariance * kernel.inner_product) @ terms[LINEAR].T
        d_interaction = parameters.interaction_variance * scales * d_interaction
        d_lengths = (d_covariance * kernel.matern_derivative) @ terms[SQUARED_DISTANCE].T
        d_lengths = parameters.matern_variance * parameters.inverse_squared_lengths * d_lengths
        d_matern = parameters.matern_variance[:, 0] * np.vecdot(d_covariance, kernel.matern)
        d_noise = noise_variance[:, 0] * np.vecdot(d_covariance[:, :: self._row_count + 1], relative_noise)
        # A capped scale depends on the noise variance. Without the cap, this term is 0.
        d_noise += (self._row_count - 1 - scale * (scale * value_norm - cross_product))[:, 0] / 2
        d_scales = 2 * (d_per_factor.sum(axis=1) + d_interaction) + d_lengths
        d_scales = d_scales + scales * (alpha @ self._squared_inputs.T)
        d_scales -= scales * scales * d_scales.sum(axis=1, keepdims=True) / dim  # from normalising h
        d_scales[:, self._log_factors] += d_scales[:, dim:]

        gradient = np.empty(log_hyperparameters.shape)
        gradient[:, PER_FACTOR_VARIANCES] = d_per_factor.sum(axis=2)
        gradient[:, INTERACTION_VARIANCE] = d_interaction.sum(axis=1)
        gradient[:, MATERN_VARIANCE] = d_matern
        gradient[:, MATERN_INVERSE_SQUARED_LENGTH] = d_lengths.sum(axis=1)
        gradient[:, NOISE_VARIANCE] = d_noise
        gradient[:, FACTOR_SCALES] = d_scales[:, :dim]
        return gradient
