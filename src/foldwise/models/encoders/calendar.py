"""Dates as cycles (hour, weekday, month) and as amounts (the date itself, and gaps between dates)."""

from functools import cached_property
from itertools import combinations, islice

import numpy as np

from foldwise.models.encoders.sources import Source
from foldwise.models.graph import Block
from foldwise.store.checks import require_array
from foldwise.store.records import record

HOUR, DAY = 3_600, 86_400
CYCLES = {"hour": 24, "weekday": 7, "month": 12}
MAX_GAPS = 28  # every pair of eight dates
_PERIODS = np.array(list(CYCLES.values()))[:, None]
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday


@record("calendar")
class Calendar:
    """Which parts of which dates are features."""

    varying: np.ndarray  # (dates, CYCLES) bool: whether training rows differ in that part
    absolute: np.ndarray  # (dates,) bool: whether the moment itself is a feature

    def __post_init__(self) -> None:
        require_array(self, "varying", bool, None, len(CYCLES))
        require_array(self, "absolute", bool, len(self.varying))

    @property
    def periods(self) -> list[int]:
        """How many values each cycle can take."""
        return np.broadcast_to(_PERIODS.T, self.varying.shape)[self.varying].tolist()

    @cached_property
    def _gaps(self) -> np.ndarray:
        """(2, gaps): the first and the second date of each."""
        return np.array(gap_pairs(len(self.absolute)), np.int64).reshape(-1, 2).T

    def transform(self, dates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (dates, rows) seconds: the amounts, in days, and the cycles, as whole numbers from 0 or NaN."""
        if len(dates) != len(self.varying):
            raise ValueError("the encoder does not fit the dates")
        if not len(dates):
            return dates, dates
        first, second = self._gaps
        amounts = np.concatenate([dates[self.absolute], dates[second] - dates[first]]) / DAY
        return amounts, date_parts(dates)[self.varying]

    def translate(self, dates: Block) -> tuple[Block, Block]:
        graph, seconds, (first, second) = dates.graph, dates.of("floor"), self._gaps
        amounts = graph.join([dates[self.absolute], dates[second] - dates[first]]) / DAY
        days = _quotient(seconds, DAY)
        parts = graph.join([_quotient(seconds - days * DAY, HOUR), _remainder(days + _FIRST_WEEKDAY, 7), _month(days)])
        date, cycle = np.nonzero(self.varying)
        return amounts, parts[cycle * dates.width + date]

    def sources(self, dates: range) -> tuple[list[Source], list[Source]]:
        """`dates` are the indices of the input columns."""
        amounts = [Source("date", (dates[date],)) for date in np.flatnonzero(self.absolute)]
        amounts += [Source("gap", (dates[first], dates[second])) for first, second in self._gaps.T]
        names = list(CYCLES)
        return amounts, [Source("cycle", (dates[date],), cycle=names[part]) for date, part in np.argwhere(self.varying)]


def gap_pairs(dates: int) -> list[tuple[int, int]]:
    """The pairs of dates whose difference is a feature."""
    return list(islice(combinations(range(dates), 2), MAX_GAPS))


def date_parts(seconds: np.ndarray) -> np.ndarray:
    """(dates, CYCLES, rows)"""
    known = np.isfinite(seconds)
    hours = np.floor(np.where(known, seconds, 0)).astype(np.int64) // HOUR
    days, parts = hours // 24, np.empty((len(seconds), len(CYCLES), seconds.shape[1]), np.int64)
    parts[:, 0], parts[:, 1], parts[:, 2] = hours, days + _FIRST_WEEKDAY, days.view("M8[D]").astype("M8[M]").view("i8")
    return np.where(known[:, None], parts % _PERIODS, np.nan)


def _quotient(whole: Block, divisor: int) -> Block:
    return (whole / divisor).of("floor")


def _remainder(whole: Block, divisor: int) -> Block:
    return whole - _quotient(whole, divisor) * divisor


def _month(days: Block) -> Block:
    """From 0. The Gregorian calendar repeats every 146,097 days, counted here from 1 March of the year 0."""
    day = _remainder(days + 719_468, 146_097)
    year = _quotient(day - _quotient(day, 1_460) + _quotient(day, 36_524) - _quotient(day, 146_096), 365)
    since_march = day - (year * 365 + _quotient(year, 4) - _quotient(year, 100))
    return _remainder(_quotient(since_march * 5 + 2, 153) + 2, 12)
