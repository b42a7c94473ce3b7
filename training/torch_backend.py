"""The learned optimiser's array operations in PyTorch, and the initialisation of its weights."""

import math

import torch
from torch import Tensor

from bbo_env.policies.default.learned_optimizer.backend import Backend, apply_matrix
from bbo_env.policies.default.learned_optimizer.gauss_newton_step import StepHyperparameters
from bbo_env.policies.default.learned_optimizer.next_point import StepControls

_MAX_GRADIENT_NORM = 0.4  # of one episode, at each call of `clip_gradient`
_STATE_WIDTH = 40
_GLOBAL_WIDTH = 160
_AXIS_WIDTH = 48
_HISTORY_FEATURE_COUNT = 16
_FIT_FEATURE_COUNT = 33
_AXIS_FEATURE_COUNT = 15
_AXIS_CONTROL_COUNT = 9
_PENDING_FEATURE_COUNT = 9
_PENDING_AXIS_FEATURE_COUNT = 5
# The initial prior standard deviations of the log axis scales and of the shear, and a multiplier for those of
# the residuals. The models are nearly isotropic with large residuals, axis-aligned, and rotated.
_INITIAL_MODEL_STDS = [(0.1, 0.42, 2.7), (1.2, 0.15, 1), (0.3, 2.5, 0.6)]
# The input width, the output width and the initialisation gain of each layer, by its key in `weights.npz`.
_LAYERS = {
    "priors": (_STATE_WIDTH, len(StepHyperparameters._fields), 0.1),
    "shared": (_STATE_WIDTH + _HISTORY_FEATURE_COUNT + 1, _GLOBAL_WIDTH, 1),
    "own": (_STATE_WIDTH + _FIT_FEATURE_COUNT, _GLOBAL_WIDTH, 1),
    "update": (_GLOBAL_WIDTH, 2 * _STATE_WIDTH, 1),
    "vote": (_STATE_WIDTH, 2, 0.1),
    "plan": (_STATE_WIDTH + _HISTORY_FEATURE_COUNT + 4, _GLOBAL_WIDTH, 1),
    "brief": (_GLOBAL_WIDTH, _AXIS_WIDTH, 0.3),
    "axis": (_AXIS_FEATURE_COUNT, _AXIS_WIDTH, 1),
    "axes": (_AXIS_WIDTH, _AXIS_WIDTH, 0.7),
    "all axes": (_AXIS_WIDTH, _AXIS_WIDTH, 0.7),
    "controls": (_GLOBAL_WIDTH, len(StepControls._fields), 0.06),
    "axis controls": (_AXIS_WIDTH, _AXIS_CONTROL_COUNT, 0.05),
    "plate": (_PENDING_FEATURE_COUNT, _GLOBAL_WIDTH, 0),
    "plate axis": (_PENDING_AXIS_FEATURE_COUNT, _AXIS_WIDTH, 0),
    "plate controls": (_GLOBAL_WIDTH, len(StepControls._fields) + 2, 0),
}


def initialize_weights() -> dict[str, Tensor]:
    """Return untrained weights, with biases that give each quadratic model a different prior."""
    model_count, fields = len(_INITIAL_MODEL_STDS), StepHyperparameters._fields
    weights = {"summaries": 0.3 * torch.randn(model_count, _STATE_WIDTH), "first probe": torch.tensor([0.45])}
    for name, (input_width, output_width, gain) in _LAYERS.items():
        weights[name] = torch.randn(input_width, output_width) * gain / math.sqrt(input_width)
        weights[f"{name} bias"] = torch.zeros(output_width)
    weights["own bias"] = 0.1 * torch.randn(model_count, _GLOBAL_WIDTH)
    weights["priors bias"] = prior_bias = torch.zeros(model_count, len(fields))
    for row, (scale_std, shear_std, residual_scale) in zip(prior_bias, _INITIAL_MODEL_STDS, strict=True):
        residual_stds = [residual_scale * std for std in (0.12, 0.03, 0.03)]
        row[:9] = torch.tensor([0.45, scale_std, 1.5, 0.25, 0.7, shear_std, *residual_stds]).log()
    prior_bias[:, fields.index("log_inverse_squared_lengthscale")] = 0.7
    prior_bias[:, fields.index("step_size_logit")] = 1.5
    return weights


def expand_weights(pretrained: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return weights that are equivalent to `pretrained`, whose layers may be smaller or absent."""
    weights = initialize_weights()
    for name, values in pretrained.items():
        weights[name][..., : values.shape[-1]] = 0
        weights[name][tuple(map(slice, values.shape))] = values
    return weights


class TorchBackend(Backend):
    """The differentiable backend. A numerical failure gives its episode NaN and no gradient, not an error.

    Attributes:
        episode_weights: Each episode's weight in the loss, shape (B,). It must be set before backpropagation.
    """

    xp = torch
    episode_weights: Tensor

    def stop_gradient(self, values: Tensor) -> Tensor:
        """Detach `values` from the graph."""
        return values.detach()

    def clip_gradient(self, values: Tensor, relative_max_norm: float = 1.0) -> Tensor:
        """Clip each episode's gradient norm. Unrolled gradients are heavy-tailed, so a few would dominate."""

        def clip_episode_norms(gradient: Tensor) -> Tensor:
            gradient = gradient.nan_to_num(0, 0, 0)
            norms = torch.linalg.vector_norm(gradient, dim=tuple(range(1, gradient.dim())), keepdim=True)
            max_norms = relative_max_norm * _MAX_GRADIENT_NORM * self.episode_weights.view(norms.shape)
            return gradient * (max_norms / (norms + 1e-20)).clamp(max=1)

        if values.requires_grad:
            values = values.clone()
            values.register_hook(clip_episode_norms)
        return values

    def apply_layer(self, name: str, *inputs: Tensor) -> Tensor:
        """Apply the linear layer `name`, with non-finite `inputs` replaced by 0."""
        return super().apply_layer(name, *(part.nan_to_num(0, 0, 0) for part in inputs))

    def sigmoid(self, values: Tensor) -> Tensor:
        return values.sigmoid()

    def silu(self, values: Tensor) -> Tensor:
        return torch.nn.functional.silu(values)

    def softmax(self, values: Tensor, axis: int) -> Tensor:
        return values.softmax(axis)

    def solve_system(self, matrix: Tensor, vector: Tensor) -> Tensor:
        """Solve the linear systems, without raising for a singular matrix."""
        return torch.linalg.solve_ex(matrix, vector[..., None]).result[..., 0]

    def invert_matrix(self, matrix: Tensor) -> Tensor:
        """Invert each matrix, without raising for a singular one."""
        return torch.linalg.inv_ex(matrix).inverse

    def solve_covariance(self, covariance: Tensor, vector: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Solve with implicit differentiation. Only the solution has a gradient, through its residual."""
        cholesky = torch.linalg.cholesky_ex(covariance.detach()).L
        inverse_cholesky = torch.linalg.solve_triangular(cholesky, torch.eye(vector.shape[-1]), upper=False)
        precision = inverse_cholesky.mT @ inverse_cholesky
        solution = apply_matrix(precision, vector.detach())
        residual = vector - apply_matrix(covariance, solution)
        solution = solution + apply_matrix(precision, residual - residual.detach())
        return precision, cholesky.diagonal(0, -2, -1), solution
