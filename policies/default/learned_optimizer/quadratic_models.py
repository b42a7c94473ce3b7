"""Initialisation of the learned optimiser's quadratic models, and their rescaling after each result.

Each model is log(1 + gap / warp_offset) = constant + mean_function(x) + GP(x). The last entry of `theta` is
log(warp_offset), in units of the median gap. Arrays have the leading axes (B, K).
"""

import math

from bbo_env.policies.default.learned_optimizer.backend import Backend
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.surrogate.quadratic_gp.gauss_newton import QuadraticParameters


def initialize_models(backend: Backend, history: HistoryFeatures, model_count: int) -> QuadraticParameters:
    """Return isotropic models, centred along the descent direction of the first two points."""
    xp, detach = backend.xp, backend.stop_gradient
    x, gaps = detach(history.x), detach(history.gaps)
    dim, zeros = x.shape[-1], 0 * x[:, 0]
    center = detach(history.best_point) + 0.4 * (x[:, 1] - x[:, 0]) * xp.sign(gaps[:, :1] - gaps[:, 1:])
    theta = backend.concatenate(center, zeros, zeros[:, :1] + xp.asarray([-math.log(dim) / 2, 0, 0.7]))
    return QuadraticParameters(xp.stack([theta] * model_count, 1), xp.zeros((len(x), model_count, dim, dim)))


def rescale_models(
    backend: Backend, history: HistoryFeatures, parameters: QuadraticParameters
) -> QuadraticParameters:
    """Express `parameters` relative to the best value and the median gap after a new result.

    The warp's lower bound keeps its absolute value, unless that would remove over 70% of the offset.
    """
    xp = backend.xp
    theta, shear = (backend.clip_gradient(part, 3) for part in parameters)
    offset = xp.exp(theta[..., -1:]) * history.previous_gap_scale[:, None]
    offset = xp.maximum(offset - history.last_improvement[:, None], 0.3 * offset).clip(1e-4, 1e3)
    return QuadraticParameters(backend.concatenate(theta[..., :-1], xp.log(offset)), shear)
