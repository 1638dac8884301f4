"""What a user's grid may hold for one setting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_COUNT = 1_000_000

type GridValue = Any  # whatever a user wrote


@dataclass(frozen=True)
class Parameter:
    """A test of values, and its wording for the message when a value fails."""

    expects: str
    accepts: Callable[[GridValue], bool]

    def or_none(self) -> "Parameter":
        return Parameter(f"{self.expects}, or None", lambda value: value is None or self.accepts(value))


def count_from(least: int, most: int = MAX_COUNT) -> Parameter:
    return Parameter(
        f"a whole number from {least} to {most:,}",
        lambda value: type(value) is int and least <= value <= most,
    )


def one_of(*choices: str) -> Parameter:
    return Parameter(" or ".join(choices), lambda value: isinstance(value, str) and value in choices)


FLAG = Parameter("true or false", lambda value: type(value) is bool)
AMOUNT = Parameter("a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < math.inf)
POSITIVE = Parameter("a number above 0", lambda value: AMOUNT.accepts(value) and value > 0)
SHARE = Parameter("a number above 0, up to 1", lambda value: type(value) in (int, float) and 0 < value <= 1)
