"""Fitting the profile of the training rows, against which later rows are checked."""

import numpy as np

from foldwise.models.encoders.calendar import DAY
from foldwise.models.profile import (
    NO_LIMITS,
    KnownLevels,
    Profile,
    Tally,
    amounts_of,
    are_unknown,
    blank_counts,
    count_strays,
)
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded

_MAX_CELLS, _MIN_SAMPLE, _MAX_SAMPLE = 1_000_000, 5_000, 50_000
_MIN_VALUES = 20  # fewer show no range
_TRIMMED_SHARE = 0.01  # at each end
_LEAST_STEPS = 30  # of the grid that the bounds are rounded to, between them
_EXTREME_RANK = 5  # of the value from which a fence is extrapolated
_REACH = 3.0
_MAX_SHRINKAGE = 300  # a fence this many times below the median size would catch only chance
_HELD_OUT_SHARE = 0.2


def fit_profile(rows: Dataset, known_levels: KnownLevels) -> Profile:
    """`known_levels` are those that the model tells apart."""
    size = min(_MAX_SAMPLE, max(_MIN_SAMPLE, _MAX_CELLS // rows.inputs.columns))
    sample = rows if len(rows) <= size else rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:size]))
    amounts, held_out = amounts_of(sample.inputs), _held_out(rows)
    with np.errstate(all="ignore"):
        bounds, fences = _fit_limits(sample, amounts)
    strays, valued, _ = count_strays(amounts, bounds, fences)
    unknown = [
        _unknown_share(column, known, held_out, rows.min_count)
        for column, known in zip(rows.inputs.categories, known_levels, strict=True)
    ]
    blank = blank_counts(rows.inputs) / len(rows)
    counts = np.ceil(blank * len(sample)), np.ceil(np.multiply(unknown, len(sample))), strays, valued
    padded = (np.where(count > 0, np.maximum(count, rows.min_count), 0).clip(max=len(sample)) for count in counts)
    return Profile(bounds, fences, Tally(len(sample), *(count.astype(np.int64) for count in padded)))


def _held_out(rows: Dataset) -> np.ndarray:
    """Which rows stand for new ones, where those differ from random ones: the latest, or some whole groups."""
    if rows.time is not None:
        return rows.time > np.quantile(rows.time, 1 - _HELD_OUT_SHARE, method="lower")
    return np.zeros(len(rows), bool) if rows.groups is None else rows.groups % round(1 / _HELD_OUT_SHARE) == 0


def _unknown_share(column: Coded, known: frozenset[str | None], held_out: np.ndarray, min_count: int) -> float:
    """Expected of new rows: the share of rows whose level would be unknown without them (Good and Turing)."""
    slots, size = column.codes + 1, len(column.values) + 1
    is_rare = (np.bincount(slots, minlength=size) <= min_count)[slots] & (slots > 0)
    share = np.mean(is_rare | are_unknown(column, known))
    if not held_out.any():
        return float(share)
    is_rare = (np.bincount(slots[~held_out], minlength=size) < min_count)[slots] & (slots > 0)
    return float(max(share, is_rare[held_out].mean()))


def _fit_limits(rows: Dataset, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bounds, fences = limits = np.tile(NO_LIMITS, (2, 1, len(amounts)))
    numbers, absolute = len(rows.inputs.numbers), rows.inputs.absolute
    for index, values in enumerate(amounts):
        is_date = numbers <= index < numbers + len(absolute)
        if is_date and not absolute[index - numbers]:  # only its recurring parts are features, so any year will do
            continue
        unit = 1 if index < numbers else DAY
        limits[:, :, index] = unit * _limits_of(values / unit, 1 if is_date else 0, rows.min_count)
        if rows.time is not None and _is_clock(values, rows.time):  # later rows are what the model is for
            bounds[1, index] = fences[1, index] = np.inf
    limits[:, 2, numbers:] = 0  # dates have no unit to change
    return bounds, fences


def _is_clock(values: np.ndarray, time: np.ndarray) -> bool:
    """Whether the values rise with the time and never fall: the time itself, a year or a running number."""
    known = np.isfinite(values) & np.isfinite(time)
    values, time = values[known], time[known]
    if not len(values) or not values[time.argmin()] < values[time.argmax()]:
        return False
    return bool((np.diff(values[np.lexsort((values, time))]) >= 0).all())


def _limits_of(values: np.ndarray, least_step: float, min_count: int) -> np.ndarray:
    """(2, 3): the bounds and the fences. Zeros are left out, or a column that is mostly zero would have no range."""
    ordered = np.sort(values[np.isfinite(values) & (values != 0)])
    if len(ordered) < max(_MIN_VALUES, 2 * min_count):
        return NO_LIMITS.T
    sizes = ordered if ordered[0] > 0 else np.sort(np.abs(ordered))
    trimmed, extreme = max(min_count, int(_TRIMMED_SHARE * len(ordered))), max(min_count, _EXTREME_RANK)
    ranks = np.array([trimmed - 1, extreme - 1, max(extreme, len(ordered) // 10), len(ordered) // 2])
    (low, *lower), (high, *upper), (least, tiny, _, typical) = ordered[ranks], ordered[~ranks], sizes[ranks]
    span = high - low or abs(high)
    step = max(least_step, _power_below(span / _LEAST_STEPS))
    low, high = _rounded_down(low, step), -_rounded_down(-high, step)
    if np.count_nonzero(values == 0) >= min_count:
        low, high = min(low, 0), max(high, 0)
    far_low = _rounded_down(min(low - span, lower[-1] - _reach(*lower)), step)
    far_high = -_rounded_down(-max(high + span, upper[-1] + _reach(*upper)), step)
    far_least = min(least / _REACH, typical * (tiny / typical) ** _REACH)
    far_least = _rounded_down(far_least, _power_below(far_least)) if far_least > typical / _MAX_SHRINKAGE else 0
    found = np.array([[low, high, _rounded_down(least, _power_below(least))], [far_low, far_high, far_least]])
    return found if np.isfinite(found).all() else NO_LIMITS.T


def _reach(extreme: float, decile: float, median: float) -> float:
    """From the median to a fence. The heavier the tail beyond the decile, the more times its length."""
    tail = abs(extreme - median)
    return _REACH * tail * tail / (abs(decile - median) or tail or 1.0)


def _power_below(size: float) -> float:
    return 10.0 ** np.floor(np.log10(size))


def _rounded_down(value: float, step: float) -> float:
    """A value that is on the grid stays as it is, though the product may come out a hair above it."""
    return min(value, np.floor(value / step) * step)
