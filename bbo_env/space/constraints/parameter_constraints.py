"""Parameter constraints (rules), such as `a + b + c == 1` or `solvent != 'water' or temp <= 100`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bbo_env.errors import InputError
from bbo_env.space import Array, Mask, Space
from bbo_env.space.constraints.expressions import BooleanOp, Condition
from bbo_env.space.constraints.feasible_region import FeasibleRegion
from bbo_env.space.constraints.parser import parse_rule

MAX_RULES = 200


@dataclass(frozen=True)
class ParameterConstraints:
    """The rules of a search space, partitioned into independent groups.

    Attributes:
        factor_names: The factors that occur in any rule, in declaration order.
        regions: One feasible region for each connected group of rules that share factors.
    """

    factor_names: list[str]
    regions: list[FeasibleRegion]

    @classmethod
    def from_rules(cls, rules: str | Sequence[str], space: Space) -> Self:
        """Parse `rules`. Raise `InputError` if one is invalid, or if no feasible setting is found."""
        rules = [rules] if isinstance(rules, str) else list(rules)
        if len(rules) > MAX_RULES:
            raise InputError(f"At most {MAX_RULES} rules are supported: got {len(rules):,}.")
        conditions = [parse_rule(rule, space) for rule in rules]
        groups = _group_by_shared_factors(conditions)
        regions = [
            _build_region({rules[index]: conditions[index] for index in indices}, space)
            for _, indices in groups
        ]
        return cls([name for name in space.factors if any(name in names for names, _ in groups)], regions)

    def is_feasible(self, x: Array) -> Mask:
        """Return the mask of box points `x` (n, dim) that satisfy every rule within the tolerance."""
        masks = (region.is_feasible(x) for region in self.regions)
        return np.all([np.ones(len(x), dtype=bool), *masks], axis=0)

    def filter_grid(self, grid: Array) -> Array:
        """Return the points of a complete `grid` that may be proposed."""
        masks = (region.compute_grid_mask(region.extract_values(grid)) for region in self.regions)
        return grid[np.all([np.ones(len(grid), dtype=bool), *masks], axis=0)]


def _group_by_shared_factors(conditions: list[Condition]) -> list[tuple[set[str], list[int]]]:
    """Return the factor names and the condition indices of each connected component."""
    groups: list[tuple[set[str], list[int]]] = []
    for index, condition in enumerate(conditions):
        names = set(condition.list_factors())
        connected = [group for group in groups if group[0] & names]
        merged_names = names.union(*(group_names for group_names, _ in connected))
        merged_indices = sorted([index, *(other for _, indices in connected for other in indices)])
        groups = [group for group in groups if group not in connected]
        groups.append((merged_names, merged_indices))
    return groups


def _build_region(conditions: dict[str, Condition], space: Space) -> FeasibleRegion:
    """Return the region of `conditions`, keyed by rule text. If it is empty, raise and name the cause."""
    region = FeasibleRegion(BooleanOp(tuple(conditions.values()), is_conjunction=True), space)
    if len(region.feasible_values):
        return region
    infeasible_rules = (
        rule
        for rule, condition in conditions.items()
        if len(conditions) > 1 and not len(FeasibleRegion(condition, space).feasible_values)
    )
    reported_rules = [rule] if (rule := next(infeasible_rules, None)) else list(conditions)
    verb = "meets" if region.is_enumerated else "was found that meets"
    raise InputError(
        f"No setting within the factors' ranges and levels {verb} all the rules. "
        f"Look at {', '.join(map(repr, reported_rules))}."
    )
