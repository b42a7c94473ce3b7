"""The recurrent state of the learned optimiser, and its update after each result."""

from typing import NamedTuple

from bbo_env.policies.default.learned_optimizer.backend import Backend, Tensor
from bbo_env.policies.default.learned_optimizer.fit_features import compute_fit_features
from bbo_env.policies.default.learned_optimizer.gauss_newton_step import GaussNewtonStep
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.default.learned_optimizer.quadratic_models import initialize_models, rescale_models

_STEPS_PER_RESULT = 2


class RecurrentState(NamedTuple):
    """The results so far, the last fit of the quadratic models, and each model's hidden state."""

    history: HistoryFeatures
    fit: GaussNewtonStep
    hidden: Tensor  # (B, K, width)


def update_state(backend: Backend, history: HistoryFeatures, state: RecurrentState | None) -> RecurrentState:
    """Return the state after the last result of `history`. `state` is None for the first two results.

    In each iteration the network sets the priors, the models take a Gauss-Newton step, and a gated update
    incorporates the diagnostics of that step.
    """
    xp, apply_layer = backend.xp, backend.apply_layer
    if state is None:
        hidden = xp.stack([backend.weights["summaries"]] * len(history.x))
        parameters = initialize_models(backend, history, hidden.shape[1])
    else:
        hidden = state.hidden
        parameters = rescale_models(backend, history, state.fit.parameters)
    width = hidden.shape[-1]
    for _ in range(_STEPS_PER_RESULT):
        fit = GaussNewtonStep(
            backend, history, parameters, backend.clip_gradient(apply_layer("priors", hidden))
        )
        shared = apply_layer("shared", hidden.mean(1), history.features, history.is_batched)[:, None]
        update = apply_layer(
            "update", backend.silu(apply_layer("own", hidden, compute_fit_features(fit)) + shared)
        )
        candidate = 2 * xp.tanh(update[..., width:] / 2)
        hidden = hidden + backend.sigmoid(update[..., :width]) * (candidate - hidden)
        parameters = fit.parameters
    return RecurrentState(history, fit, hidden)
