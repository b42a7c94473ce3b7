"""The Gauss-Newton step for the mean function in its dual (n-by-n) form, in NumPy or PyTorch.

Leading axes are batch axes.
"""

from typing import NamedTuple

from bbo_env.policies.surrogate.quadratic_gp.mean_function import Tangent
from bbo_env.space import Array


class QuadraticParameters(NamedTuple):
    """The parameters of a batch of mean functions: `theta` (..., 2 dim + 3) and `shear` (..., dim, dim)."""

    theta: Array
    shear: Array

    def move_towards(self, target: QuadraticParameters, step_size: Array) -> QuadraticParameters:
        """Interpolate linearly towards `target`, by a fraction `step_size` of shape (..., 1)."""
        return QuadraticParameters(
            self.theta + step_size * (target.theta - self.theta),
            self.shear + step_size[..., None] * (target.shear - self.shear),
        )


class LinearizedQuadratic:
    """Mean functions linearised in their parameters, which a Gaussian prior turns into Gaussian processes.

    The caller adds its own kernels and noise to the covariances.

    Args:
        tangent: The expansion at n points.
        prior_variance: The variance of each entry of `theta`, shape (..., 2 dim + 3).
        shear_prior_variance: The variance of each entry of the shear, shape (..., 1, 1).
    """

    def __init__(self, tangent: Tangent, prior_variance: Array, shear_prior_variance: Array) -> None:
        self.tangent = tangent
        self.prior_variance = prior_variance
        self.shear_prior_variance = shear_prior_variance
        self.weighted_jacobian = tangent.jacobian * prior_variance[..., None, :]

    def compute_covariances(self, other: Tangent) -> tuple[Array, Array]:
        """Return the covariances with the points of `other` due to `theta` and to the shear: (..., n, m)."""
        # J Σ Jᵀ. For the shear, the inner product of two outer products is a product of inner products.
        gradient, offset = self.tangent.sheared_gradient, self.tangent.scaled_offset
        gradient_products = (gradient * self.shear_prior_variance) @ other.sheared_gradient.mT
        theta_covariance = self.weighted_jacobian @ other.jacobian.mT
        return theta_covariance, gradient_products * (offset @ other.scaled_offset.mT)

    def compute_residual(
        self, targets: Array, current: QuadraticParameters, prior_mean: QuadraticParameters
    ) -> Array:
        """Return `targets` minus the value at `prior_mean` of the function linearised at `current`."""
        # r = y - m(θ) + J (θ - θ₀)
        value, jacobian, sheared_gradient, scaled_offset = self.tangent
        theta_term = (jacobian * (current.theta - prior_mean.theta)[..., None, :]).sum(-1)
        residual = targets - value + theta_term
        return residual + ((sheared_gradient @ (current.shear - prior_mean.shear)) * scaled_offset).sum(-1)

    def compute_mode(self, alpha: Array, prior_mean: QuadraticParameters) -> QuadraticParameters:
        """Return the posterior mode θ₀ + Σ Jᵀ alpha, where `alpha` = K⁻¹r for the total covariance K."""
        weighted_gradient = self.tangent.sheared_gradient * (alpha[..., None] * self.shear_prior_variance)
        shear_update = weighted_gradient.mT @ self.tangent.scaled_offset
        theta_update = (self.weighted_jacobian * alpha[..., None]).sum(-2)
        return QuadraticParameters(prior_mean.theta + theta_update, prior_mean.shear + shear_update)
