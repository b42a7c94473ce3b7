"""Selections of function numbers, such as `1-5,12`."""

import re


def parse_function_numbers(selector: str, function_count: int) -> list[int] | None:
    """Return the distinct numbers in `selector`, or None unless all are from 1 to `function_count`.

    >>> parse_function_numbers("1-3,10,2", 24)
    [1, 2, 3, 10]
    """
    numbers: list[int] = []
    for item in selector.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", item.strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= function_count:
            return None
        numbers += range(first, last + 1)
    return list(dict.fromkeys(numbers))
