"""Values, columns and outputs as a user would write them."""

import math
from collections.abc import Sequence

import numpy as np

from foldwise.models.encoders.sources import Source
from foldwise.table.inputs import Coded, Words
from foldwise.table.schema import Column
from foldwise.table.target import Target

CYCLE_NAMES = {
    "hour": [f"{hour:02}:00" for hour in range(24)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
}
_WORDS_SHOWN, _LONGEST_LEVEL = 6, 60


def exactly(value: float) -> str:
    """A value of a column: six digits, or more if its whole part needs them."""
    whole_digits = len(str(int(abs(value)))) if abs(value) < 1e15 else 0
    return f"{value + 0.0:.{max(6, whole_digits + 1)}g}"


def roughly(value: float) -> str:
    """A measurement: three digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value + 0.0:.3g}"


def moment(seconds: float) -> str:
    if not math.isfinite(seconds):
        return str(seconds)
    return str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00").replace("T", " ")


def level(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_LEVEL else text[:_LONGEST_LEVEL] + "...")


def cell(column: Column, values: np.ndarray | Coded | Words, row: int) -> str | None:
    """One row's value, or None if it is missing."""
    if isinstance(values, Coded):
        return None if values.codes[row] < 0 else level(str(values.values[values.codes[row]]))
    if isinstance(values, Words):
        codes = values.words.codes[values.starts[row] : values.starts[row + 1]]
        more = " ..." * (len(codes) > _WORDS_SHOWN)
        return level(" ".join(values.words.values[codes[:_WORDS_SHOWN]]) + more) if len(codes) else None
    if np.isnan(values[row]):
        return None
    if column.kind == "boolean":
        return "true" if values[row] else "false"
    return moment(values[row]) if column.kind == "date" else exactly(values[row])


def subject(source: Source, columns: Sequence[Column]) -> str:
    """What an encoded column measures."""
    names = [columns[index].name for index in source.inputs]
    return {
        "gap": f"days from {names[0]} to {names[-1]}",
        "length": f"log of the words in {names[0]}",
        "cycle": f"{source.cycle} of {names[0]}",
        "statistic": f"a score learned from {names[0]}",
        "cross": f"a mix of {' and '.join(names)}",
    }.get(source.kind, names[0])


def output_names(target: Target) -> list[str]:
    """Each class's label, or the target's name."""
    return [str(label) for label in target.classes.tolist()] or [target.name]
