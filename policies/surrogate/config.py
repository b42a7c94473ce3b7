"""The tunable constants of model selection and of the models' priors.

Lengths are in normalised coordinates, in which a numeric factor spans [-1, 1]. Log odds are added to a log
marginal likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple


class NormalPrior(NamedTuple):
    """A normal prior on the logarithm of a hyperparameter."""

    mean: float
    sd: float


@dataclass(frozen=True)
class LogNormalPrior:
    """A log-normal prior on a positive hyperparameter."""

    median: float
    log_sd: float


@dataclass(frozen=True)
class ModelSelectionConfig:
    """Prior log odds of each model class, relative to the additive GP.

    Attributes:
        quadratic_log_odds: For the quadratic-mean GP. About 5.5 of it compensates for the two classes'
            different priors on level and scale; the remainder is a preference.
        max_low_dim: The largest dimension in which a third of a budget can cover the whole search space.
        low_dim_penalty: Subtracted from `quadratic_log_odds` up to `max_low_dim`, where the data span
            several basins of attraction.
        categorical_penalty: Subtracted instead if a factor is categorical, as all levels share one centre.
        transfer_log_odds: For the transfer GP, which is preferred until the results contradict it.
        seed_point_count: Samples of the quadratic model's minimiser, to seed acquisition optimisation.
    """

    quadratic_log_odds: float = 6.5
    max_low_dim: int = 3
    low_dim_penalty: float = 4.5
    categorical_penalty: float = 6.0
    transfer_log_odds: float = 2.0
    seed_point_count: int = 60


@dataclass(frozen=True)
class WarpConfig:
    """The candidate output warps, each given as an offset in units of the median gap to the best value.

    A positive offset gives log(gap + offset), which expands the best values. A negative offset mirrors that,
    for outcomes that are flat except in a narrow basin.

    Attributes:
        goal_offsets: For an outcome that is minimised or maximised.
        exploration_offsets: Replace them in global exploration, where strong warps would magnify the basin
            that is already known.
        mild_offsets: For an outcome whose best values need no extra resolution.
        failure_offset: A nearly linear warp, for the failure indicator.
        identity_offset: An effectively linear warp, added because source tasks may share the raw scale.
        log_warp_log_odds: For the logarithm of the outcome itself, relative to each other warp.
    """

    goal_offsets: tuple[float, ...] = (0.05, 0.4, 3.0, -0.35)
    exploration_offsets: tuple[float, ...] = (3.0, -0.35)
    mild_offsets: tuple[float, ...] = (0.4, 3.0, 30.0, -0.35, -2.0)
    failure_offset: float = 100.0
    identity_offset: float = 1e4
    log_warp_log_odds: float = 3.0


@dataclass(frozen=True)
class AdditiveHyperprior:
    """One mixture component of the additive GP's hyperprior. Variances are relative to the mean's curvature.

    Attributes:
        linear_variance: The variance of the linear kernel in each factor.
        quadratic_variance: The variance of the quadratic kernel in each factor.
        short_range_variance: The variance of the short rational-quadratic kernel in each factor.
        long_range_variance: The variance of the long rational-quadratic kernel in each factor.
        interaction_variance: The variance of the products of two factors.
        matern_variance: The variance of the Matern kernel over all factors.
        matern_inverse_squared_length: The inverse squared length scale of that kernel.
        noise_variance: The variance of an observation.
        declared_noise_variance: Replaces `noise_variance` if the task is declared noisy.
        factor_scale_sds: Standard deviations of the factors' log scales. Each sample uses one of them.
    """

    linear_variance: NormalPrior
    quadratic_variance: NormalPrior
    short_range_variance: NormalPrior
    long_range_variance: NormalPrior
    interaction_variance: NormalPrior
    matern_variance: NormalPrior
    matern_inverse_squared_length: NormalPrior
    noise_variance: NormalPrior
    declared_noise_variance: NormalPrior
    factor_scale_sds: tuple[float, float, float]


@dataclass(frozen=True)
class AdditiveGPConfig:
    """The priors of the additive GP.

    Attributes:
        smooth_prior: The hyperprior for a computed objective.
        nonsmooth_prior: The hyperprior for experimental data.
        log_linear_prior: The hyperprior for an outcome that is nearly linear in the factors or their logs.
        nonsmooth_probability: The probability of `nonsmooth_prior`, if the data are not known to be
            experimental.
        log_linear_fraction: The fraction of samples from `log_linear_prior`, where it applies.
        nonsmooth_log_linear_fraction: Replaces it when optimising on non-smooth data.
        log_linear_shift_range: Bounds of a uniform shift that all log variances of such a sample share.
        linear_shift: Added to the log linear and noise variances, so that the other terms become negligible.
        log_input_probabilities: That a sample takes a positive factor's logarithm; cycled over the samples.
        short_range_length: The length scale of the short rational-quadratic kernel.
        long_range_length: The length scale of the long one.
        categorical_distance: The squared distance between two levels of a categorical factor.
        constant_variance: The prior variance of the constant term, relative to the sum of the others.
        min_sample_count: The number of hyperprior samples for many rows.
        max_sample_count: That for up to `full_sampling_row_count` rows. It falls quadratically above that.
        full_sampling_row_count: See `max_sample_count`.
        member_count: The size of the ensemble.
    """

    smooth_prior: AdditiveHyperprior = AdditiveHyperprior(
        linear_variance=NormalPrior(0.5, 0.5),
        quadratic_variance=NormalPrior(-1.5, 1.0),
        short_range_variance=NormalPrior(-3.5, 2.5),
        long_range_variance=NormalPrior(-3.5, 2.5),
        interaction_variance=NormalPrior(-0.7, 1.0),
        matern_variance=NormalPrior(-1.3, 2.5),
        matern_inverse_squared_length=NormalPrior(0.9, 1.2),
        noise_variance=NormalPrior(-7.0, 3.5),
        declared_noise_variance=NormalPrior(-3.0, 2.5),
        factor_scale_sds=(0.2, 0.6, 1.2),
    )
    nonsmooth_prior: AdditiveHyperprior = AdditiveHyperprior(
        linear_variance=NormalPrior(0.7, 1.0),
        quadratic_variance=NormalPrior(-1.5, 1.0),
        short_range_variance=NormalPrior(-2.0, 1.5),
        long_range_variance=NormalPrior(0.3, 1.5),
        interaction_variance=NormalPrior(-0.7, 1.0),
        matern_variance=NormalPrior(0.0, 1.5),
        matern_inverse_squared_length=NormalPrior(1.4, 1.0),
        noise_variance=NormalPrior(-0.8, 2.0),
        declared_noise_variance=NormalPrior(0.7, 2.0),
        factor_scale_sds=(0.7, 1.0, 1.2),
    )
    log_linear_prior: AdditiveHyperprior = AdditiveHyperprior(
        linear_variance=NormalPrior(6.0, 0.3),
        quadratic_variance=NormalPrior(3.0, 1.7),
        short_range_variance=NormalPrior(-4.0, 2.0),
        long_range_variance=NormalPrior(-0.5, 2.0),
        interaction_variance=NormalPrior(2.5, 1.7),
        matern_variance=NormalPrior(0.0, 2.5),
        matern_inverse_squared_length=NormalPrior(0.3, 1.0),
        noise_variance=NormalPrior(-2.0, 3.0),
        declared_noise_variance=NormalPrior(0.0, 2.5),
        factor_scale_sds=(0.5, 1.1, 2.0),
    )
    nonsmooth_probability: float = 0.2
    log_linear_fraction: float = 0.75
    nonsmooth_log_linear_fraction: float = 0.25
    log_linear_shift_range: tuple[float, float] = (-3.5, 1.0)
    linear_shift: float = 4.0
    log_input_probabilities: tuple[float, ...] = (0.0, 0.5, 1.0, 1.0, 1.0)
    short_range_length: float = 0.08
    long_range_length: float = 0.6
    categorical_distance: float = 1.5
    constant_variance: float = 30.0
    min_sample_count: int = 16
    max_sample_count: int = 96
    full_sampling_row_count: int = 24
    member_count: int = 6


class QuadraticShapePrior(NamedTuple):
    """Prior standard deviations of a quadratic's log axis scales and of its shear."""

    log_scale_sd: float
    shear_sd: float


@dataclass(frozen=True)
class QuadraticGPConfig:
    """The priors of the quadratic-mean GP. Variances are relative to that of the warped outcome.

    Attributes:
        shape_priors: One fit starts from each: nearly isotropic, unequal axes, and a rotated valley.
        centre_sd: The prior standard deviation of each coordinate of the minimiser.
        log_common_scale_sd: The prior standard deviation of the log scale that all axes share.
        log_power_sd: The prior standard deviation of the log exponent.
        constant_sd: The prior standard deviation of the constant term.
        categorical_variance: The prior median variance of the effect of a categorical factor.
        smooth_variance: The variance of the Matern residual.
        short_range_variance: The variance of the short rational-quadratic residual in each factor.
        noise_variance: The variance of the observation noise.
        shape_log_variance_sd: The prior standard deviation of the logarithms of the two shape variances.
        residual_log_variance_sd: The prior standard deviation of the logarithms of the residual and noise
            variances.
        smooth_length: The length scale of the Matern residual.
        short_range_length: The length scale of the rational-quadratic residual.
        centre_correction: How far the centre is moved from its mode towards its posterior mean.
        screening_steps: Gauss-Newton steps for all fits.
        refinement_steps: Further steps for the best `refined_fit_count` fits.
        refined_fit_count: See `refinement_steps`.
        max_member_count: The largest size of the ensemble.
        min_relative_likelihood: Relative to the best fit; a fit at or below it is no member.
    """

    shape_priors: tuple[QuadraticShapePrior, ...] = (
        QuadraticShapePrior(log_scale_sd=0.1, shear_sd=0.42),
        QuadraticShapePrior(log_scale_sd=1.5, shear_sd=0.1),
        QuadraticShapePrior(log_scale_sd=0.3, shear_sd=4.0),
    )
    centre_sd: float = 0.45
    log_common_scale_sd: float = 2.0
    log_power_sd: float = 0.27
    constant_sd: float = 10.0
    categorical_variance: float = 0.02
    smooth_variance: float = 0.015
    short_range_variance: float = 0.001
    noise_variance: float = 0.0007
    shape_log_variance_sd: float = 1.1
    residual_log_variance_sd: float = 2.5
    smooth_length: float = 0.5
    short_range_length: float = 0.1
    centre_correction: float = 0.35
    screening_steps: int = 7
    refinement_steps: int = 7
    refined_fit_count: int = 5
    max_member_count: int = 3
    min_relative_likelihood: float = 0.05


@dataclass(frozen=True)
class LearnedKernelConfig:
    """The priors of the kernel that is fitted to many standardised rows.

    Attributes:
        long_range_variance: The variance of the long rational-quadratic kernels; the median is divided among
            the factors.
        short_range_variance: The variance of the short ones.
        inverse_squared_length: The inverse squared length scale of the Matern kernel over all factors.
        matern_variance: The variance of that kernel.
        task_specific_odds: The ratio of task-specific to shared variance.
        long_range_length: The length scale of the long rational-quadratic kernels.
        short_range_length: The length scale of the short ones.
    """

    long_range_variance: LogNormalPrior = LogNormalPrior(0.5, 1.5)
    short_range_variance: LogNormalPrior = LogNormalPrior(0.2, 1.5)
    inverse_squared_length: LogNormalPrior = LogNormalPrior(2.0, 1.2)
    matern_variance: LogNormalPrior = LogNormalPrior(0.5, 2.0)
    task_specific_odds: LogNormalPrior = LogNormalPrior(0.6, 2.0)
    long_range_length: float = 2.0
    short_range_length: float = 0.5


class SimilarityHypothesis(NamedTuple):
    """One hypothesis about how the new task relates to the source tasks.

    Attributes:
        probability: Its prior probability.
        mean_weight: The expected coefficient of the source tasks' mean function.
        variances: The variance of that coefficient, of the variation observed between source tasks, of
            unobserved variation, and of a component that is independent of the source tasks.
        shares_scale: Whether the output scale is fixed to the source tasks' instead of being fitted.
    """

    probability: float
    mean_weight: float
    variances: tuple[float, float, float, float]
    shares_scale: bool = False


class NoiseHypothesis(NamedTuple):
    """The new task's noise variance: `source_multiplier` times the source tasks', plus `constant`."""

    source_multiplier: float
    constant: float


@dataclass(frozen=True)
class TransferConfig:
    """The priors of transfer learning. Variances are relative to that of the standardised source values.

    Attributes:
        kernel: The priors of the kernel that is fitted to the source tasks.
        source_noise_variance: The prior of their observation noise.
        task_offset_variance: The prior of the variance between their constant terms.
        min_log_bayes_factor: Over pure noise, below which the source tasks are ignored.
        min_rows_to_reject: With fewer source rows, that test is skipped.
        task_specific_fraction: The prior fraction of variance that is not shared between tasks.
        prior_strength: The number of pseudo-tasks that the kernel counts as in the between-task covariance.
        user_prior_noise_variance: The noise variance of the scores of `Task.prior`.
        similarity_hypotheses: The mixture prior over the new task's relation to the source tasks.
        noise_hypotheses: Equally probable values of the new task's noise variance.
        shared_scale_log_odds: For a hypothesis that fits neither the warp nor the output scale.
        constant_variance: The prior variance of the new task's constant term.
        member_count: The largest size of the transfer GP's ensemble.
    """

    kernel: LearnedKernelConfig = LearnedKernelConfig()
    source_noise_variance: LogNormalPrior = LogNormalPrior(0.02, 3.0)
    task_offset_variance: LogNormalPrior = LogNormalPrior(0.2, 1.5)
    min_log_bayes_factor: float = 2.0
    min_rows_to_reject: int = 30
    task_specific_fraction: float = 0.4
    prior_strength: float = 5.0
    user_prior_noise_variance: float = 0.01
    similarity_hypotheses: tuple[SimilarityHypothesis, ...] = (
        SimilarityHypothesis(0.1, 1.0, (0.05, 1.0, 0.1, 0.001), shares_scale=True),  # same distribution
        SimilarityHypothesis(0.4, 1.0, (0.15, 1.0, 1.0, 0.05), shares_scale=True),  # related
        SimilarityHypothesis(0.2, 1.0, (0.3, 1.0, 1.0, 0.6)),  # weakly related
        SimilarityHypothesis(0.1, 0.0, (0.5, 0.3, 0.3, 0.5)),  # unrelated
        SimilarityHypothesis(0.2, -1.0, (0.2, 1.0, 1.0, 0.1)),  # negatively correlated
    )
    noise_hypotheses: tuple[NoiseHypothesis, ...] = (
        NoiseHypothesis(source_multiplier=0.5, constant=1e-7),
        NoiseHypothesis(source_multiplier=1.0, constant=0.02),
        NoiseHypothesis(source_multiplier=1.0, constant=0.2),
    )
    shared_scale_log_odds: float = 2.5
    constant_variance: float = 100.0
    member_count: int = 6


@dataclass(frozen=True)
class SurrogateConfig:
    """The configuration of `Surrogate`. `max_rows` is the largest number of training rows."""

    max_rows: int = 120
    model_selection: ModelSelectionConfig = ModelSelectionConfig()
    warps: WarpConfig = WarpConfig()
    additive_gp: AdditiveGPConfig = AdditiveGPConfig()
    quadratic_gp: QuadraticGPConfig = QuadraticGPConfig()
    transfer: TransferConfig = TransferConfig()


DEFAULT_SURROGATE_CONFIG = SurrogateConfig()
