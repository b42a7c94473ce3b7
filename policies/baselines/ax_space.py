"""The translation of factors and linear rules to Ax's search space."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy from ax import ChoiceParameterConfig, RangeParameterConfig

from bbo_env.space import Array, Factor, Level, Space
from bbo_env.space.constraints.expressions import BooleanOp, ComparisonCondition, Condition
from bbo_env.space.constraints.parser import parse_rule

_LINEARITY_SAMPLE_COUNT = 8


class AxSearchSpace:
    """Ax's parameters for the factors that are not pinned.

    Parameters are named by position, because Ax parses names as expressions. Levels and steps are
    represented by their indices.

    Attributes:
        parameters: The parameter configs.
        parameter_constraints: The linear inequalities among `rules`. Ax is not given the other rules.
    """

    def __init__(self, space: Space, rules: Sequence[str]) -> None:
        self._space = space
        self._parameter_names = {
            name: f"x{index}"
            for index, (name, factor) in enumerate(space.factors.items())
            if not factor.is_pinned
        }
        self.parameters = [
            _make_parameter(parameter_name, space.factors[name])
            for name, parameter_name in self._parameter_names.items()
        ]
        self.parameter_constraints = [
            expression
            for rule in rules
            for inequality in _iterate_required_inequalities(parse_rule(rule, space))
            if (expression := self._format_linear_inequality(inequality))
        ]

    def to_parameters(self, point: Array) -> dict[str, Any]:
        """Convert `point`, shape (dim,), to Ax's parameter values."""
        setting = self._space.decode(point)
        return {
            parameter_name: _encode_level(self._space.factors[name], setting[name])
            for name, parameter_name in self._parameter_names.items()
        }

    def to_point(self, parameters: Mapping[str, Any]) -> Array:
        """Convert Ax's parameter values to a snapped point, shape (dim,)."""
        space = self._space
        setting = space.decode(space.lower) | {
            name: _decode_level(space.factors[name], parameters[parameter_name])
            for name, parameter_name in self._parameter_names.items()
        }
        return space.snap(space.encode(setting))

    def _format_linear_inequality(self, inequality: ComparisonCondition) -> str | None:
        """Return `inequality` as an Ax expression, or None unless it is linear in Ax's parameters."""
        factors = {name: self._space.factors[name] for name in inequality.list_factors()}
        if inequality.list_factors("nonzero", "abs", "min", "max") or any(
            factor.log or factor.values for factor in factors.values()
        ):
            return None
        rng = np.random.default_rng(0)
        values = {
            name: rng.uniform(*factor.bounds, _LINEARITY_SAMPLE_COUNT) for name, factor in factors.items()
        }
        residuals, gradient, _ = inequality.compute_residual(values, 0.0)
        if any(np.ptp(derivative) != 0 for derivative in gradient.values()):
            return None
        terms, bound = [], -float(residuals[0])
        for name, factor in factors.items():
            slope = float(np.ravel(gradient[name])[0])
            offset = factor.bounds[0] if factor.step or factor.is_pinned else 0.0
            bound += slope * float(values[name][0] - offset)
            if slope and not factor.is_pinned:
                terms.append(f"{slope * (factor.step or 1.0)!r} * {self._parameter_names[name]}")
        return f"{' + '.join(terms)} <= {bound:.12g}" if terms else None


def _iterate_required_inequalities(condition: Condition) -> Iterator[ComparisonCondition]:
    """Yield the inequalities of `condition` that are outside any disjunction."""
    if isinstance(condition, BooleanOp) and (condition.is_conjunction or len(condition.operands) == 1):
        for operand in condition.operands:
            yield from _iterate_required_inequalities(operand)
    elif isinstance(condition, ComparisonCondition) and condition.relation != "==":
        yield condition


def _list_levels(factor: Factor) -> list[Any]:
    levels = list[Any](factor.values or ())
    return levels if factor.is_categorical else sorted(levels)


def _has_indexed_steps(factor: Factor) -> bool:
    """Return whether Ax gets the step index. A log-scaled factor is continuous to Ax, and snapped later."""
    return factor.step_count > 0 and not factor.log


def _make_parameter(name: str, factor: Factor) -> Any:
    if factor.is_categorical:
        return ChoiceParameterConfig(name, list(map(str, range(factor.width))), "str", is_ordered=False)
    if factor.values or _has_indexed_steps(factor):
        return RangeParameterConfig(name, (0, factor.step_count or len(_list_levels(factor)) - 1), "int")
    return RangeParameterConfig(name, factor.bounds, "float", scaling="log" if factor.log else "linear")


def _encode_level(factor: Factor, level: Level) -> str | int | float:
    if factor.values:
        index = _list_levels(factor).index(level)
        return str(index) if factor.is_categorical else index
    return round((level - factor.low) / factor.step) if _has_indexed_steps(factor) else float(level)


def _decode_level(factor: Factor, value: Any) -> Level:
    if factor.values:
        return _list_levels(factor)[int(value)]
    return factor.compute_step_value(value) if _has_indexed_steps(factor) else value
