"""Random objectives on [-1, 1]^D for training the learned optimiser. None is a benchmark function.

All come from one formula, a distorted quadratic with minimum 0, whose features are enabled at random. Each
`FAMILY_SIZE` consecutive episodes form a family. A scalar parameter has shape (episodes, 1, 1) and is shared
within a family. A per-axis parameter has shape (episodes, 1, D) and differs between episodes.
"""

import math

import torch
from torch import Tensor

KIND_PROBABILITIES = {
    "quadratic": 0.17,
    "ill_conditioned": 0.17,
    "distorted": 0.2,
    "oscillating": 0.22,
    "gaussian_wells": 0.11,
    "noisy": 0.08,
    "boundary_optimum": 0.05,
}
FAMILY_SIZE = 4
_WELL_COUNT = 48


class RandomObjectives:
    """A batch of random objectives, one for each episode, drawn from PyTorch's global generator.

    Args:
        episode_count: A multiple of `FAMILY_SIZE`.
        dim: The number of factors.
        budget: The number of evaluations for which `random_search_regret` is estimated.

    Attributes:
        minimizer: Shape (episodes, 1, D).
        random_search_regret: The mean regret of four random searches, shape (episodes, 1).
    """

    def __init__(self, episode_count: int, dim: int, budget: int) -> None:
        self.episode_count = episode_count
        self.dim = dim
        bernoulli, log_uniform = self._sample_bernoulli, self._sample_log_uniform
        probabilities = torch.tensor(list(KIND_PROBABILITIES.values()))
        kinds = torch.multinomial(probabilities, episode_count // FAMILY_SIZE, replacement=True)
        kinds = kinds.repeat_interleave(FAMILY_SIZE)
        is_kind = {name: kinds[:, None, None] == index for index, name in enumerate(KIND_PROBABILITIES)}
        self._is_ill_conditioned = is_kind["ill_conditioned"]
        self._is_distorted = is_kind["distorted"]
        self._is_oscillating = is_kind["oscillating"]
        self._has_wells = is_kind["gaussian_wells"]

        self._sample_minimizer(is_kind["boundary_optimum"])
        is_stepped = bernoulli(0.12) & bernoulli(log_uniform(0.1, 1), dim)
        self._step_sizes = torch.where(is_stepped, log_uniform(0.05, 0.45, dim), 1e-9)
        self._sample_distortions()
        self._sample_quadratic()
        self._sample_wells()
        self._sample_oscillations()
        self._jump_height = bernoulli(0.025) * log_uniform(1, 1e6)
        self._jump_position = self._sample_uniform(0.2, 1)

        points = torch.rand(episode_count, 4 * budget, dim) * 2 - 1
        quadratic_values = self._evaluate_quadratic(points - self.minimizer)[0]
        self._median_quadratic_value = quadratic_values.median(1, keepdim=True).values + 1e-20
        self._noise_std = torch.zeros(episode_count, 1)
        values = self(points)[0]
        self.random_search_regret = (
            values.view(episode_count, 4, budget).amin(-1).mean(-1, keepdim=True) + 1e-12
        )
        relative_noise = is_kind["noisy"] * log_uniform(0.005, 0.25) * (self._jump_height == 0)
        self._noise_std = relative_noise[:, 0] * values.std(1, keepdim=True)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the true and the observed values, each of shape (episodes, n), at `x` (episodes, n, D).

        The observed values pass on little of the gradient of a high-frequency oscillation, which would
        dominate that of the trend.
        """
        offset = x - self.minimizer
        quadratic, rotated, distorted = self._evaluate_quadratic(offset)
        trend = (quadratic / self._median_quadratic_value + 1e-20) ** self._outer_power
        trend = trend + (self._linear_slope * offset).sum(-1, keepdim=True)
        trend = -torch.expm1(-self._saturation_rate * trend) / self._saturation_rate
        trend = torch.where(self._has_wells, self._evaluate_wells(rotated), trend)
        trend = trend + self._jump_height * (rotated[..., :1] > self._jump_position)
        oscillation = (1 - torch.cos(self._frequencies * distorted)).mean(-1, keepdim=True) * self._amplitude
        oscillation = oscillation * torch.where(self._is_amplitude_relative, 2 * trend, 1)
        gradient_scale = (4 / self._frequencies.mean(-1, keepdim=True)).clamp(max=1)
        attenuated = torch.lerp(oscillation.detach(), oscillation, gradient_scale)
        true_values = (trend + oscillation)[..., 0]
        return true_values, (trend + attenuated)[..., 0] + self._noise_std * torch.randn(x.shape[:2])

    def snap_points(self, x: Tensor) -> Tensor:
        """Round `x` (episodes, D) to a grid through the minimiser, with a straight-through gradient."""
        offset, step_sizes = x - self.minimizer[:, 0], self._step_sizes[:, 0]
        return x + ((offset / step_sizes).round() * step_sizes - offset).detach()

    def sample_per_family(self) -> Tensor:
        """Return one uniform number in [0, 1) for each family, repeated to shape (episodes, 1)."""
        return torch.rand(self.episode_count // FAMILY_SIZE, 1).repeat_interleave(FAMILY_SIZE, 0)

    def _sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Return shape (episodes, 1, *shape), or one scalar for each family if `shape` is empty."""
        uniform = torch.rand(self.episode_count, 1, *shape) if shape else self.sample_per_family()[:, None]
        return low + (high - low) * uniform

    def _sample_log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self._sample_uniform(math.log(low), math.log(high), *shape).exp()

    def _sample_bernoulli(self, probability: float | Tensor, *shape: int) -> Tensor:
        return self._sample_uniform(0, 1, *shape) < probability

    def _sample_rotation(self, probability: Tensor) -> Tensor:
        """Return a random orthogonal matrix with `probability`, and otherwise the identity."""
        rotation = torch.linalg.qr(torch.randn(self.episode_count, self.dim, self.dim)).Q
        return torch.where(self._sample_bernoulli(probability), rotation, torch.eye(self.dim))

    def _sample_minimizer(self, has_boundary_optimum: Tensor) -> None:
        """Sample the minimiser in the box. At a bound, the gradient may be non-zero."""
        bernoulli, uniform, log_uniform = (
            self._sample_bernoulli,
            self._sample_uniform,
            self._sample_log_uniform,
        )
        dim = self.dim
        half_width = uniform(0.7, 1) * torch.where(bernoulli(0.1), uniform(0.3, 1), 1)
        interior_point = uniform(-1, 1, dim) * half_width
        is_at_bound = has_boundary_optimum & bernoulli(uniform(0.2, 1.3), dim)
        self.minimizer = torch.where(is_at_bound, interior_point.sign(), interior_point)
        self._linear_slope = (
            is_at_bound * bernoulli(0.7) * log_uniform(0.03, 10) * log_uniform(0.3, 3, dim) / dim
        )
        self._linear_slope *= -interior_point.sign()

    def _sample_distortions(self) -> None:
        """Sample rotations, couplings of adjacent axes, asymmetries, log-periodic ripples and plateaus."""
        bernoulli, uniform, log_uniform = (
            self._sample_bernoulli,
            self._sample_uniform,
            self._sample_log_uniform,
        )
        dim, is_distorted, is_oscillating = self.dim, self._is_distorted, self._is_oscillating
        self._first_rotation = self._sample_rotation(torch.where(self._has_wells, 0.8, 0.62))
        self._second_rotation = self._sample_rotation(0.15 * (is_distorted | is_oscillating))
        is_coupled = is_distorted & bernoulli(0.35)
        self._asymmetry_signs = uniform(-1, 1, dim).sign()
        self._linear_coupling = is_coupled * bernoulli(0.6) * uniform(-2, 2)
        self._quadratic_coupling = is_coupled * uniform(0.3, 3) * uniform(-1, 1, dim).sign()
        skew_probability = (
            0.12 + 0.45 * is_distorted + 0.25 * is_oscillating + 0.15 * self._is_ill_conditioned
        )
        self._skew = bernoulli(skew_probability) * uniform(0, 2.2) * uniform(0, 1, dim)
        has_kink = bernoulli(0.02 + 0.15 * is_distorted + 0.1 * is_oscillating)
        self._log_slope_ratio = has_kink * log_uniform(0.5, 4) * bernoulli(uniform(0.4, 1.5), dim)
        self._log_periodic_amplitude = bernoulli(0.3) * uniform(0.02, 0.1)
        self._log_periodic_frequency = uniform(5, 10, dim)
        self._log_periodic_phase = uniform(0, 7, dim)
        self._plateau_width = bernoulli(0.04) * log_uniform(0.03, 0.25) + 1e-9

    def _sample_quadratic(self) -> None:
        """Sample the exponents, and eigenvalues that are random, evenly log-spaced or in two clusters."""
        bernoulli, uniform, log_uniform = (
            self._sample_bernoulli,
            self._sample_uniform,
            self._sample_log_uniform,
        )
        dim, is_distorted = self.dim, self._is_distorted
        condition_number = torch.where(
            self._is_ill_conditioned,
            log_uniform(100, 1e6),
            torch.where(bernoulli(0.2), 1, log_uniform(3, 200)),
        )
        condition_number = torch.where(self._is_oscillating & bernoulli(0.3), 1, condition_number)
        random_spectrum = uniform(0, 1, dim)
        spectrum_selector = uniform(0, 1)
        ranks = random_spectrum.argsort(-1)
        is_large = (ranks < 1 + (uniform(0, 1) ** 3 * dim / 2).floor()) ^ (spectrum_selector > 0.88)
        clustered_spectrum = is_large + 0.15 * random_spectrum * bernoulli(0.5)
        spectrum = torch.where(spectrum_selector < 0.7, ranks / max(dim - 1, 1), clustered_spectrum)
        spectrum = torch.where(spectrum_selector < 0.45, random_spectrum, spectrum)
        self._eigenvalues = condition_number ** (spectrum - 1)
        axis_powers = torch.where(bernoulli(0.5), uniform(1, 4), 2 + uniform(0, 4) * uniform(0, 1, dim))
        self._axis_powers = torch.where(bernoulli(0.08 + 0.35 * is_distorted), axis_powers, 2.0)
        self._outer_power = torch.where(
            bernoulli(0.25 + 0.25 * is_distorted), torch.where(bernoulli(0.5), 0.5, log_uniform(0.35, 2)), 1.0
        )
        self._saturation_rate = torch.where(
            bernoulli(0.1) & ~self._is_ill_conditioned, log_uniform(0.5, 6), 1e-12
        )

    def _sample_wells(self) -> None:
        """Sample Gaussian wells, of which the first is the deepest and lies at the minimiser."""
        dim, uniform, log_uniform = self.dim, self._sample_uniform, self._sample_log_uniform
        self._well_centers = (uniform(-1, 1, _WELL_COUNT, dim)[:, 0] - self.minimizer) @ self._first_rotation
        self._well_precisions = (
            log_uniform(1, 1000, _WELL_COUNT, 1) ** uniform(-0.5, 0.5, _WELL_COUNT, dim)
        )[:, 0]
        self._well_precisions *= log_uniform(2, 16) / dim
        depths = uniform(0.1, 0.92, _WELL_COUNT) * (torch.arange(_WELL_COUNT) < log_uniform(2, 100))
        self._well_log_depths = (depths + 1e-30).log()
        self._well_centers[:, 0] = 0
        self._well_log_depths[..., 0] = 0
        self._well_power = uniform(1, 2)

    def _sample_oscillations(self) -> None:
        """Sample the amplitude and the frequencies of a cosine term."""
        bernoulli, log_uniform = self._sample_bernoulli, self._sample_log_uniform
        self._amplitude = self._is_oscillating * bernoulli(0.12).logical_not() * log_uniform(0.08, 1.5)
        self._amplitude += self._is_oscillating * (self._amplitude == 0) * log_uniform(2, 20)
        self._is_amplitude_relative = bernoulli(0.25)
        axis_scales = (self._eigenvalues / self._eigenvalues.mean(-1, keepdim=True)) ** (bernoulli(0.5) / 2)
        self._frequencies = log_uniform(5, 60) * axis_scales

    def _evaluate_quadratic(self, offset: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the distorted quadratic (episodes, n, 1), and `offset` rotated and distorted."""
        rotated = offset @ self._first_rotation
        z = rotated + rotated.roll(1, -1) * (
            self._linear_coupling + self._quadratic_coupling * rotated.roll(1, -1)
        )
        angle = self._log_periodic_frequency * (z.detach().abs() + 1e-9).log() + self._log_periodic_phase
        z = z * torch.exp(
            self._skew * (z * self._asymmetry_signs).clamp(0, 1.5)
            + self._log_slope_ratio * (z * self._asymmetry_signs > 0)
            + self._log_periodic_amplitude * torch.sin(angle)
        )
        z = z @ self._second_rotation
        z = z + ((z / self._plateau_width).round() * self._plateau_width - z).detach()
        terms = self._eigenvalues * (z * z + 1e-14) ** (self._axis_powers / 2)
        return terms.sum(-1, keepdim=True), rotated, z

    def _evaluate_wells(self, rotated: Tensor) -> Tensor:
        """Return a power of 1 less the deepest Gaussian well at `rotated`, shape (episodes, n, 1)."""
        weighted_centers = self._well_precisions * self._well_centers
        squared_distances = (
            rotated**2 @ self._well_precisions.mT
            - 2 * rotated @ weighted_centers.mT
            + (weighted_centers * self._well_centers).sum(-1)[:, None]
        )
        log_depth = (self._well_log_depths - squared_distances.clamp(min=0)).amax(-1, keepdim=True)
        return (1e-7 - torch.expm1(log_depth)) ** self._well_power
