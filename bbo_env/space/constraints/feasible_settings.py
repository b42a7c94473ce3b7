"""Projection of box points to feasible settings, and rounding that preserves feasibility."""

import math

import numpy as np

from bbo_env.space import Array, Factor, Level, Space
from bbo_env.space.constraints.exact_inequalities import enforce_inequalities, move_off_boundary
from bbo_env.space.constraints.feasible_region import FeasibleRegion
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints

DIGITS = 5  # of a factor's range, or significant digits on a log scale
MIXTURE_DIGITS = 3  # for the factors of an equality constraint, such as the components of a mixture
_FALLBACK_DIGITS = (7, 10, 14)  # if no values with fewer digits satisfy the rules


def project_to_feasible(space: Space, rules: ParameterConstraints, points: Array) -> Array:
    """Snap `points` (..., dim), and project those that violate `rules` onto the feasible region."""
    x = space.snap(points).reshape(-1, space.dim)
    for region in rules.regions:
        if (is_violated := region.needs_projection(x)).any():
            values = region.find_nearest_feasible(region.extract_values(x[is_violated]))
            x[np.ix_(is_violated, region.axes)] = region.transform.to_box(values)
    return x.reshape(np.shape(points))


def round_to_feasible_setting(space: Space, rules: ParameterConstraints, point: Array) -> dict[str, Level]:
    """Project `point` (dim,), and round it so that the printed numbers satisfy every rule."""
    x = project_to_feasible(space, rules, point)
    setting = {name: _round_value(space.factors[name], value) for name, value in space.decode(x).items()}
    for region in rules.regions:
        setting |= region.transform.to_setting(
            _round_to_fewest_digits(region, region.extract_values(x[None]))
        )
    return setting


def correct_setting(rules: ParameterConstraints, setting: dict[str, Level]) -> dict[str, Level]:
    """Adjust `setting`, which satisfies `rules` within the tolerance, to satisfy every inequality exactly."""
    for region in rules.regions:
        values = move_off_boundary(region, region.transform.from_setting(setting))
        exact_values = enforce_inequalities(region, values, digits=None)
        setting = setting | region.transform.to_setting(values if exact_values is None else exact_values)
    return setting


def _round_to_fewest_digits(region: FeasibleRegion, projected: Array) -> Array:
    """Round `projected` to the fewest digits that satisfy the rules: exactly, or else within tolerance."""
    if region.is_enumerated:
        return (
            projected if region.is_exactly_feasible(projected)[0] else region.find_nearest_feasible(projected)
        )
    precisions = (*range(MIXTURE_DIGITS if region.has_equality else DIGITS, DIGITS + 1), *_FALLBACK_DIGITS)
    inexact_values = []
    for digits in precisions if region.transform.is_real.any() else (None,):
        values, is_satisfied = region.project_values(projected, digits)
        if is_satisfied[0]:
            if (exact_values := enforce_inequalities(region, values, digits)) is not None:
                return exact_values
            inexact_values.append(values)
    return inexact_values[0] if inexact_values else projected


def _round_value(factor: Factor, value: Level) -> Level:
    """Round the `value` of a continuous factor to `DIGITS`, within its bounds."""
    low, high = factor.bounds
    if factor.kind != "real" or factor.is_pinned:
        return value
    magnitude = float(value) if factor.log else high - low
    rounded = round(float(value), DIGITS - math.ceil(math.log10(magnitude)))
    return min(max(rounded, low), high) + 0.0  # converts -0.0 to 0.0
