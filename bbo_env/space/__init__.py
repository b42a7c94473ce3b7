"""The search space: factors, coordinate transforms, candidates and parameter constraints."""

from bbo_env.space.factors import Array, Factor, Level, Mask, list_declared_numbers
from bbo_env.space.search_space import DUPLICATE_TOLERANCE, MAX_DIM, Bounds, Space

__all__ = [
    "DUPLICATE_TOLERANCE",
    "MAX_DIM",
    "Array",
    "Bounds",
    "Factor",
    "Level",
    "Mask",
    "Space",
    "list_declared_numbers",
]
