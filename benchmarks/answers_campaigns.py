"""The campaigns that `answers.py` uses: simulations with a known objective, and real tables."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.history import History
from bbo_env.policies import Optimizer
from bbo_env.space import Array, Space
from bbo_env.tables.campaign import read_campaign
from bbo_env.task import Task

TABLE_SPEC_PATHS = {path.stem: path for path in sorted((Path(__file__).parent / "tables").glob("*.toml"))}
SHAPES = ["quadratic", "gaussian", "plateau", "skewed", "categorical", "boundary", "bimodal"]
NOISE_LEVELS = [0.2, 0.5, 1.0]  # relative to the outcome's standard deviation over the search space
_BATCH_SIZE = 5


class ObjectiveParameters(NamedTuple):
    """The random parameters of a simulated objective with `k` active factors.

    Attributes:
        optimum: The maximiser, shape (k,).
        shear: The linear map that is applied to the offset from `optimum`, shape (k, k).
        level_penalties: Each categorical level's penalty in [0, 1], shape (4,). One is 0.
        level_shifts: Each penalised level's shift of the optimum, shape (4,).
    """

    optimum: Array
    shear: Array
    level_penalties: Array
    level_shifts: Array


@dataclass(frozen=True)
class SimulatedCampaign:
    """An outcome to maximise, with two to five active factors and one irrelevant factor."""

    seed: int

    @property
    def shape(self) -> str:
        return SHAPES[self.seed % len(SHAPES)]

    @property
    def noise_level(self) -> float:
        return NOISE_LEVELS[self.seed % len(NOISE_LEVELS)]

    @property
    def uses_default_policy(self) -> bool:
        """Whether `default` proposes the settings. Otherwise they are random."""
        return self.seed % 2 == 0

    @cached_property
    def _parameters(self) -> ObjectiveParameters:
        rng = np.random.default_rng([self.seed, 0])
        dim = rng.integers(2, 6)
        shear = np.diag(rng.uniform(0.6, 1.6, dim)) + 0.25 * np.triu(rng.normal(size=(dim, dim)), 1)
        return ObjectiveParameters(
            rng.uniform(0.1, 0.9, dim), shear, rng.permutation(4) / 3, rng.uniform(-0.15, 0.15, 4)
        )

    @cached_property
    def bounds(self) -> dict:
        names = [*(f"x{i}" for i in range(len(self._parameters.optimum))), "irrelevant"]
        categorical_factors = {"kind": {"values": list("abcd")}} if self.shape == "categorical" else {}
        return dict.fromkeys(names, (0.0, 1.0)) | categorical_factors

    @cached_property
    def task(self) -> Task:
        return _make_task(Space(self.bounds), OptimizationConfig((Goal("value", "max"),)))

    def compute_true_values(self, points: Array) -> Array:
        """Return the noise-free outcomes (n,) at `points` (n, dim). The maximum is 100."""
        optimum, shear, level_penalties, level_shifts = self._parameters
        active_points, one_hot = points[:, : len(optimum)], points[:, -4:]
        offset = active_points - optimum
        if self.shape == "categorical":
            offset = offset - (one_hot @ (level_shifts * (level_penalties > 0)))[:, None]
        squared_distance = np.square(offset @ shear).mean(axis=1)
        match self.shape:
            case "quadratic":
                return 100 - 100 * squared_distance
            case "gaussian":
                return 100 * np.exp(-squared_distance / 0.12)
            case "plateau":
                return 100 / (1 + (squared_distance / 0.15) ** 2)
            case "boundary":  # every second factor is optimal at its upper bound
                bound_distance = (1 - active_points[:, ::2]).sum(axis=1)
                return 100 * np.exp(-2 * np.square(offset[:, 1::2]).sum(axis=1) - 0.6 * bound_distance)
            case "bimodal":
                second_distance = np.square((active_points - (optimum + 0.5) % 1) @ shear).mean(axis=1)
                return np.maximum(100 * np.exp(-squared_distance / 0.1), 80 * np.exp(-second_distance / 0.1))
            case "skewed":
                return 200 - 100 * np.exp(2.5 * np.sqrt(squared_distance + 0.01) - 0.25)
        return 100 * np.exp(-squared_distance / 0.3) * (1 - 0.4 * one_hot @ level_penalties)

    def sample_observations(self, points: Array, rng: np.random.Generator) -> Array:
        """Return noisy outcomes. The noise is homoscedastic, except that `skewed` scales it with the cost."""
        true_values, reference = self.compute_true_values(points), self._reference_values
        scale = (200 - true_values) / (200 - reference.mean()) if self.shape == "skewed" else 1
        return true_values + scale * self.noise_level * reference.std() * rng.normal(size=len(points))

    @cached_property
    def _reference_values(self) -> Array:
        return self.compute_true_values(self.task.space.sample(np.random.default_rng(0), 2000))

    @property
    def mean_random_regret(self) -> float:
        """The mean regret of a random setting."""
        return float(100 - self._reference_values.mean())

    def compute_normalized_regret(self, point: Array) -> float:
        """Return the regret at `point`, divided by `mean_random_regret`."""
        return float(100 - self.compute_true_values(point[None])[0]) / self.mean_random_regret

    def generate_history(self, row_count: int) -> History:
        """Run the campaign for `row_count` evaluations, a multiple of the batch size."""
        rng, space = np.random.default_rng([self.seed, 1]), self.task.space
        x = space.sample(rng, row_count)
        values = self.sample_observations(x, rng)
        if self.uses_default_policy:
            with Optimizer(self.bounds, row_count, seed=self.seed, noisy=True) as optimizer:
                for start in range(0, row_count, _BATCH_SIZE):
                    batch = slice(start, start + _BATCH_SIZE)
                    settings = [optimizer.ask() for _ in range(_BATCH_SIZE)]
                    x[batch] = [space.encode(setting) for setting in settings]
                    values[batch] = self.sample_observations(x[batch], rng)
                    for setting, value in zip(settings, values[batch], strict=True):
                        optimizer.tell(setting, -value)
        return History(self.task.optimization_config, x, values[:, None], np.zeros(row_count, bool))


@cache
def load_real_table(name: str) -> tuple[Task, History]:
    """Return the task and all rows of the table `name`, a key of `TABLE_SPEC_PATHS`."""
    campaign = read_campaign(TABLE_SPEC_PATHS[name])
    return _make_task(campaign.space, campaign.rows.optimization_config), campaign.rows


def _make_task(space: Space, config: OptimizationConfig) -> Task:
    options = {"goals": config.goals, "has_candidate_list": True, "is_experimental": True}
    return Task(space, 50, config.constraints, **options)
