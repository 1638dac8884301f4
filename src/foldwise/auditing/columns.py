"""Columns that cannot help: constants, keys and row counters."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from foldwise.auditing.statistics import SAMPLE_ROWS, are_years, keys, whole_numbers
from foldwise.models.finding import Finding, keeping, listed
from foldwise.table import names
from foldwise.table.fields import Field
from foldwise.table.kinds import ALL_BUT_UNIQUE, MIN_ROWS_OF_IDENTIFIER

_MIN_ROWS_OF_COUNTER = 8
_COUNTING_SHARE = 0.9  # of the steps from one row to the next
_MAX_RESTARTS = 10  # a count that starts again more often is a position within something, such as an hour
_CYCLE_ENDS = (23, 24, 52, 53, 59, 60, 364, 365, 366)
_MIN_DENSITY = 0.5  # distinct values over their range; a quantity that dense would repeat
_KEY_DIGITS = 8


def screen(fields: Sequence[Field], keep: Collection[str], typed: Collection[str]) -> tuple[list[Field], list[Finding]]:
    """The fields that remain. `typed` are those whose type the user gave, which no rule may change."""
    constant = tuple(field.name for field in fields if field.name not in keep and _is_constant(field))
    findings = []
    if constant:
        message = f"Every row has the same value, or none, in {listed(constant)}."
        findings.append(Finding("constant", constant, "dropped", message, keeping(*constant)))
    varying = [field for field in fields if field.name not in set(constant)] if constant else list(fields)
    evidence = {field.name: _why_identifier(field, field.name in keep or field.name in typed) for field in varying}
    remaining = [field for field in varying if not evidence[field.name]]
    # With nothing else to learn from, a counter is more likely the quantity that the user means.
    remaining = remaining or [field for field in varying if field.kind == "number"]
    staying = {field.name for field in remaining}
    for name in (field.name for field in varying if field.name not in staying):
        message = f"{name!r} {evidence[name]}, so it names rows and says nothing about new ones."
        findings.append(Finding("identifier", (name,), "dropped", message, keeping(name)))
    return remaining, findings


def _is_constant(field: Field) -> bool:
    """One value and a blank are two: whether the cell is filled may matter."""
    head = field.take(np.arange(min(len(field), SAMPLE_ROWS)))
    return all(np.isnan(values).all() or (values == values[0]).all() for values in map(keys, (head, field)))


def _why_identifier(field: Field, is_settled: bool) -> str | None:
    if isinstance(field.values, pl.Series) and field.kind == "identifier":
        return "is typed as an identifier" if is_settled else "is a code that differs in all but a few rows"
    if is_settled or field.kind != "number" or not _is_varied(field.values[:SAMPLE_ROWS]):
        return None
    values = whole_numbers(field)
    if values is None or len(values) < max(_MIN_ROWS_OF_COUNTER, len(field.values) / 2):
        return None
    is_key = names.is_key(field.name)
    if names.is_calendar(field.name) or (are_years(values) and not is_key):
        return None
    steps, distinct = np.diff(values), len(np.unique(values))
    counting = max(np.count_nonzero(steps == 1), np.count_nonzero(steps == -1))
    if counting >= _COUNTING_SHARE * len(steps):
        if distinct >= ALL_BUT_UNIQUE * len(values):
            return "counts the rows"
        is_cycle = distinct <= 31 or values.max() in _CYCLE_ENDS
        if distinct * _MAX_RESTARTS >= len(values) and (is_key or not is_cycle):
            return "counts the rows, starting again now and then"
    if distinct < max(ALL_BUT_UNIQUE * len(values), _MIN_ROWS_OF_COUNTER if is_key else MIN_ROWS_OF_IDENTIFIER):
        return None
    is_dense = distinct == len(values) and distinct >= _MIN_DENSITY * np.ptp(values)
    digits = {len(str(int(end))) for end in (values.min(), values.max())}
    is_long = values.min() > 0 and len(digits) == 1 and min(digits) >= _KEY_DIGITS and (values % 10 != 0).any()
    if is_key or is_dense or (is_long and not names.is_amount(field.name)):
        return f"is a whole-number code with {distinct:,} values in {len(values):,} rows"
    return None


def _is_varied(head: np.ndarray) -> bool:
    return len(np.unique(head)) * 2 * _MAX_RESTARTS >= len(head)
