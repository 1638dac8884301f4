"""A column that carries nearly all the signal. It may be a leak that the values cannot prove, so it is named."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from foldwise.auditing.arrays import codes, correlation, explained_share, ranks
from foldwise.auditing.leaks import beats_chance
from foldwise.models.finding import Finding, dropping
from foldwise.table.schema import Field

DOMINANT_R2, DOMINANT_GAIN = 0.95, 0.85
_BINS = 50
_MAX_NAMED = 3


def find_dominant(fields: Sequence[Field], y: np.ndarray, gains: Mapping[str, float]) -> Iterator[Finding]:
    """From a sample of training rows, and each column's share of a quick model's gain."""
    if len(fields) < 2:
        return
    named = 0
    for field in sorted(fields, key=lambda field: -gains.get(field.name, 0)):
        why = _alone(field, y, len(fields)) if field.kind in ("number", "boolean", "category") else None
        if why is None and len(fields) > 2 and gains.get(field.name, 0) >= DOMINANT_GAIN:
            why = f"carries {gains[field.name]:.0%} of a quick model's gain"
        if why:
            message = f"{field.name!r} {why}. Check that it is known at the moment of predicting."
            yield Finding("dominant", (field.name,), "kept", message, dropping(field.name))
            if (named := named + 1) == _MAX_NAMED:
                return


def _alone(field: Field, y: np.ndarray, tries: int) -> str | None:
    if y.dtype.kind == "f":
        share = 0.0
        if field.kind == "category":
            groups = codes(field) + 1
        else:
            share = correlation(field.values, y) ** 2
            groups = np.where(field.missing, 0, 1 + ranks(field.values) * min(_BINS, len(y) // 5) // len(y))
        share = max(share, explained_share(groups.astype(np.int64), y))
        return f"alone explains {share:.1%} of the target's variance" if share >= DOMINANT_R2 and len(y) > 9 else None
    filled = ~field.missing
    if 2 * np.count_nonzero(filled) < len(y):
        return None
    values, classes = (field.values.codes if field.kind == "category" else field.values)[filled], y[filled]
    order = np.argsort(values)
    tied, changes = values[order][1:] == values[order][:-1], np.diff(classes[order]) != 0
    if (tied & changes).any():
        return None
    if field.kind == "category":
        is_sure = 2 * tied.sum() > len(values) and beats_chance(classes[order][1:][tied], tries)
        return "alone determines the class" if is_sure else None
    is_sure = changes.sum() + 1 == len(np.unique(classes)) and beats_chance(classes, tries)
    return "alone separates the classes by thresholds" if is_sure else None
