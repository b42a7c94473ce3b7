"""A hierarchical GP prior for a new task: the source tasks' mean function and between-task covariance.

Every task is f(u) = φ(u) · w with the same Nyström features φ, and w ~ N(μ, C). μ and C are estimated by
expectation-maximisation, after Yu, Tresp and Schwaighofer (2005).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bbo_env.policies.surrogate.config import TransferConfig
from bbo_env.policies.surrogate.likelihood import whiten_columns
from bbo_env.policies.surrogate.transfer.output_transforms import RankGaussianTransform, Standardize
from bbo_env.policies.surrogate.transfer.source_normalization import SourceNormalization
from bbo_env.policies.surrogate.transfer.sources import SourceTask, select_unique_points
from bbo_env.space import Array

_MAX_INDUCING_POINTS = 256
_EM_ITERATIONS = 3


class PriorFeatures(NamedTuple):
    """The hierarchical prior, evaluated at m points.

    Attributes:
        inputs: The kernel's inputs, shape (m, columns).
        mean: φ · μ, shape (m,).
        features: φ, shape (m, features).
        task_deviations: Each source task's scaled deviation from the mean, shape (m, tasks). Their inner
            products are the observed part of the between-task covariance.
    """

    inputs: Array
    mean: Array
    features: Array
    task_deviations: Array


class _TaskObservations(NamedTuple):
    features: Array
    y: Array
    noise_variance: float


class HierarchicalGPPrior:
    """The distribution of one outcome over tasks, in the units of the source tasks' output transform.

    Args:
        sources: The source tasks, in box coordinates and the outcome's units.
        user_prior: The scores of `Task.prior`, which count as one more, nearly noise-free task.
        inducing_candidates: Points in box coordinates, in order of priority.

    Attributes:
        kernel: The kernel fitted to the source tasks.
        noise_variance: Their observation noise.
        shared_transform: The output transform that they share, or None if each was transformed by rank.
    """

    def __init__(
        self,
        normalization: SourceNormalization,
        sources: Sequence[SourceTask],
        user_prior: SourceTask | None,
        inducing_candidates: Array,
        config: TransferConfig,
    ) -> None:
        self._input_transform = normalization.input_transform
        self.kernel = normalization.kernel_fit.kernel
        self.noise_variance = normalization.noise_variance
        output_transform = normalization.output_transform
        self.shared_transform = output_transform if isinstance(output_transform, Standardize) else None

        tasks = [(normalization.transform_source(source), self.noise_variance) for source in sources]
        if user_prior:
            by_rank = normalization._replace(output_transform=RankGaussianTransform())
            tasks.append((by_rank.transform_source(user_prior), config.user_prior_noise_variance))
        # A geometric mean of the fitted and the prior fraction. One task says nothing about it.
        fit_weight = max(len(sources) - 1, 0)
        product = normalization.kernel_fit.task_specific_fraction**fit_weight * config.task_specific_fraction
        self._task_specific_fraction = product ** (1 / (fit_weight + 1))
        self._constant_feature = np.sqrt(normalization.task_offset_variance / self._task_specific_fraction)

        self._select_inducing_points(inducing_candidates, min(noise_variance for _, noise_variance in tasks))
        observations = [
            _TaskObservations(self._compute_nystrom_features(source.x), source.y, noise_variance)
            for source, noise_variance in tasks
        ]
        self._fit_weight_distribution(observations, config.prior_strength)

    def compute_features(self, points: Array) -> PriorFeatures:
        """Evaluate the prior at `points`, shape (m, dim), in normalised coordinates."""
        inputs = self._input_transform.from_normalized(points)
        features = self._compute_nystrom_features(inputs)
        return PriorFeatures(inputs, features @ self._mean, features, features @ self._task_deviations.T)

    def compute_unobserved_covariance(self, first: PriorFeatures, second: PriorFeatures) -> Array:
        """Return the part of a new task's covariance that `task_deviations` do not explain, shape (n, m)."""
        kernel = self.kernel.compute_covariance(first.inputs, second.inputs) + self._constant_feature**2
        correction = first.features @ (self._covariance_correction @ second.features.T)
        return correction + self._task_specific_fraction * kernel

    def compute_unobserved_variance(self, prior: PriorFeatures) -> Array:
        """Return the diagonal of `compute_unobserved_covariance(prior, prior)`."""
        correction = np.vecdot(prior.features @ self._covariance_correction, prior.features)
        return correction + self._task_specific_fraction * (self.kernel.variance + self._constant_feature**2)

    def sample_weights(self, count: int, rng: np.random.Generator) -> Array:
        """Sample the feature weights of new tasks in antithetic pairs, shape (features, count)."""
        deviations = self._weight_cholesky @ rng.normal(size=(len(self._mean), count // 2))
        return self._mean[:, None] + np.hstack([deviations, -deviations])

    def _select_inducing_points(self, candidates: Array, min_noise_variance: float) -> None:
        """Select by pivoted Cholesky, dropping points whose residual variance is well below the noise."""
        inputs = select_unique_points(self._input_transform.from_box(candidates), _MAX_INDUCING_POINTS)
        tolerance = max(1e-9 * self.kernel.variance, 0.05 * min_noise_variance)
        cholesky, pivots, rank, _ = lapack.dpstrf(
            self.kernel.compute_covariance(inputs, inputs), tol=tolerance
        )
        self._inducing_inputs = inputs[pivots[:rank] - 1]
        self._whitening = np.linalg.inv(np.triu(cholesky[:rank, :rank]))

    def _compute_nystrom_features(self, inputs: Array) -> Array:
        features = self.kernel.compute_covariance(inputs, self._inducing_inputs) @ self._whitening
        return np.column_stack([features, np.full(len(inputs), self._constant_feature)])

    def _fit_weight_distribution(self, tasks: list[_TaskObservations], prior_strength: float) -> None:
        """Estimate μ and C, under the priors μ ~ N(0, (1 - fraction) I) and C ≈ fraction * I."""
        fraction, task_count = self._task_specific_fraction, len(tasks)
        identity = np.eye(self._whitening.shape[1] + 1)
        feature_columns, value_column = slice(None, -1), -1
        covariance = fraction * identity
        for _ in range(_EM_ITERATIONS):
            whitened_tasks = [self._whiten_task(task, covariance) for task in tasks]
            # Σₜ [Φₜ yₜ]ᵀ Kₜ⁻¹ [Φₜ yₜ], with Kₜ = Φₜ C Φₜᵀ + noise.
            gram = np.vstack(whitened_tasks).T @ np.vstack(whitened_tasks)
            precision = gram[feature_columns, feature_columns]
            mean_covariance = np.linalg.inv(precision + identity / (1 - fraction))
            self._mean = mean_covariance @ gram[feature_columns, value_column]
            # Φₜᵀ Kₜ⁻¹ (yₜ - Φₜ μ); multiplied by C, it is the posterior mean of wₜ - μ.
            scores = np.array(
                [
                    (task[:, value_column] - task[:, feature_columns] @ self._mean) @ task[:, feature_columns]
                    for task in whitened_tasks
                ]
            )
            # Without centring, a component shared by few tasks would be attributed to between-task variation.
            centred_scores = scores - scores.mean(axis=0)
            self._task_deviations = centred_scores @ covariance / np.sqrt(prior_strength + task_count)
            unobserved = prior_strength * fraction * identity + task_count * covariance
            unobserved -= covariance @ precision @ covariance
            unobserved /= prior_strength + task_count
            covariance = unobserved + self._task_deviations.T @ self._task_deviations
        self._covariance_correction = unobserved + mean_covariance - fraction * identity
        self._weight_cholesky = np.linalg.cholesky(covariance + mean_covariance + 1e-9 * identity)

    def _whiten_task(self, task: _TaskObservations, weight_covariance: Array) -> Array:
        """Return L⁻¹ [Φ y]. The variance that the features do not capture is added to the noise."""
        features = task.features
        total_variance = self.kernel.variance + self._constant_feature**2
        approximation_variance = np.maximum(total_variance - np.vecdot(features, features), 0)
        noise = np.diag(task.noise_variance + approximation_variance + 1e-8)
        whitened, _ = whiten_columns(
            features @ weight_covariance @ features.T + noise, np.column_stack([features, task.y])
        )
        return whitened
