"""Fields as plain arrays, and the small statistics that several rules use."""

import numpy as np
import polars as pl

from foldwise.table.fields import Field
from foldwise.table.inputs import Coded

SAMPLE_ROWS = 2_000  # enough to rule a column out; what passes is then checked on every row


def sample_positions(rows: int, most: int = SAMPLE_ROWS) -> np.ndarray:
    """Up to `most` ascending positions, drawn so that no period in the rows can hide from them."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def keys(field: Field) -> np.ndarray:
    """Floats that are equal where the cells are, with NaN for a missing one."""
    values = field.values
    if isinstance(values, np.ndarray):
        return values
    numbers = (values.hash().to_numpy() >> 11) if isinstance(values, pl.Series) else values.codes
    return np.where(field.missing, np.nan, numbers)


def codes(field: Field) -> np.ndarray:
    """Integers from 0 that are equal where the cells are, with -1 for a missing one."""
    if isinstance(field.values, Coded):
        return field.values.codes
    values = keys(field)
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])


def whole_numbers(field: Field) -> np.ndarray | None:
    """The filled values, if the field holds only whole numbers."""
    if field.kind != "number":
        return None
    for values in (field.values[:SAMPLE_ROWS], field.values):
        filled = values[~np.isnan(values)] if np.isnan(values).any() else values
        if (filled != np.floor(filled)).any() or np.isinf(filled).any():
            return None
    return filled if len(filled) else None


def are_years(values: np.ndarray) -> bool:
    return bool(values.min() >= 1800 and values.max() <= 2100)


def ranks(values: np.ndarray) -> np.ndarray:
    """Mean ranks; a missing value gets the middle one."""
    filled = ~np.isnan(values)
    _, inverse, counts = np.unique(values[filled], return_inverse=True, return_counts=True)
    result = np.full(len(values), np.count_nonzero(filled) / 2)
    result[filled] = (np.cumsum(counts) - counts / 2)[inverse]
    return result


def standardised(values: np.ndarray) -> np.ndarray:
    """Mean 0 and length 1, with 0 for what is not finite; all 0 for a constant."""
    finite = np.isfinite(values)
    result = np.zeros(len(values))
    if finite.any() and values[finite].min() < values[finite].max():
        scaled = values[finite] / np.abs(values[finite]).max()
        result[finite] = scaled - scaled.mean()
        result /= np.sqrt(np.square(result).sum())
    return result


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float((standardised(first) * standardised(second)).sum())


def anova_r2(groups: np.ndarray, values: np.ndarray) -> float:
    """The adjusted R² of a one-way ANOVA of `values` by `groups`, which are integers from 0."""
    scores, sizes = standardised(values), np.bincount(groups)
    count = np.count_nonzero(sizes)
    if count >= len(values):
        return 0.0
    between = (np.square(np.bincount(groups, scores)) / np.maximum(sizes, 1)).sum()
    return float(1 - (1 - between) * (len(values) - 1) / (len(values) - count))
