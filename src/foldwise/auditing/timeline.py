"""The column that says when each row happened, and what a split in time means for the scores."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.auditing.statistics import are_years, correlation, ranks, sample_positions, whole_numbers
from foldwise.choices import MIN_COUNT
from foldwise.models.encoders.calendar import DAY
from foldwise.models.finding import Finding
from foldwise.table import names
from foldwise.table.disclosure import microaggregate
from foldwise.table.fields import Field
from foldwise.table.target import Target

YEAR = 365 * DAY
_MIN_FILLED_SHARE = 0.9  # a date that many rows lack belongs to something that may never happen
_MIN_ORDER_CORRELATION = 0.5  # rank correlation with the order of the rows
_BIRTH_SPAN, _BIRTHS_BEFORE = 25 * YEAR, 30 * YEAR  # unordered dates over a generation, mostly before 2000
_MAX_YEARS_HINTED = 30
_PERIODS, _SHIFT, _SHIFT_ERRORS = 5, 0.4, 5


def find_time(fields: Sequence[Field]) -> Field | None:
    """The date of the rows' events; among several, the one that the rows follow."""
    ranked = []
    for field in (field for field in fields if field.kind == "date" and not names.is_no_event(field.name)):
        sample = field.values[sample_positions(len(field.values))]
        filled, follows_rows = sample[~np.isnan(sample)], _order_correlation(sample)
        if len(filled) < _MIN_FILLED_SHARE * len(sample):
            continue
        are_births = np.ptp(filled) > _BIRTH_SPAN and np.median(filled) < _BIRTHS_BEFORE and not follows_rows
        if not are_births or names.is_event(field.name):
            ranked.append(((-follows_rows, names.is_beginning(field.name)), field))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def hint_at_year(fields: Sequence[Field]) -> Iterator[Finding]:
    """A bare year may be the time of a row, or a property of it, such as the year when a house was built."""
    for field in (field for field in fields if names.is_year(field.name) and not names.is_no_event(field.name)):
        years = whole_numbers(field)
        if (
            years is not None
            and are_years(years)
            and (np.ptp(years) < _MAX_YEARS_HINTED or _order_correlation(years[sample_positions(len(years))]))
        ):
            # The finding is saved, so an outlying year that few rows have is not quoted.
            first, last = microaggregate(np.array([years.min(), years.max()]), years, MIN_COUNT)
            message = (
                f"{field.name!r} holds years from {first:.0f} to {last:.0f}. "
                "If the model is for later years, the scores of this split may be too good."
            )
            yield Finding("time", (field.name,), "none", message, f"time={field.name!r}")


def _order_correlation(sample: np.ndarray) -> float:
    strength = abs(correlation(ranks(sample), np.arange(len(sample), dtype=np.float64)))
    return strength if strength >= _MIN_ORDER_CORRELATION else 0.0


def about_period(time: Field, y: np.ndarray, target: Target) -> Iterator[Finding]:
    """From training rows: too short a history, and a target that moves."""
    dated = np.flatnonzero(~time.missing)
    if time.kind == "date" and (span := np.ptp(time.values[dated])) < YEAR - DAY:
        message = f"The training rows span {span / DAY:.0f} days, under a year, so the model has not seen every season."
        yield Finding("time", (time.name,), "none", message)
    dated = dated[sample_positions(len(dated), 100_000)]
    if len(dated) < 10 * _PERIODS:
        return
    edges = np.quantile(time.values[dated], np.arange(1, _PERIODS) / _PERIODS)
    periods = np.searchsorted(edges, time.values[dated], side="right")
    tracked_class = np.bincount(y).argmax() if target.positive is None and len(target.classes) else target.positive
    values = y[dated] if tracked_class is None else (y[dated] == tracked_class).astype(np.float64)
    sizes, scale = np.bincount(periods), np.abs(values).max() or 1.0
    means = np.bincount(periods, values / scale)[sizes > 0] / sizes[sizes > 0]
    if np.ptp(means) > (values / scale).std() * max(_SHIFT, _SHIFT_ERRORS * np.sqrt(2 / sizes[sizes > 0].min())):
        what = "mean" if tracked_class is None else f"share of {target.classes[tracked_class].item()!r}"
        message = (
            f"The target shifts over time: its {what} runs from {means.min() * scale:.4g} to {means.max() * scale:.4g} "
            "between fifths of the training period. Expect later rows to be harder, and refit often."
        )
        yield Finding("time", (time.name, target.name), "none", message)
