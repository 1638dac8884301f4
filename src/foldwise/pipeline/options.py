"""Checks of plain options, made before any data is read."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from foldwise.errors import InputError

MAX_WHOLE_NUMBER = 2**32 - 1


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise InputError(f"There is no {name} {value!r}. Choose from {', '.join(filter(None, choices))}.")


def check_whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= MAX_WHOLE_NUMBER:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {MAX_WHOLE_NUMBER}.")
    return int(value)


def check_share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} is {value!r}. Give a share from 0 up to 1, such as 0.2.")
    return float(value)
