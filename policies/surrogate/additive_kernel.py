"""The covariance function of the additive GP.

    k(u, v) = Σⱼ hⱼ² [a₁ uⱼvⱼ + a₂ (uⱼvⱼ)² + a₃ RQ_fine(uⱼ, vⱼ) + a₄ RQ_broad(uⱼ, vⱼ)]
              + b (Σⱼ hⱼ uⱼvⱼ)² + c Matern(g Σⱼ hⱼ (uⱼ - vⱼ)²) + constant

RQ is the rational-quadratic kernel, and hⱼ is the scale of input column j.
"""

from typing import NamedTuple

import numpy as np

from bbo_env.policies.surrogate.config import AdditiveGPConfig
from bbo_env.policies.surrogate.kernels import compute_matern52, compute_pairwise_terms
from bbo_env.space import Array, Mask

# Indices of the pairwise terms. The first four are in the order of a₁ to a₄.
LINEAR = 0
QUADRATIC = 1
FINE = 2
BROAD = 3
SQUARED_DISTANCE = 4
PER_FACTOR_TERMS = slice(LINEAR, BROAD + 1)
RATIONAL_QUADRATIC_TERMS = slice(FINE, BROAD + 1)
_TERM_COUNT = 5


class AdditiveKernelParameters(NamedTuple):
    """The coefficients of k and the noise for a batch of models. Unless noted, shapes are (models, 1)."""

    factor_scales: Array  # h, shape (models, columns); 0 for an inactive column
    per_factor_variances: Array  # a h², shape (models, 4, columns)
    interaction_variance: Array  # b
    matern_variance: Array  # c
    inverse_squared_lengths: Array  # g h, shape (models, columns)
    noise_variance: Array
    constant_variance: Array


class AdditiveKernelValues(NamedTuple):
    """The covariance and the intermediate results that its gradient needs, each of shape (models, pairs)."""

    covariance: Array
    inner_product: Array  # Σⱼ hⱼ uⱼvⱼ
    matern: Array
    matern_derivative: Array


def evaluate_additive_kernel(parameters: AdditiveKernelParameters, terms: Array) -> AdditiveKernelValues:
    """Evaluate k from pairwise `terms` of shape (5, columns, pairs)."""
    inner_product = parameters.factor_scales @ terms[LINEAR]
    matern, derivative = compute_matern52(parameters.inverse_squared_lengths @ terms[SQUARED_DISTANCE])
    variances = parameters.per_factor_variances.reshape(len(inner_product), -1)
    covariance = variances @ terms[PER_FACTOR_TERMS].reshape(-1, terms.shape[-1])
    covariance += parameters.interaction_variance * inner_product**2
    covariance += parameters.matern_variance * matern
    covariance += parameters.constant_variance
    return AdditiveKernelValues(covariance, inner_product, matern, derivative)


def compute_additive_terms(x1: Array, x2: Array, is_categorical: Mask, config: AdditiveGPConfig) -> Array:
    """Return the pairwise terms of inputs (n, columns) and (m, columns), shape (5, columns, n m)."""
    x1, x2 = np.asfortranarray(x1), np.asfortranarray(x2)
    terms = np.empty((_TERM_COUNT, len(is_categorical), len(x1), len(x2)))
    np.multiply(x1.T[:, :, None], x2.T[:, None], out=terms[LINEAR])
    np.square(terms[LINEAR], out=terms[QUADRATIC])
    lengths = config.short_range_length, config.long_range_length
    compute_pairwise_terms(x1, x2, is_categorical, lengths, config.categorical_distance, out=terms[FINE:])
    for column in is_categorical.nonzero()[0]:
        terms[LINEAR, column] = terms[FINE, column]  # the indicator of equal levels
        terms[QUADRATIC, column] = 0
    return terms.reshape(_TERM_COUNT, len(is_categorical), -1)
