"""The learned optimiser of the default policy, and its training."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bbo_env.policies import Optimizer, minimize
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.default.learned_optimizer.next_point import propose_step
from bbo_env.policies.default.learned_optimizer.optimizer import (
    LearnedOptimizer,
    _snap_with_compensation,
    load_trained_backend,
)
from bbo_env.policies.default.learned_optimizer.recurrent_state import update_state

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TRAINING_DIRECTORY = Path(__file__).parents[1] / "training"


def evaluate_ellipsoid(x):
    return np.sum(np.arange(1, x.shape[-1] + 1) * (x - np.linspace(0.6, -0.4, x.shape[-1])) ** 2, axis=-1)


def sample_results(count=9, dim=4, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (count, dim))
    return x, evaluate_ellipsoid(x)


def run_network(backend, x, y, signs):
    """Return the proposal after the results `x` and `y`, of which the last two count as pending."""
    state = None
    for count in range(2, x.shape[1] - 1):
        state = update_state(backend, HistoryFeatures(backend, x[:, :count], y[:, :count], 20 - count), state)
    return propose_step(backend, state, x[:, -2:], signs)[0]


def propose_point(optimizer, x, y):
    return optimizer.propose_point(x, y, x[:0], 20, lambda point: point.clip(-1, 1), np.random.default_rng(0))


def load_torch_weights(torch):
    return {name: torch.tensor(values).float() for name, values in load_trained_backend().weights.items()}


@pytest.fixture
def train_module(monkeypatch):
    pytest.importorskip("pytorch_optimizer")
    monkeypatch.syspath_prepend(TRAINING_DIRECTORY)
    return import_module("train")


def test_proposal_is_equivariant_to_axis_reflections():
    x, y = sample_results()
    backend, reflection, signs = load_trained_backend(), np.array([1.0, -1, -1, 1]), np.ones((1, 4))
    expected = run_network(backend, x[None], y[None], signs) * reflection
    np.testing.assert_allclose(
        run_network(backend, x[None] * reflection, y[None], signs * reflection), expected
    )


def test_cached_state_does_not_change_the_proposal():
    x, y = sample_results()
    optimizer = LearnedOptimizer()
    calls = [(x[:1], y[:1]), (x[:5], y[:5]), (x, y), (x, y), (x, -y), (x[:3], y[:3]), sample_results(seed=1)]
    for results in calls:
        np.testing.assert_array_equal(
            propose_point(optimizer, *results), propose_point(LearnedOptimizer(), *results)
        )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 14), st.integers(2, 6), st.data())
def test_any_results_give_a_finite_point(count, dim, data):
    x = data.draw(arrays(float, (count, dim), elements=st.sampled_from([-1.0, 0.0, 1.0]) | st.floats(-1, 1)))
    y = data.draw(arrays(float, count, elements=st.floats(-1e307, 1e307) | st.floats(-1, 1)))
    assert np.isfinite(propose_point(LearnedOptimizer(), x, y)).all()


def test_rotated_ill_conditioned_quadratic_converges_in_twenty_evaluations():
    direction = np.random.default_rng(0).normal(size=8)

    def evaluate_quadratic(x):
        return 1e4 * (direction @ (x - 0.4)) ** 2 + np.sum((x - 0.4) ** 2)

    assert minimize(evaluate_quadratic, [(-1, 1)] * 8, budget=20).fun < 1e-3 * evaluate_quadratic(np.zeros(8))


def test_batches_of_four_converge_on_an_ellipsoid():
    def minimize_in_batches(seed):
        with Optimizer([(-1, 1)] * 8, 20, seed=seed) as optimizer:
            while not optimizer.done:
                for x in [optimizer.ask() for _ in range(4)]:
                    optimizer.tell(x, evaluate_ellipsoid(x))
        return optimizer.result().fun

    assert np.mean([minimize_in_batches(seed) for seed in range(5)]) < 0.1 * evaluate_ellipsoid(np.zeros(8))


def test_snapping_is_compensated_along_the_direction_of_low_curvature():
    def round_first_factor(point):
        return np.append(point[:1].round(), point[1:])

    hessian = np.array([[1.001, -1], [-1, 1.001]])
    point = _snap_with_compensation(np.array([0.3, 0.5]), hessian, round_first_factor)
    np.testing.assert_allclose(point, [0, 0.2], atol=1e-3)


def test_extreme_outlier_does_not_prevent_convergence():
    call_indices = iter(range(20))
    result = minimize(
        lambda x: 1e15 if next(call_indices) == 2 else evaluate_ellipsoid(x), [(-1, 1)] * 4, budget=20
    )
    assert result.fun < 0.1 * evaluate_ellipsoid(np.zeros(4))


def test_every_axis_is_varied_despite_a_failed_evaluation():
    call_indices = iter(range(20))
    result = minimize(
        lambda x: np.nan if next(call_indices) == 3 else evaluate_ellipsoid(x), [(-1, 1)] * 8, budget=20
    )
    assert (np.abs(result.xs[:9]).max(axis=0) > 0.1).all()
    assert result.fun < 0.3 * evaluate_ellipsoid(np.zeros(8))


def test_numpy_and_torch_backends_agree(train_module):
    torch = train_module.torch
    x, y = sample_results()
    inputs = (x[None], y[None], np.ones((1, 4)))
    backend = train_module.TorchBackend(load_torch_weights(torch))
    point = run_network(backend, *(torch.tensor(values).float() for values in inputs))
    np.testing.assert_allclose(point, run_network(load_trained_backend(), *inputs), atol=0.01)


def test_training_objectives_are_nonnegative_and_near_zero_at_the_minimizer(train_module):
    torch = train_module.torch
    torch.manual_seed(0)
    objectives = train_module.RandomObjectives(500, 5, 10)
    assert (objectives(torch.rand(500, 50, 5) * 2 - 1)[0] >= 0).all()
    assert (
        objectives(objectives.minimizer)[0] < 0.02 * objectives.random_search_regret
    ).float().mean() > 0.95


def test_trained_weights_have_lower_loss_and_every_weight_has_a_gradient(train_module):
    torch, losses = train_module.torch, []
    for weights in (load_torch_weights(torch), None):
        torch.manual_seed(0)
        objectives = train_module.RandomObjectives(60, 4, 12)
        weights = weights or train_module.expand_weights({})
        weights = {name: values.requires_grad_() for name, values in weights.items()}
        losses.append(train_module.compute_loss(train_module.TorchBackend(weights), objectives, 12, 3).mean())
    trained_loss, untrained_loss = losses
    assert trained_loss < untrained_loss - 0.3
    untrained_loss.backward()
    del weights["first probe"]  # used only in sequential episodes
    assert all(0 < values.grad.norm() < np.inf for values in weights.values())


def test_expanded_weights_compute_the_same_function(train_module, monkeypatch):
    torch, backend_module = train_module.torch, import_module("torch_backend")
    x, y = sample_results()
    weights = load_torch_weights(torch)
    global_width = weights["shared"].shape[1]

    def expand_width(width):
        return width + 8 if width == global_width else width

    layers = {
        name: (expand_width(input_width), expand_width(output_width), 1)
        for name, (input_width, output_width, _) in backend_module._LAYERS.items()
    }
    monkeypatch.setattr(backend_module, "_LAYERS", layers)
    monkeypatch.setattr(backend_module, "_GLOBAL_WIDTH", global_width + 8)
    inputs = [torch.tensor(values).float() for values in (x[None], y[None], np.ones((1, 4)))]
    expected = run_network(backend_module.TorchBackend(weights), *inputs)
    actual = run_network(backend_module.TorchBackend(backend_module.expand_weights(weights)), *inputs)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_training_command_is_reproducible_and_writes_the_packaged_shapes(train_module, tmp_path):
    for name in "ab":
        subprocess.run(
            [sys.executable, TRAINING_DIRECTORY / "train.py", tmp_path / name, "--steps", "2"], check=True
        )
    with np.load(tmp_path / "a.npz") as first, np.load(tmp_path / "b.npz") as second:
        assert all(np.array_equal(first[name], second[name]) for name in first)
        shapes = {name: values.shape for name, values in first.items()}
    assert shapes == {name: values.shape for name, values in load_trained_backend().weights.items()}
