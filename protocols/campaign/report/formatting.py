"""Text formatting of intervals, settings and probabilities."""

from collections.abc import Mapping
from decimal import Decimal

from bbo_env.protocols.report.parts.formatting import (
    NEGLIGIBLE_WIDTH,
    format_precise,
    format_tick,
    to_single_line,
)
from bbo_env.space import Level


def format_interval(mean: float, low: float, high: float) -> str:
    """Return `mean (low to high)`, with the precision that gives the width two significant digits."""
    if high - low <= NEGLIGIBLE_WIDTH * abs(mean):
        return format_precise(mean)
    exponent = Decimal(max(abs(low), abs(high))).adjusted()
    decimals = min(1 - Decimal(high - low).adjusted(), 11 - exponent)
    spec = f"z,.{max(decimals, 0)}f" if -5 < exponent < 12 else f"z.{max(decimals + exponent, 1)}e"
    return f"{mean:{spec}} ({low:{spec}} to {high:{spec}})"


def format_approximate(value: float) -> str:
    """Format `value` with two significant digits."""
    return format_tick(float(f"{value:.2g}"))


def format_level(value: Level) -> str:
    """Format a factor's value. A float with more than 10 significant digits is rounded to 6."""
    if not isinstance(value, float):
        return to_single_line(str(value))
    return f"{value:.10g}" if float(f"{value:.10g}") == value else format_precise(value)


def format_assignments(setting: Mapping[str, Level]) -> list[str]:
    """Return `name = value` for each factor."""
    return [f"{to_single_line(name)} = {format_level(value)}" for name, value in setting.items()]


def format_probability(probability: float) -> str:
    """Format a percentage, never as 0% or 100%: a model fitted to few rows does not justify certainty."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"
