"""Coordinate transforms from the box, where a categorical factor is one-hot, to one column per factor.

`NormalizedSpace` scales numeric factors to [-1, 1], for surrogate models and acquisition functions.
`ValueTransform` keeps the user's units, for parameter constraints.
"""

from bbo_env.space.transforms.normalized_space import NormalizedSpace
from bbo_env.space.transforms.value_transform import ValueTransform

__all__ = ["NormalizedSpace", "ValueTransform"]
