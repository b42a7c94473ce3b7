"""Factors: the validated declaration of one parameter, and its encoding in the box."""

import math
import sys
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError, field_validator, model_validator

from bbo_env.errors import make_unknown_name_error
from bbo_env.schema import Percent, Record, parse_percent

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Level = Any  # a number, or a level of a categorical factor

_MAX_EXPONENT = math.log10(sys.float_info.max)


class Factor(Record):
    """One parameter: a range from `low` to `high` with optional `log` and `step`, or a list of `values`.

    It is categorical if any of its `values` is a string, a boolean, None or a tuple. A factor with only one
    value is pinned.

    In the box, a numeric factor keeps its units, a log-scaled one is its log10, and a categorical one is
    one-hot encoded.
    """

    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = Field(None, gt=0)
    values: tuple[bool | int | float | str | tuple[Any, ...] | None, ...] | None = Field(None, min_length=1)

    key_synonyms: ClassVar = {
        "low": "min minimum lower from start",
        "high": "max maximum upper to stop end",
        "step": "by increment resolution",
        "values": "levels choices options categories",
    }

    @model_validator(mode="before")
    @classmethod
    def _parse_bounds_pair(cls, data: Any) -> Any:
        if not isinstance(data, list | tuple | np.ndarray):
            return data
        if len(data) != 2 or any(isinstance(parse_percent(bound), str) for bound in data):
            raise ValueError(f"give a pair (low, high), or list the levels under `values`: got {data!r:.80}")
        return {"low": data[0], "high": data[1]}

    @field_validator("low", "high", "step", mode="before")
    @classmethod
    def _strip_percent_sign(cls, value: Any) -> Any:
        return float(number) if isinstance(number := parse_percent(value), Percent) else value

    @field_validator("values", mode="wrap")
    @classmethod
    def _validate_levels(cls, values: Any, validate: Callable[[Any], Any]) -> Any:
        if isinstance(values, list):  # TOML has a native date type
            values = [str(level) if isinstance(level, date) else level for level in values]
            values = [float(level) if isinstance(level, Percent) else level for level in values]
        try:
            return validate(values)
        except ValidationError:
            raise ValueError(
                f"list one or more levels (numbers, strings, booleans, None or tuples): got {values!r:.80}"
            ) from None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.values is None:
            if self.low is None or self.high is None:
                raise ValueError("give `low` and `high`, or `values`")
            if self.low > self.high:
                raise ValueError(f"low ({self.low:g}) is above high ({self.high:g})")
        elif (self.low, self.high, self.step) != (None, None, None):
            raise ValueError("`values` cannot be combined with `low`, `high` or `step`")
        elif len(set(map(_to_hashable, self.values))) < len(self.values):
            raise ValueError(f"`values` contains a duplicate level: got {self.values!r:.80}")
        if self.log and (self.is_categorical or self.bounds[0] <= 0):
            declared = f"low={self.low:g}" if self.values is None else f"values={self.values!r:.80}"
            raise ValueError(f"`log` requires positive numeric values, got {declared}")
        return self

    @cached_property
    def kind(self) -> Literal["real", "stepped", "listed", "categorical"]:
        """The factor type: a continuous range, a range with `step`, numeric `values`, or categorical."""
        if self.values is not None:
            return "listed" if all(type(level) in (int, float) for level in self.values) else "categorical"
        return "real" if self.step is None else "stepped"

    @cached_property
    def is_categorical(self) -> bool:
        """Whether the levels are unordered, and so one-hot encoded."""
        return self.kind == "categorical"

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range in the user's units; (0, 1) for each axis of a categorical factor."""
        if self.is_categorical:
            return 0.0, 1.0
        numbers: Any = self.values or (self.low, self.high)
        return float(min(numbers)), float(max(numbers))

    @property
    def is_pinned(self) -> bool:
        """Whether the factor has only one value."""
        return self.low == self.high if self.values is None else len(self.values) == 1

    @property
    def width(self) -> int:
        """The number of box axes that encode the factor."""
        return len(self.values or ()) if self.is_categorical else 1

    @cached_property
    def step_count(self) -> int:
        """The number of whole steps between `low` and `high`; 0 without a `step`."""
        low, high = self.bounds
        return math.floor((high - low) / (self.step or math.inf) + 1e-9)

    def compute_step_value(self, step_index: Any) -> Any:
        """Return `low + step_index * step`, for an index or an array of indices."""
        return self.bounds[0] + step_index * (self.step or 0.0)

    def to_box(self, numbers: Any) -> Array:
        """Convert `numbers` from the user's units to box coordinates."""
        numbers = np.asarray(numbers, dtype=float)
        return np.log10(numbers) if self.log else numbers

    def from_box(self, coordinates: Array) -> Array:
        """Convert box `coordinates` to the user's units, without snapping them."""
        return 10.0**coordinates if self.log else coordinates

    def get_level_index(self, level: Level) -> int:
        """Return the index of `level` in `values`. Raise `InputError` if it is not declared."""
        levels = self.values or ()
        if level not in levels:
            raise make_unknown_name_error("level", str(level), map(str, levels))
        return levels.index(level)

    def to_one_hot(self, level_indices: int | NDArray[np.intp]) -> Array:
        """Return the box coordinates (..., width) of a categorical factor's `level_indices`."""
        return np.eye(self.width)[level_indices]

    def encode_value(self, value: Level) -> Array:
        """Return the box coordinates (width,) of `value`."""
        return self.to_one_hot(self.get_level_index(value)) if self.is_categorical else self.to_box([value])

    def decode_value(self, coordinates: Array | list[float]) -> Level:
        """Return the valid value nearest to `coordinates` (width,), in the user's units."""
        # Python floats are several times faster than numpy scalars, and this runs for every evaluation.
        if (values := self.values) is not None:
            if self.is_categorical:
                return values[max(range(len(values)), key=coordinates.__getitem__)]
            distances = [abs(coordinates[0] - level) for level in self._level_coordinates]
            return values[distances.index(min(distances))]
        low, high = self.bounds
        number = float(coordinates[0])
        if self.log:
            number = math.inf if number >= _MAX_EXPONENT else 10.0**number
        if (step := self.step) is None:
            return low if number < low else high if number > high else number
        step_index = round(min(max((number - low) / step, 0), self.step_count))
        if low.is_integer() and step.is_integer() and abs(low) + step < 2**53:
            return int(low) + step_index * int(step)
        # Decimal arithmetic gives 3 * 0.1 = 0.3 exactly, as the user would write it.
        value = Decimal(repr(low)) + step_index * Decimal(repr(step))
        return int(value) if low.is_integer() and step.is_integer() else float(value)

    @cached_property
    def _level_coordinates(self) -> list[float]:
        return self.to_box(self.values).tolist()

    def snap_coordinates(self, coordinates: Array) -> Array:
        """Return the coordinates of the level nearest to each of `coordinates` (..., width)."""
        if self.is_categorical:
            return self.to_one_hot(self._find_nearest_level(coordinates))
        if self.kind == "listed":
            return np.array(self._level_coordinates)[self._find_nearest_level(coordinates)][..., None]
        if self.step is not None:
            values = self.compute_step_value(self._find_nearest_step(coordinates))
            return self.to_box(np.minimum(values, self.bounds[1]))
        return coordinates

    def _find_nearest_level(self, coordinates: Array) -> NDArray[np.intp]:
        if self.is_categorical:
            return coordinates.argmax(-1)
        return np.abs(coordinates - np.array(self._level_coordinates)).argmin(-1)

    def _find_nearest_step(self, coordinates: Array) -> Array:
        steps = (self.from_box(coordinates) - self.bounds[0]) / (self.step or 1.0)
        return np.minimum(np.maximum(np.rint(steps), 0.0), float(self.step_count))


def _to_hashable(level: Level) -> Level:
    return repr(level) if isinstance(level, tuple) else level


def list_declared_numbers(declaration: Any) -> list[float]:
    """Return the numbers that set a factor's scale, each as a `Percent` if it was written as one."""
    fields = (
        dict(declaration)
        if isinstance(declaration, Mapping | Factor)
        else {"low": declaration[0], "high": declaration[1]}
    )
    bounds = [parse_percent(fields.get(key)) for key in ("low", "high")]
    step = parse_percent(fields.get("step"))
    has_bound_above_one = any(type(bound) in (int, float) and abs(bound) > 1 for bound in bounds)
    if has_bound_above_one and not isinstance(step, Percent):
        step = None  # a step without a percent sign has the same scale as those bounds
    levels = () if fields.get("values") is None else fields["values"]
    numbers: list[Any] = [number for number in [*bounds, step, *levels] if isinstance(number, Real)]
    return numbers
