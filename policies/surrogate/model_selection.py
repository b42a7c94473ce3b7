"""Selection of the model class and the output warps for one outcome, by marginal likelihood."""

import numpy as np

from bbo_env.history import History
from bbo_env.policies.surrogate.additive_gp import AdditiveGP
from bbo_env.policies.surrogate.additive_hyperparameters import PriorOptions
from bbo_env.policies.surrogate.config import ModelSelectionConfig, SurrogateConfig
from bbo_env.policies.surrogate.output_transforms import OutputWarps, build_warps
from bbo_env.policies.surrogate.posterior import GPEnsemble, Posterior
from bbo_env.policies.surrogate.quadratic_gp.model import QuadraticMeanGP
from bbo_env.policies.surrogate.transfer.priors import TransferPriors
from bbo_env.policies.surrogate.transfer.transfer_gp import TransferGP
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace


def fit_outcome_model(
    normalized_space: NormalizedSpace,
    training_data: History,
    outcome: str,
    options: PriorOptions,
    rng: np.random.Generator,
    *,
    explore_globally: bool,
    transfer_priors: TransferPriors | None,
    config: SurrogateConfig,
) -> Posterior | None:
    """Fit a model to the rows in which `outcome` was observed.

    Args:
        training_data: Rows in normalised coordinates.
        explore_globally: If `outcome` is minimised or maximised, use the non-smooth prior and mild warps,
            in order to find another basin of attraction.

    Returns:
        The posterior, or None if the outcome or every factor is constant.
    """
    optimization_config = training_data.optimization_config
    goals, constraints = optimization_config.goals, optimization_config.constraints
    column = optimization_config.outcome_names.index(outcome)
    rows = training_data[~training_data.failed & np.isfinite(training_data.outcomes[:, column])]
    values = rows.outcomes[:, column]
    if not (normalized_space.dim and _has_variation(values)):
        return None

    direction = optimization_config.get_direction(outcome)
    seeks_extremum = isinstance(direction, str)
    explore_globally &= seeks_extremum
    # An optimum on a constraint boundary or on a Pareto front often results from monotonic outcomes.
    may_be_monotonic = len(goals) + len(constraints) > 1 or not seeks_extremum
    if direction is None:
        relation = next(constraint.relation for constraint in constraints if constraint.outcome == outcome)
        is_higher_better = relation.startswith(">")
    else:
        is_higher_better = direction == "max"
    source_prior = transfer_priors.outcome_priors.get(outcome) if transfer_priors else None

    if explore_globally:
        offsets = config.warps.exploration_offsets
    elif seeks_extremum and not options.for_prediction:
        offsets = config.warps.goal_offsets
    else:
        offsets = config.warps.mild_offsets
    warps = build_warps(
        values,
        (*offsets, config.warps.identity_offset) if source_prior else offsets,
        sign=-1.0 if is_higher_better else 1.0,
        thresholds=optimization_config.get_thresholds(outcome),
        include_log=may_be_monotonic or source_prior is not None,
        log_warp_log_odds=config.warps.log_warp_log_odds,
        weights=rows.weight,
        errors=None if rows.errors is None else rows.errors[:, column],
    )
    options = options._replace(
        nonsmooth=options.nonsmooth or explore_globally, log_linear=may_be_monotonic and not explore_globally
    )
    transfer_gp = TransferGP(source_prior, rows.x, warps, config.transfer) if source_prior else None
    return _select_model(
        normalized_space,
        rows.x,
        warps,
        options,
        rng,
        config,
        seeks_extremum=seeks_extremum,
        transfer_gp=transfer_gp,
    )


def fit_failure_model(
    normalized_space: NormalizedSpace,
    training_data: History,
    options: PriorOptions,
    rng: np.random.Generator,
    config: SurrogateConfig,
) -> Posterior | None:
    """Fit a model to labels that are 1 for failed evaluations and -1 for others; None if all are equal."""
    labels = np.where(training_data.failed, 1.0, -1.0)
    if not (normalized_space.dim and _has_variation(labels)):
        return None
    warps = build_warps(labels, [config.warps.failure_offset], thresholds=[0.0])
    return _select_model(normalized_space, training_data.x, warps, options, rng, config, seeks_extremum=False)


def _has_variation(values: Array) -> bool:
    return len(values) > 1 and bool(values.min() < values.max())


def _select_model(
    normalized_space: NormalizedSpace,
    x: Array,
    warps: OutputWarps,
    options: PriorOptions,
    rng: np.random.Generator,
    config: SurrogateConfig,
    *,
    seeks_extremum: bool,
    transfer_gp: TransferGP | None = None,
) -> Posterior:
    """Return the posterior of the model class with the highest log marginal likelihood plus log odds."""
    additive_gp = AdditiveGP(normalized_space, x, warps, options, rng, config.additive_gp)
    log_odds: dict[GPEnsemble, float] = {additive_gp: 0.0}
    if transfer_gp:
        log_odds[transfer_gp] = config.model_selection.transfer_log_odds
    seed_points = None
    if (
        seeks_extremum
        and warps.is_homoscedastic  # the quadratic-mean GP has one noise variance for all rows
        and len(x) > normalized_space.dim
        and not options.nonsmooth
        and not normalized_space.is_categorical.all()
    ):
        quadratic_gp = QuadraticMeanGP(x, normalized_space.is_categorical, warps, config.quadratic_gp)
        log_odds[quadratic_gp] = _compute_quadratic_log_odds(normalized_space, config.model_selection)
        seed_points = quadratic_gp.sample_minimizers(rng, config.model_selection.seed_point_count)
    selected = max(log_odds, key=lambda ensemble: ensemble.log_marginal_likelihood + log_odds[ensemble])
    if selected is additive_gp:
        additive_gp.optimize_hyperparameters()
    return Posterior(selected, x, warps, seed_points=seed_points)


def _compute_quadratic_log_odds(normalized_space: NormalizedSpace, config: ModelSelectionConfig) -> float:
    if normalized_space.is_categorical.any():
        return config.quadratic_log_odds - config.categorical_penalty
    if normalized_space.dim <= config.max_low_dim:
        return config.quadratic_log_odds - config.low_dim_penalty
    return config.quadratic_log_odds
