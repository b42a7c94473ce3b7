"""Log expected improvement (EI), weighted by the probabilities of feasibility and of success."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt
from scipy.special import ndtr

from bbo_env.policies.acquisition.base import ImprovementAcquisition
from bbo_env.policies.acquisition.fantasies import FantasySamples, MeanVariance
from bbo_env.policies.acquisition.feasibility import FeasibilityConfig, compute_log_success
from bbo_env.policies.surrogate.posterior import Posterior, compute_log_weighted_mean
from bbo_env.policies.surrogate.quadratic_gp.model import QuadraticMeanGP
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.policies.surrogate.transfer.transfer_gp import TransferGP
from bbo_env.schema import Record
from bbo_env.space import Array

_MAX_CHUNK_ELEMENTS = 2_000_000  # points times training rows times factors
_MIN_Z_SCORE = -30  # below it the normal density underflows, and only the order of the scores matters


class LogEIConfig(Record):
    """The parameters of `ConstrainedLogEI`. A bonus is in posterior standard deviations of improvement.

    Attributes:
        exploration_bonus: The bonus where none of the next three applies.
        constrained_exploration_bonus: The bonus once an outcome constraint has been violated.
        global_exploration_bonus: The bonus while the policy searches for another basin.
        quadratic_exploration_bonus: The bonus under the quadratic model, whose linearised posterior
            underestimates the variance.
        bonus_decay_steps: The bonus decays linearly to 0 over this many final evaluations.
        max_trust_region_penalty: Under the additive GP, the score is reduced by the mean squared distance
            from the incumbent times the number of factors, or times this value if that is smaller.
        fantasy_count: The number of fantasy samples, if there are constraints or pending points.
        incumbent_count: The number of best rows whose values are fantasised, as noise or a missing outcome
            leaves it unknown which of them is the incumbent.
        infeasible_incumbent_offset: While no point is feasible, improvement is measured from the worst fitted
            value plus this offset, in warped units.
    """

    exploration_bonus: NonNegativeFloat = 0.4
    constrained_exploration_bonus: NonNegativeFloat = 0.9
    global_exploration_bonus: NonNegativeFloat = 2.0
    quadratic_exploration_bonus: NonNegativeFloat = 1.9
    bonus_decay_steps: PositiveInt = 4
    max_trust_region_penalty: NonNegativeFloat = 8.0
    fantasy_count: PositiveInt = 24
    incumbent_count: PositiveInt = 6
    infeasible_incumbent_offset: NonNegativeFloat = 2.0


def compute_log_ei(mean_improvement: Array, std: Array) -> Array:
    """Return log E[max(I, 0)] for a normal improvement I with the given mean and standard deviation."""
    z = mean_improvement / std
    clipped = np.maximum(z, _MIN_Z_SCORE)
    density = np.exp(-clipped * clipped / 2) / np.sqrt(2 * np.pi)
    return np.log(std * (clipped * ndtr(clipped) + density)) + z - clipped


class ConstrainedLogEI(ImprovementAcquisition):
    """Log EI of one goal, averaged over fantasy samples at the pending points and the best rows.

    Args:
        surrogate: Must satisfy `is_applicable`.
        pending_points: Shape (m, dim).
        remaining_evaluations: The number of evaluations after the one that is being proposed.
        rng: Draws the fantasy samples.
        config: The exploration bonus, the trust region and the sample sizes.
        feasibility_config: The exponents of the probabilities of feasibility and of success.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        pending_points: Array,
        remaining_evaluations: int,
        rng: np.random.Generator,
        config: LogEIConfig,
        feasibility_config: FeasibilityConfig,
    ) -> None:
        self._surrogate = surrogate
        self._config = config
        data = surrogate.training_data
        problem = data.optimization_config
        posteriors = {
            outcome: posterior
            for outcome in problem.outcome_names
            if (posterior := surrogate.get_posterior(outcome))
        }
        self._objective_name = problem.goals[0].outcome
        self._constraints = [
            constraint for constraint in problem.constraints if constraint.outcome in posteriors
        ]
        objective = posteriors[self._objective_name]

        # Only a point in the box can be the incumbent, if it is feasible or still lacks an outcome.
        is_violating = (data.slack < 0).any(axis=1) & ~data.failed
        is_eligible = ~data.failed & ~is_violating & surrogate.normalized_space.is_inside(data.x)
        means = objective.fitted_mean if len(objective.x) == len(data) else objective.predict(data.x)[0]
        eligible_means = means[:, is_eligible]
        order = np.argsort(objective.weights @ eligible_means, kind="stable")
        best_points = data.x[is_eligible][order[: config.incumbent_count]]

        needs_sampling = bool(self._constraints or len(pending_points))
        fantasy_points = np.vstack([best_points, pending_points]) if needs_sampling else pending_points
        sample_count = config.fantasy_count if needs_sampling else None
        self._fantasies = {
            outcome: FantasySamples(posterior, fantasy_points, sample_count, rng)
            for outcome, posterior in posteriors.items()
        }
        offset = config.infeasible_incumbent_offset if self._constraints else 0.0
        worst_values = objective.fitted_mean.max(axis=1, keepdims=True) + offset
        self._incumbent_values = worst_values[self._fantasies[self._objective_name].member_indices]
        if len(best_points) or len(pending_points):
            values = self._compute_feasible_values(fantasy_points) if needs_sampling else eligible_means
            self._incumbent_values = np.minimum(self._incumbent_values, values.min(axis=1, keepdims=True))

        self.chunk_size = max(1, _MAX_CHUNK_ELEMENTS // (data.x.size + 1))
        self.incumbent_points = np.vstack([best_points[:1], data.x])
        self.seed_points = objective.seed_points
        self.is_ill_conditioned = isinstance(objective.ensemble, QuadraticMeanGP)
        self.is_constrained = not surrogate.is_experimental and bool(is_violating.any())
        self._trust_region_penalty = self._select_trust_region_penalty(objective)
        decay = min(1, remaining_evaluations / config.bonus_decay_steps)
        self._exploration_bonus = self._select_exploration_bonus() * decay
        # A table's row is judged by its observed outcomes. Otherwise the true value must be feasible.
        self._constraint_exponent = (
            feasibility_config.constraint_exponent if surrogate.is_experimental else 1.0
        )
        self._success_exponent = feasibility_config.success_exponent

    def _select_trust_region_penalty(self, objective: Posterior) -> float:
        """Return the weight of the mean squared distance from the incumbent, which is 0 where unused."""
        surrogate, space = self._surrogate, self._surrogate.normalized_space
        is_unrestricted = (
            surrogate.is_experimental
            or surrogate.explore_globally
            or self.is_ill_conditioned
            or self.is_constrained
            or space.is_categorical.any()
            or isinstance(objective.ensemble, TransferGP)
        )
        if is_unrestricted and not surrogate.task.has_concurrent_control(surrogate.training_data):
            return 0.0
        return min(space.dim, self._config.max_trust_region_penalty)

    def _select_exploration_bonus(self) -> float:
        """Return the exploration bonus before its decay."""
        surrogate, config = self._surrogate, self._config
        if surrogate.task.has_concurrent_control(surrogate.training_data):
            # Arms that run beside a control are exposed to real users, so exploration has its own cost.
            return 0.0
        if self.is_ill_conditioned:
            return config.quadratic_exploration_bonus
        if surrogate.explore_globally:
            return config.global_exploration_bonus
        if surrogate.is_experimental:
            return 0.0  # the non-smooth prior already inflates the posterior variance
        return config.constrained_exploration_bonus if self.is_constrained else config.exploration_bonus

    def _predict_outcomes(self, points: Array) -> dict[str, MeanVariance]:
        return {outcome: fantasies.predict(points) for outcome, fantasies in self._fantasies.items()}

    def _compute_feasible_values(self, fantasy_points: Array) -> Array:
        """Return the sampled objective values, shape (fantasies, points), with infinity where infeasible."""
        moments = self._predict_outcomes(fantasy_points)
        values = moments[self._objective_name].mean
        for constraint in self._constraints:
            slack = self._fantasies[constraint.outcome].compute_slack(moments[constraint.outcome], constraint)
            values = np.where(slack >= 0, values, np.inf)
        return values

    def _evaluate_chunk(self, points: Array) -> Array:
        moments = self._predict_outcomes(points)
        mean, variance = moments[self._objective_name]
        weights = self._fantasies[self._objective_name].weights
        std = np.sqrt(variance)
        log_ei = compute_log_ei(self._incumbent_values - mean + self._exploration_bonus * std, std)
        score = self._success_exponent * compute_log_success(self._surrogate, points)
        if self._trust_region_penalty:
            score -= self._trust_region_penalty * np.square(points - self.incumbent_points[0]).mean(axis=1)
        if self._constraints:
            log_probabilities = [
                self._fantasies[constraint.outcome].compute_log_feasibility(
                    moments[constraint.outcome], constraint, include_noise=self._surrogate.is_experimental
                )
                for constraint in self._constraints
            ]
            log_feasibility = np.add.reduce(log_probabilities)
            log_ei = log_ei + log_feasibility
            score = score + (self._constraint_exponent - 1) * compute_log_weighted_mean(
                log_feasibility, weights
            )
        return score + compute_log_weighted_mean(log_ei, weights)
