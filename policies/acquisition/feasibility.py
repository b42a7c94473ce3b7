"""The probabilities that an evaluation succeeds and that it satisfies the outcome constraints."""

import numpy as np
from pydantic import NonNegativeFloat

from bbo_env.goals import Constraint
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.schema import Record
from bbo_env.space import Array

_SUCCESS_CONSTRAINT = Constraint("failure", "<=", 0.0)


class FeasibilityConfig(Record):
    """The exponents of the probabilities by which acquisition values are multiplied.

    Attributes:
        constraint_exponent: Exponent of the probability of satisfying all outcome constraints.
        success_exponent: Exponent of the probability that the evaluation does not fail. It is large because
            a failed evaluation gives no information about the objective.
    """

    constraint_exponent: NonNegativeFloat = 1.3
    success_exponent: NonNegativeFloat = 6.0


def compute_log_success(surrogate: Surrogate, points: Array) -> Array:
    """Return the log probability that the evaluation of each point does not fail, shape (n,)."""
    if not (posterior := surrogate.failure_posterior):
        return np.zeros(len(points))
    return posterior.compute_log_feasibility(points, _SUCCESS_CONSTRAINT)


def compute_log_feasibility(surrogate: Surrogate, points: Array) -> Array:
    """Return the log probability that each point satisfies all constraints with a posterior, shape (n,)."""
    log_probability = np.zeros(len(points))
    for constraint in surrogate.training_data.optimization_config.constraints:
        if posterior := surrogate.get_posterior(constraint.outcome):
            log_probability = log_probability + posterior.compute_log_feasibility(points, constraint)
    return log_probability


def compute_log_feasibility_weight(surrogate: Surrogate, points: Array, config: FeasibilityConfig) -> Array:
    """Return the log of the product of both probabilities, each raised to its exponent, shape (n,)."""
    constraint_term = config.constraint_exponent * compute_log_feasibility(surrogate, points)
    return constraint_term + config.success_exponent * compute_log_success(surrogate, points)
