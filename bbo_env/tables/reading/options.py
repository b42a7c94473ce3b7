"""User-specified options for parsing a table."""

from typing import Any, Literal

from pydantic import Field, field_validator

from bbo_env.schema import NumberOrPercent, Percent, Record, parse_percent

CellStatus = Literal["pending", "failed"]


class SheetOptions(Record):
    """Parsing options that cannot always be inferred from the file.

    Attributes:
        columns: Column names, for a file without a header.
        sheet: Title of the worksheet in a workbook.
        decimal: The decimal mark.
        words: The number or status that each word in a numeric column represents.
    """

    columns: tuple[str, ...] | None = Field(None, min_length=1)
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    words: dict[str, CellStatus | NumberOrPercent] = Field({})

    @field_validator("words", mode="before")
    @classmethod
    def _validate_words(cls, words: Any) -> Any:
        for word, meaning in words.items() if isinstance(words, dict) else ():
            is_number = type(parse_percent(meaning)) in (int, float, Percent)
            if meaning not in ("pending", "failed") and not is_number:
                raise ValueError(
                    f'{word!r} must stand for a number, "pending" or "failed", got {meaning!r}. '
                    "Quote the word"
                )
        return words
