"""Input validation: the base class of strict records, percentages, and readers for text and TOML files."""

import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, WrapValidator, model_validator

from bbo_env.errors import InputError, make_unknown_name_error

MAX_TOML_BYTES = 1_000_000

_PERCENTAGE = re.compile(r"\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*%\s*")


class Percent(float):
    """A number that was written with a percent sign. The value of `0.5%` is 0.5."""


def parse_percent(value: Any) -> Any:
    """Return a `Percent` for a string such as `0.5%`, and any other value unchanged."""
    match = _PERCENTAGE.fullmatch(value) if isinstance(value, str) else None
    return Percent(match[1]) if match and math.isfinite(float(match[1])) else value


def _validate_number_or_percent(value: Any, validate: Any) -> Any:
    number = parse_percent(value)
    return number if isinstance(number, Percent) else validate(value)


NumberOrPercent = Annotated[float, WrapValidator(_validate_number_or_percent)]


class Record(BaseModel):
    """A frozen, validated record. An unknown key raises an error that suggests the closest valid key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    key_synonyms: ClassVar[dict[str, str]] = {}  # for each field, space-separated synonyms

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise cls.make_unknown_key_error(str(key))
        return data

    @classmethod
    def make_unknown_key_error(cls, key: str, kind: str = "key") -> InputError:
        """Return the error for `key`, which suggests the field that it is a synonym or a misspelling of."""
        fields = (field for field, synonyms in cls.key_synonyms.items() if key.casefold() in synonyms.split())
        return make_unknown_name_error(kind, key, cls.model_fields, next(fields, None))

    @classmethod
    def from_input(cls, data: Any, source: object) -> Self:
        """Validate `data`, or raise an `InputError` that names `source` and the invalid key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{source}: {format_validation_error(error)}") from None


def format_validation_error(error: ValidationError) -> str:
    """Return the first message of `error`, prefixed with the dotted path of its key."""
    first = error.errors(include_url=False)[0]
    key_path = ".".join(map(str, first["loc"]))
    message = first["msg"].removeprefix("Value error, ")
    return f"{key_path}: {message}" if key_path else message


def read_text(path: Path, max_bytes: int) -> str:
    """Read a user's UTF-8 file of at most `max_bytes`. Raise `InputError` on any failure."""
    try:
        if path.exists() and not path.is_file():  # reading a pipe or a device could block indefinitely
            raise InputError(f"{path} is not a regular file.")
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a user's TOML file. Raise `InputError` if it is unreadable or malformed."""
    try:
        return tomllib.loads(read_text(path, MAX_TOML_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
