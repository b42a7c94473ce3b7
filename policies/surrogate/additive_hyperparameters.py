"""The additive GP's vector of log hyperparameters: its layout, and sampling from its hyperprior."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.policies.surrogate.config import AdditiveGPConfig, AdditiveHyperprior, NormalPrior
from bbo_env.space import Array, Mask

# Indices into the vector. `AdditiveHyperprior` documents the entries.
LINEAR_VARIANCE = 0
QUADRATIC_VARIANCE = 1
FINE_VARIANCE = 2
BROAD_VARIANCE = 3
INTERACTION_VARIANCE = 4
MATERN_VARIANCE = 5
MATERN_INVERSE_SQUARED_LENGTH = 6
NOISE_VARIANCE = 7
FACTOR_SCALES = slice(NOISE_VARIANCE + 1, None)  # one for each factor
PER_FACTOR_VARIANCES = slice(LINEAR_VARIANCE, BROAD_VARIANCE + 1)
SIGNAL_VARIANCES = slice(LINEAR_VARIANCE, MATERN_VARIANCE + 1)

# Indices of the hyperprior's mixture components.
_SMOOTH = 0
_NONSMOOTH = 1
_LOG_LINEAR = 2


class PriorOptions(NamedTuple):
    """Prior assumptions about one outcome.

    Attributes:
        nonsmooth: It is irregular at short length scales, as experimental data are.
        noisy: Its observations are declared to be noisy.
        log_linear: It may be nearly linear in the factors or in their logarithms.
        for_prediction: All its values matter equally, so the best ones need no extra resolution.
    """

    nonsmooth: bool = False
    noisy: bool = False
    log_linear: bool = False
    for_prediction: bool = False


class HyperparameterSamples(NamedTuple):
    """Samples from the hyperprior.

    Attributes:
        log_hyperparameters: Shape (samples, hyperparameters).
        prior_sds: Their standard deviations under the mixture component of each sample; same shape.
        is_column_active: Shape (samples, dim + log columns). Each sample uses a factor or its logarithm.
    """

    log_hyperparameters: Array
    prior_sds: Array
    is_column_active: Mask


def sample_hyperparameters(
    dim: int,
    log_factors: NDArray[np.intp],
    row_count: int,
    options: PriorOptions,
    rng: np.random.Generator,
    config: AdditiveGPConfig,
) -> HyperparameterSamples:
    """Sample from the mixture hyperprior.

    Args:
        log_factors: The indices of the factors that have a second input column, their logarithm.
        row_count: The number of observations. Samples are fewer for many rows, as each then costs more.
    """
    sample_count = _compute_sample_count(row_count, options, config)
    components = _sample_components(sample_count, options, rng, config)

    log_probabilities = np.resize(config.log_input_probabilities, (sample_count, 1))
    uses_log = rng.random((sample_count, len(log_factors))) < log_probabilities
    is_column_active = np.hstack([np.ones((sample_count, dim), bool), uses_log])
    is_column_active[:, log_factors] = ~uses_log

    hyperpriors = config.smooth_prior, config.nonsmooth_prior, config.log_linear_prior
    scale_sd_choices = np.array([hyperprior.factor_scale_sds for hyperprior in hyperpriors])
    scale_sds = scale_sd_choices[components, rng.integers(scale_sd_choices.shape[1], size=sample_count), None]
    priors = np.array([_list_priors(hyperprior, noisy=options.noisy) for hyperprior in hyperpriors])
    means, sds = priors.transpose(2, 0, 1)
    prior_sds = np.hstack([sds[components], np.tile(scale_sds, dim)])
    log_hyperparameters = prior_sds * rng.normal(size=prior_sds.shape)
    log_hyperparameters[:, : FACTOR_SCALES.start] += means[components]

    is_log_linear = components == _LOG_LINEAR
    shifts = is_log_linear * rng.uniform(*config.log_linear_shift_range, sample_count)
    log_hyperparameters[:, SIGNAL_VARIANCES] += shifts[:, None]
    log_hyperparameters[:, NOISE_VARIANCE] += shifts
    if options.for_prediction:  # half of the log-linear samples must be able to extrapolate a linear trend
        linear_samples = np.flatnonzero(is_log_linear)[::2]
        log_hyperparameters[np.ix_(linear_samples, (LINEAR_VARIANCE, NOISE_VARIANCE))] += config.linear_shift
    return HyperparameterSamples(log_hyperparameters, prior_sds, is_column_active)


def _compute_sample_count(row_count: int, options: PriorOptions, config: AdditiveGPConfig) -> int:
    unclipped_count = config.max_sample_count * (config.full_sampling_row_count / row_count) ** 2
    sample_count = int(min(max(unclipped_count, config.min_sample_count), config.max_sample_count))
    return 2 * sample_count if options.log_linear and not options.nonsmooth else sample_count


def _sample_components(
    sample_count: int, options: PriorOptions, rng: np.random.Generator, config: AdditiveGPConfig
) -> NDArray[np.intp]:
    """Return the index of each sample's mixture component."""
    is_nonsmooth = options.nonsmooth | (rng.random(sample_count) < config.nonsmooth_probability)
    components = np.where(is_nonsmooth, _NONSMOOTH, _SMOOTH)
    if options.log_linear:
        is_reduced = options.nonsmooth and not options.for_prediction
        fraction = config.nonsmooth_log_linear_fraction if is_reduced else config.log_linear_fraction
        components[: int(fraction * sample_count)] = _LOG_LINEAR
    return components


def _list_priors(hyperprior: AdditiveHyperprior, *, noisy: bool) -> list[NormalPrior]:
    """Return the priors of the entries before `FACTOR_SCALES`, in the order of the vector."""
    return [
        hyperprior.linear_variance,
        hyperprior.quadratic_variance,
        hyperprior.short_range_variance,
        hyperprior.long_range_variance,
        hyperprior.interaction_variance,
        hyperprior.matern_variance,
        hyperprior.matern_inverse_squared_length,
        hyperprior.declared_noise_variance if noisy else hyperprior.noise_variance,
    ]
