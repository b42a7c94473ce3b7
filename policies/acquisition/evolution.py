"""Differential evolution with sparse mutation, over numeric and categorical factors."""

from typing import Protocol

import numpy as np
from pydantic import Field, NonNegativeFloat

from bbo_env.schema import Record
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace


class EvolutionConfig(Record):
    """The selection and variation operators of `evolve_population`.

    Attributes:
        offspring_count: The number of differential-evolution offspring in each generation.
        selection_probability: The parameter of the geometric distribution of a parent's rank in the elite.
            A value near 0 selects parents almost uniformly.
        max_differential_weight: The upper bound of the uniform random weight of a difference vector.
        mutated_factor_count: The expected number of factors that a mutation changes. It changes at least one.
        max_mutation_std: The upper bound of the random standard deviation of a numeric mutation.
    """

    offspring_count: int = Field(48, ge=2)
    selection_probability: float = Field(0.5, gt=0, le=1)
    max_differential_weight: NonNegativeFloat = 0.8
    mutated_factor_count: NonNegativeFloat = 1.5
    max_mutation_std: NonNegativeFloat = 1.2


class Population(Protocol):
    """The state of an evolutionary search. It implements repair, scoring and survivor selection."""

    @property
    def elite(self) -> Array:
        """The points from which parents are selected, shape (n, dim) with n >= 1, best first."""
        ...

    def add_candidates(self, points: Array) -> None:
        """Repair and score `points`, shape (n, dim), which may lie outside the box, and update `elite`."""
        ...


def evolve_population(
    population: Population,
    space: NormalizedSpace,
    rng: np.random.Generator,
    config: EvolutionConfig,
    *,
    generation_count: int,
    mutant_count: int,
) -> None:
    """Add `generation_count` generations of offspring to `population`.

    Steps are differences between members of the elite, so they adapt to a ridge of any width and direction.
    They never change a categorical factor. Each generation therefore also has `mutant_count` mutants, at most
    `config.offspring_count`.
    """
    count = config.offspring_count
    for _ in range(generation_count):
        elite = population.elite
        first_donors, second_donors = elite[rng.integers(len(elite), size=(2, count))]
        parents = select_parents(elite, count, config.selection_probability, rng)
        steps = config.max_differential_weight * rng.random((count, 1)) * (first_donors - second_donors)
        offspring = np.where(space.is_categorical, parents, parents + steps)
        mutants = mutate_points(space, parents[:mutant_count], rng, config)
        population.add_candidates(np.vstack([offspring, mutants]))


def select_parents(ranked_points: Array, count: int, probability: float, rng: np.random.Generator) -> Array:
    """Draw `count` of `ranked_points` (best first), with ranks that are geometric with `probability`."""
    return ranked_points[(rng.geometric(probability, count) - 1) % len(ranked_points)]


def mutate_points(
    space: NormalizedSpace, parents: Array, rng: np.random.Generator, config: EvolutionConfig
) -> Array:
    """Change a few factors of each parent: by a normal step of random scale, or to a random level."""
    uniform = rng.random(parents.shape)
    mutation_rate = config.mutated_factor_count / space.dim
    is_mutated = uniform <= np.maximum(mutation_rate, uniform.min(axis=1, keepdims=True))
    steps = rng.normal(size=parents.shape) * config.max_mutation_std * rng.random((len(parents), 1)) ** 2
    levels = np.floor(rng.random(parents.shape) * space.level_counts)
    return np.where(is_mutated, np.where(space.is_categorical, levels, parents + steps), parents)
