"""The Gaussian model of one outcome's block effects.

    y = f(setting) + drift(time) + offset(time) + offset(stratum) + noise

In the multiplicative model, y is the logarithm of the outcome.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bbo_env.history import History
from bbo_env.policies.surrogate.block_effects.block_shift import BlockShift
from bbo_env.policies.surrogate.block_effects.covariates import compute_row_noise, normalize_times
from bbo_env.policies.surrogate.block_effects.design import BlockDesign, Blocks
from bbo_env.policies.surrogate.config import LearnedKernelConfig, LogNormalPrior
from bbo_env.policies.surrogate.learned_kernel import CovarianceComponent, fit_kernel
from bbo_env.policies.surrogate.likelihood import (
    compute_half_log_determinant,
    compute_log_likelihood,
    whiten_columns,
)
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_MAX_TRAINING_ROWS = 300
_MIN_MULTIPLICATIVE_RATIO = 1.3  # of the largest to the smallest value, to try the multiplicative model
_VARIANCE_SAMPLE_COUNT = 300  # of the effects' variances, which few blocks leave uncertain
_JITTER = 1e-7
# Priors of variances, relative to the outcome's variance.
_LOG_EFFECT_VARIANCE_RANGE = (-13.0, 3.0)  # uniform, for predicting a new block
_NOISE_VARIANCE = LogNormalPrior(0.02, 2.5)
_EXCESS_NOISE_VARIANCE = LogNormalPrior(0.003, 2.5)  # replaces it if every row has a standard error
_CONSTANT_VARIANCE = LogNormalPrior(10.0, 0.01)


@dataclass(frozen=True)
class BlockEffectFit:
    """The block effects of one outcome, fitted to n training rows.

    Attributes:
        y: The standardised training values, shape (n,).
        scale: The standard deviation that they were divided by.
        is_multiplicative: Whether they are logarithms.
        log_posterior: The log posterior of the kernel fit, as a density of the untransformed values.
        row_shifts: The estimated shift of every row, in training or not, from the reference level.
        mean_shift: The mean of these shifts over the training rows.
        base_covariance: The covariance of all terms except the block effects, shape (n, n).
        effect_kernels: Over the training rows and then one new block, shape (effects, n + 1, n + 1).
    """

    y: Array
    scale: float
    is_multiplicative: bool
    log_posterior: float
    row_shifts: BlockShift
    mean_shift: float
    base_covariance: Array
    effect_kernels: Array

    @cached_property
    def new_block_shift(self) -> BlockShift:
        """The posterior of the new block's effect, averaged over the variances by importance sampling."""
        log_variances = np.random.default_rng(0).uniform(
            *_LOG_EFFECT_VARIANCE_RANGE, (_VARIANCE_SAMPLE_COUNT, len(self.effect_kernels))
        )
        means, variances, log_likelihoods = np.transpose(
            [self._predict_contrast(effect_variances) for effect_variances in np.exp(log_variances)]
        )
        means, sds = self.mean_shift + self.scale * means, self.scale * np.sqrt(variances)
        return BlockShift.from_mixture(means, sds, softmax(log_likelihoods), self.is_multiplicative)

    def _predict_contrast(self, effect_variances: Array) -> tuple[float, float, float]:
        """Predict the new block's effect minus the training rows' mean effect.

        Returns:
            Its posterior mean and variance given `effect_variances`, and their log marginal likelihood.
        """
        n = len(self.y)
        contrast = np.append(np.full(n, -1 / n), 1)
        effect_covariance = np.tensordot(effect_variances, self.effect_kernels, 1)
        cross_covariance = effect_covariance @ contrast
        whitened, cholesky = whiten_columns(
            self.base_covariance + effect_covariance[:n, :n], np.column_stack([self.y, cross_covariance[:n]])
        )
        whitened_y, whitened_cross = whitened.T
        variance = max(contrast @ cross_covariance - whitened_cross @ whitened_cross, 0)
        log_likelihood = compute_log_likelihood(
            whitened_y @ whitened_y, compute_half_log_determinant(cholesky)
        )
        return whitened_cross @ whitened_y, variance, float(log_likelihood)


class BlockEffectModel:
    """The module's model for one outcome.

    Args:
        rows: The rows in which the outcome was observed, in box coordinates.
        column: The outcome's index.
    """

    def __init__(self, normalized_space: NormalizedSpace, rows: History, column: int) -> None:
        self._is_categorical = normalized_space.is_categorical
        self._values = rows.outcomes[:, column]
        self._noise = compute_row_noise(rows, column)
        strata = np.zeros(len(rows), int) if rows.group is None else rows.group
        self._blocks = Blocks(normalize_times(rows), strata)

        x = normalized_space.from_box(rows.x)
        _, setting_indices, replicate_counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        is_replicated = replicate_counts[setting_indices] > 1
        is_control = np.zeros(len(rows), bool) if rows.control is None else rows.control
        # Controls have priority, then other replicates, each sampled uniformly over times and strata.
        priorities = np.random.default_rng(0).random(len(rows)) + 0.5 * is_replicated + is_control
        self._training_rows = training_rows = np.argsort(priorities)[-_MAX_TRAINING_ROWS:]
        self._training_x = x[training_rows]
        self._training_blocks = Blocks(self._blocks.times[training_rows], strata[training_rows])
        self._design = BlockDesign(self._training_blocks, setting_indices[training_rows])

    def fit(self) -> BlockEffectFit | None:
        """Return the more probable of the additive and the multiplicative fit, or None without blocks."""
        if not self._design.has_effects:
            return None
        fits = [self._fit_variant(is_multiplicative=False)]
        if self._values.min() > 0 and self._values.max() > _MIN_MULTIPLICATIVE_RATIO * self._values.min():
            fits.append(self._fit_variant(is_multiplicative=True))
        return max(fits, key=lambda fit: fit.log_posterior)

    def _fit_variant(self, *, is_multiplicative: bool) -> BlockEffectFit:
        x, training_rows = self._training_x, self._training_rows
        values, stated_variance = self._values[training_rows], self._noise.stated_variance[training_rows]
        if is_multiplicative:
            values, stated_variance = np.log(values), stated_variance / values**2
        scale = values.std() or 1.0
        y, stated_variance = (values - values.mean()) / scale, stated_variance / scale**2
        log_jacobian = len(y) * np.log(scale) + (values.sum() if is_multiplicative else 0.0)

        effects = self._design.build_components(self._training_blocks, self._training_blocks)
        noise_prior = _EXCESS_NOISE_VARIANCE if stated_variance.all() else _NOISE_VARIANCE
        components = [
            *effects,
            CovarianceComponent(np.diag(self._noise.relative_variance[training_rows]), noise_prior),
            CovarianceComponent(np.ones((len(y), len(y))), _CONSTANT_VARIANCE),
        ]
        fit = fit_kernel(
            x,
            y,
            self._is_categorical,
            components,
            LearnedKernelConfig(),
            known_noise_variance=stated_variance,
        )
        *effect_covariances, noise_covariance, constant_covariance = (
            variance * component.matrix
            for variance, component in zip(fit.component_variances, components, strict=True)
        )
        base_covariance = fit.kernel.compute_covariance(x, x) + np.diag(stated_variance + _JITTER)
        base_covariance += noise_covariance + constant_covariance
        alpha = scale * np.linalg.solve(base_covariance + sum(effect_covariances), y)
        shifts = self._estimate_row_shifts(fit.component_variances[: len(effects)], alpha)
        return BlockEffectFit(
            y=y,
            scale=scale,
            is_multiplicative=is_multiplicative,
            log_posterior=fit.log_posterior - log_jacobian,
            row_shifts=BlockShift(shifts, np.full(len(shifts), 1 / len(shifts)), is_multiplicative),
            mean_shift=shifts[training_rows].mean(),
            base_covariance=base_covariance,
            effect_kernels=self._design.compute_forecast_kernels(self._append_new_block()),
        )

    def _estimate_row_shifts(self, effect_variances: Array, alpha: Array) -> Array:
        """Return each row's block effect minus that of the reference level: the latest time, mean stratum.

        Args:
            effect_variances: Shape (effects,).
            alpha: K⁻¹y for the training rows, in the units of the shifts.
        """

        def predict_effects(blocks: Blocks) -> Array:
            effects = self._design.build_components(blocks, self._training_blocks)
            pairs = zip(effect_variances, effects, strict=True)
            return np.sum([variance * effect.matrix @ alpha for variance, effect in pairs], axis=0)

        times, strata = self._blocks
        unique_blocks, block_indices = np.unique(
            np.column_stack([times, strata]).astype(float), axis=0, return_inverse=True
        )
        # Strata that are nested in time do not recur, so only the latest ones define the reference level.
        reference_strata, row_counts = np.unique(
            strata[times == 1] if self._blocks.is_nested else strata, return_counts=True
        )
        reference_effects = predict_effects(
            Blocks(np.ones(len(reference_strata)), reference_strata.astype(float))
        )
        row_effects = predict_effects(Blocks(*unique_blocks.T))[block_indices]
        return row_effects - np.average(reference_effects, weights=row_counts)

    def _append_new_block(self) -> Blocks:
        """Return the training blocks, and then a new stratum one median time step after the latest time."""
        unique_times = np.unique(self._blocks.times)
        next_time = 1 + (np.median(np.diff(unique_times)) if len(unique_times) > 1 else 0)
        return Blocks(
            np.append(self._training_blocks.times, next_time),
            np.append(self._training_blocks.strata, self._blocks.strata.max() + 1),
        )
