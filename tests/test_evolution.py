"""The evolutionary search that acquisition optimisation and recommendation share."""

import numpy as np

from bbo_env.policies.acquisition.evolution import EvolutionConfig, evolve_population, mutate_points
from bbo_env.space import Space
from bbo_env.space.transforms import NormalizedSpace

SPACE = NormalizedSpace(Space({"a": (0, 1), "b": (0, 1), "kind": {"values": ["x", "y", "z"]}}))


def compute_loss(points):
    """Return an ill-conditioned rotated quadratic whose minimiser is (0.3, 0.3) at level 2."""
    a, b, level = points.T
    return 100 * (a - b) ** 2 + (a + b - 0.6) ** 2 + (level != 2)


class TruncationPopulation:
    """Keeps the 12 points of lowest loss."""

    def __init__(self, points):
        self.elite = points

    def add_candidates(self, points):
        pooled = np.unique(np.vstack([self.elite, SPACE.snap_points(points)]), axis=0)
        self.elite = pooled[compute_loss(pooled).argsort()[:12]]


def test_evolution_converges_from_a_single_point_at_a_suboptimal_level():
    population, rng = TruncationPopulation(np.array([[-1.0, 1.0, 0.0]])), np.random.default_rng(0)
    config = EvolutionConfig(max_differential_weight=1.5)
    evolve_population(population, SPACE, rng, config, generation_count=30, mutant_count=24)
    np.testing.assert_allclose(population.elite[0], [0.3, 0.3, 2], atol=0.01)


def test_mutation_changes_one_factor_at_rate_zero_and_keeps_levels_valid():
    parents = np.full((100, 3), 0.5)  # 0.5 is not a level, so every categorical mutation is visible
    mutants = mutate_points(SPACE, parents, np.random.default_rng(0), EvolutionConfig(mutated_factor_count=0))
    assert ((mutants != parents).sum(axis=1) == 1).all()
    assert set(mutants[:, 2]) == {0, 0.5, 1, 2}
