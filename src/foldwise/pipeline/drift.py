"""Warnings for a batch that is unlike the training rows: far outside their range, blanker, or with new categories.

A column is named when a batch has many more rows of some kind than the profile leads one to expect, and chance cannot
explain it. What no training row showed needs no such proof, so that a single broken row is caught too.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from foldwise.choices import MIN_COUNT
from foldwise.models.encoders.calendar import DAY
from foldwise.models.finding import listed
from foldwise.models.profile import (
    FAR,
    MIN_ROWS,
    OUTSIDE,
    SENTINEL,
    KnownLevels,
    Profile,
    Tally,
    amounts_of,
    are_unknown,
    blank_counts,
    count_strays,
    gaps_of,
)
from foldwise.table.fields import Column
from foldwise.table.inputs import Inputs

_FALSE_ALARM_RATE = 1e-4  # of a batch of independent rows, over all its columns
_MIN_ODDS_RATIO = 4.0
_MIN_EXCESS, _MIN_EXCESS_OUTSIDE = 0.05, 0.25  # shares of the rows that would have been ordinary
# What no training row showed can still be ordinary in this share of a batch, or in this many of as many rows.
_MIN_NOVEL_SHARE, _MIN_NOVEL_ROWS = 0.001, 5
_NOVEL_ALARM_RATE = 0.005  # allowed where fewer than `MIN_ROWS` rows show it
# Added to the number of columns in which few training rows showed it. Chance seldom hits a sentinel exactly.
_PRIOR_COLUMNS, _PRIOR_FOR_SENTINELS = 0.15, 0.01
_UNIT_FACTOR = 5.0  # values this many times too large or too small suggest another unit
_MAX_MESSAGES = 20


class DriftCheck:
    """Counts the rows of one batch, which may come in parts, and then says what is wrong with it."""

    def __init__(self, columns: Sequence[Column], known_levels: KnownLevels, profile: Profile) -> None:
        """`columns` are in the order of `Inputs`."""
        self._columns, self._known, self._profile = columns, known_levels, profile
        self._tally: Tally | None = None
        self._lowest, self._highest = np.array(np.inf), np.array(-np.inf)  # of each kind of stray, for each amount
        self._examples: dict[int, object] = {}  # by column: the first cell that is unknown
        self._unreadable = np.zeros(len(columns), np.int64)

    def count(
        self, inputs: Inputs, cell_at: Callable[[int, int], object], unreadable: Mapping[int, Sequence[int]]
    ) -> None:
        """`cell_at(column, row)` is a cell as given. `unreadable` has the rows where a boolean is another word."""
        blank, unknown = blank_counts(inputs), np.zeros(len(self._known), np.int64)
        first = len(inputs.numbers) + len(inputs.dates)
        for index, (column, known) in enumerate(zip(inputs.categories, self._known, strict=True)):
            if not known.issuperset(column.values) and len(rows := np.flatnonzero(are_unknown(column, known))):
                unknown[index] = len(rows)
                self._examples.setdefault(first + index, cell_at(first + index, int(rows[0])))
        for index, words in unreadable.items():
            if words:
                blank[index] -= len(words)
                self._unreadable[index] += len(words)
                self._examples.setdefault(index, cell_at(index, words[0]))
        strays, valued, (lowest, highest) = count_strays(amounts_of(inputs), self._profile.bounds, self._profile.fences)
        self._lowest, self._highest = np.minimum(self._lowest, lowest), np.maximum(self._highest, highest)
        tally = Tally(len(inputs), blank, unknown, strays, valued)
        self._tally = tally if self._tally is None else self._tally + tally

    def messages(self) -> list[str]:
        """These quote cells, so they are for whoever sent the rows."""
        if (seen := self._tally) is None:
            return []
        found = [*self._about_amounts(seen), *self._about_blanks(seen), *self._about_levels(seen)]
        messages = [message for _, message in found[:_MAX_MESSAGES]]
        if others := list(dict.fromkeys(name for name, _ in found[_MAX_MESSAGES:])):
            messages.append(f"More columns are unlike the training rows: {listed(others)}.")
        return messages

    def _about_blanks(self, seen: Tally) -> Iterator[tuple[str, str]]:
        trained = self._profile.trained
        for index in self._excessive(seen.blank, trained.blank, seen.rows):
            name, share = self._columns[index].name, trained.blank[index] / trained.rows
            usual = f"against {_percent(share)} in training" if share else "but never was in training"
            message = f"Column {name!r} is missing in {seen.blank[index]:,} of {seen.rows:,} rows, {usual}."
            yield name, f"{message} Check the export or join that fills it."

    def _about_levels(self, seen: Tally) -> Iterator[tuple[str, str]]:
        trained, counts, expected = self._profile.trained, self._unreadable.copy(), np.zeros_like(self._unreadable)
        if not self._examples:
            return
        categories = [index for index, column in enumerate(self._columns) if column.kind == "category"]
        counts[categories], expected[categories] = seen.unknown, trained.unknown
        for index in self._excessive(counts, expected, seen.rows):
            name, share = self._columns[index].name, expected[index] / trained.rows
            message = (
                f"Column {name!r} has new categories, such as {self._examples[index]!r:.60}, "
                f"in {counts[index]:,} of {seen.rows:,} rows"
            )
            message += f", against {_percent(share)} new or rare ones in training." if share else "."
            yield name, f"{message} They count as unknown. Check their spelling, or refit."

    def _about_amounts(self, seen: Tally) -> Iterator[tuple[str, str]]:
        trained = self._profile.trained
        coded = self._excessive(seen.strays[SENTINEL], trained.strays[SENTINEL], seen.rows, _PRIOR_FOR_SENTINELS)
        far = self._excessive(seen.strays[FAR], trained.strays[FAR], seen.rows)
        counts, expected = seen.strays[FAR] + seen.strays[OUTSIDE], trained.strays[FAR] + trained.strays[OUTSIDE]
        outside = [
            index
            for index in np.flatnonzero((counts >= MIN_ROWS) & (counts > _MIN_EXCESS_OUTSIDE * seen.valued)).tolist()
            if self._is_more(counts[index], seen.valued[index], expected[index], trained.valued[index], True)
        ]
        for index in sorted({*coded, *far, *outside}):
            name, subject, spell = self._amount(index)
            usual = self._usual_range(index, spell)
            if index in coded and (index not in outside or seen.strays[SENTINEL, index] >= counts[index] / 10):
                values = " to ".join(map(spell, self._extremes(index, [SENTINEL])))
                rows = f"{seen.strays[SENTINEL, index]:,} of {seen.rows:,} rows"
                cause = "If that stands for a missing value, send a blank in its place."
                yield name, f"{subject} is {values} in {rows}.{usual} {cause}"
            if index in outside or index in far:
                kinds = [FAR, OUTSIDE] if index in outside else [FAR]
                extremes, rows = self._extremes(index, kinds), f"{seen.strays[kinds, index].sum():,} of {seen.rows:,}"
                low, high, least = self._profile.bounds[:, index]
                ends = [*map(spell, extremes)]
                where = f"at {' to '.join(ends)}"
                if extremes[0] < low and extremes[-1] > high:
                    where = f"down to {ends[0]} and up to {ends[1]}"
                message = f"{subject} is outside the training range in {rows} rows, {where}."
                yield name, f"{message}{usual} {_likely_cause(extremes, low, high, least)}"

    def _usual_range(self, index: int, spell: Callable[[float], str]) -> str:
        low, high, least = self._profile.bounds[:, index].tolist()
        if not math.isfinite(high):
            return f" Nearly all training rows were from {spell(low)} on." if math.isfinite(low) else ""
        if low > 0 or not least:
            return f" Nearly all training rows were from {spell(low)} to {spell(high)}."
        if low == 0:
            return f" Zeros aside, nearly all training rows were from {spell(least)} to {spell(high)}."
        return f" Nearly all training rows were from {spell(low)} to {spell(high)}, and over {spell(least)} in size."

    def _extremes(self, index: int, kinds: list[int]) -> list[float]:
        return sorted({self._lowest[kinds, index].min(), self._highest[kinds, index].max()})

    def _amount(self, index: int) -> tuple[str, str, Callable[[float], str]]:
        """Its column, its name in a sentence, and how to write its values."""
        dates = [column for column in self._columns if column.kind == "date"]
        amounts = sum(column.kind in ("number", "boolean", "date") for column in self._columns)
        if index < amounts:
            column = self._columns[index]
            return column.name, f"Column {column.name!r}", _date if column.kind == "date" else _number
        first, second = (dates[date].name for date in gaps_of([date.absolute for date in dates])[index - amounts])
        return second, f"The time from {first!r} to {second!r}", lambda seconds: f"{_number(seconds / DAY)} days"

    def _excessive(
        self, counts: np.ndarray, trained: np.ndarray, rows: int, prior: float = _PRIOR_COLUMNS
    ) -> list[int]:
        """The indices of the counts that are too high for a batch of so many rows."""
        if not counts.any():
            return []
        total = self._profile.trained.rows
        least_novel = min(_MIN_EXCESS, max(_MIN_NOVEL_SHARE, _MIN_NOVEL_ROWS / total)) * rows
        # Where many columns had a few such rows in training, new rows will bring more such columns (Good and Turing).
        # About half of those had just one.
        chance = rows * (int(np.count_nonzero((trained > 0) & (trained <= MIN_COUNT))) + prior) / 2 / total

        def is_excessive(count: int, usual: int) -> bool:
            if usual:
                return self._is_more(count, rows, usual, total)
            return count >= least_novel and (count >= MIN_ROWS or chance**count <= _NOVEL_ALARM_RATE)

        return [index for index in counts.nonzero()[0].tolist() if is_excessive(counts[index], trained[index])]

    def _is_more(self, count: int, rows: int, trained: int, trained_rows: int, is_outside: bool = False) -> bool:
        """Whether the batch's share is above that of training by enough to matter, and by a G-test."""
        if count < MIN_ROWS or trained >= trained_rows:
            return False
        share, usual = count / rows, trained / trained_rows
        if share - usual < (_MIN_EXCESS_OUTSIDE if is_outside else _MIN_EXCESS) * (1 - usual):
            return False
        if share * (1 - usual) < _MIN_ODDS_RATIO * usual * (1 - share):
            return False
        pooled = _log_likelihood(count + trained, rows + trained_rows)
        evidence = _log_likelihood(count, rows) + _log_likelihood(trained, trained_rows) - pooled
        return evidence > math.log(len(self._columns) / _FALSE_ALARM_RATE)


def _log_likelihood(count: float, rows: float) -> float:
    return sum(part * math.log(part / rows) for part in (count, rows - count) if part > 0)


def _likely_cause(extremes: list[float], low: float, high: float, least: float) -> str:
    """`least` is 0 for dates, which have no unit."""
    sizes = [abs(value) for value in extremes]
    largest = max(-low, high)
    has_shrunk = 0 < min(sizes) < least / _UNIT_FACTOR or 0 < max(sizes) < min(least, largest / _UNIT_FACTOR**2)
    if least and (has_shrunk or max(sizes) > _UNIT_FACTOR * largest):
        return "Its unit may have changed, as between dollars and cents."
    if sizes == [0]:
        return "If that stands for a missing value, send a blank in its place."
    return "The rows may be of another time or kind than the model knows. Check them, or refit on rows like them."


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value + 0.0:.5g}"


def _date(seconds: float) -> str:
    return str(np.datetime64(int(np.clip(seconds // DAY, -1e9, 1e9)), "D"))


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.2%}"
