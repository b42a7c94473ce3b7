"""Derivatives of the surrogate models, the selection of training data, and the output warps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.policies.surrogate.additive_gp import AdditiveGP
from bbo_env.policies.surrogate.additive_hyperparameters import PriorOptions
from bbo_env.policies.surrogate.output_transforms import build_warps
from bbo_env.policies.surrogate.quadratic_gp.fit import QuadraticFitBatch
from bbo_env.policies.surrogate.training_data import select_training_data
from bbo_env.space import Space
from bbo_env.space.transforms import NormalizedSpace

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MIXED_FACTORS = {
    "rate": {"low": 1e-5, "high": 1, "log": True},
    "depth": {"low": 1, "high": 12, "step": 1},
    "kind": {"values": ["a", "b", "c", "d"]},
}


@pytest.mark.parametrize("noise", [{}, {"weights": np.arange(1.0, 10)}, {"errors": np.linspace(0.5, 2, 9)}])
def test_additive_gp_gradient_matches_finite_differences(noise):
    rng, space = np.random.default_rng(0), NormalizedSpace(Space(MIXED_FACTORS))
    x = space.sample_points(rng, 9)
    model = AdditiveGP(space, x, build_warps(rng.random(9), **noise), PriorOptions(log_linear=True), rng)
    log_hyperparameters = 0.5 * rng.normal(size=11)

    def compute_log_likelihood(values):
        return model._compute_log_likelihoods(np.tile(values, (6, 1)))[0, model.warp_indices[0]]

    expected = approx_fprime(log_hyperparameters, compute_log_likelihood, 1e-6)
    np.testing.assert_allclose(
        model._compute_gradient(np.tile(log_hyperparameters, (6, 1)))[0], expected, atol=0.01
    )


def test_quadratic_mean_jacobian_matches_finite_differences():
    x = np.random.default_rng(0).uniform(-1, 1, (6, 3))
    y = np.square(x - np.linspace(0.6, -0.4, 3)).sum(axis=1)
    fits = QuadraticFitBatch(x, np.zeros(3, bool), build_warps(y))
    fits.select_fits(np.array([2]))
    jacobian = fits.compute_tangent(x).jacobian[0]

    def compute_mean(theta):
        fits.theta = theta[None]
        return fits.compute_tangent(x).value[0]

    np.testing.assert_allclose(jacobian, approx_fprime(fits.theta[0], compute_mean), atol=1e-5)


def test_replicates_are_averaged_by_weight_before_subsampling():
    x, weight = np.tile([[0.0], [1.0]], (50, 1)), np.repeat([1.0, 3.0], 50)
    history = History(
        OptimizationConfig(), x, x + 4.0 * (weight > 1)[:, None], np.zeros(100, bool), weight=weight
    )
    space = NormalizedSpace(Space([(0, 1)]))
    merged = select_training_data(space, history, max_rows=3)
    np.testing.assert_allclose([merged.y, merged.weight], [[3, 4], [100, 100]])
    grouped = select_training_data(space, history, max_rows=10)
    assert (len(grouped), np.average(grouped.y, weights=grouped.weight)) == (10, pytest.approx(3.5))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(-999, 999), min_size=3, max_size=9, unique=True), st.sampled_from([1.0, -1.0]))
def test_warps_are_monotonic_and_invertible(values, sign):
    values = np.array(values, float)
    warps = build_warps(values, sign=sign, include_log=True)
    warp_indices = np.arange(len(warps.values))[:, None]
    assert (warps.values.argsort() == (sign * values).argsort()).all()
    np.testing.assert_allclose(warps.warp_values(values, warp_indices), warps.values, atol=1e-6)
    np.testing.assert_allclose(warps.unwarp_values(warps.values, warp_indices) - values, 0, atol=1e-3)
