"""Dates as parts that recur (hour, weekday, month) and as amounts (gaps between dates)."""

from itertools import combinations
from typing import Self

import numpy as np

from foldwise.store.checks import require_array
from foldwise.store.records import record
from foldwise.table.inputs import Inputs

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

    @classmethod
    def learn(cls, inputs: Inputs) -> Self:
        parts = _parts(inputs.dates)
        return cls(np.fmax.reduce(parts, axis=2) > np.fmin.reduce(parts, axis=2), inputs.absolute)

    @property
    def periods(self) -> list[int]:
        """How many values each row of `cycles` can take."""
        return np.broadcast_to(_PERIODS.T, self.varying.shape)[self.varying].tolist()

    def cycles(self, inputs: Inputs) -> np.ndarray:
        """(parts, rows): whole numbers from 0, or NaN."""
        if len(inputs.dates) != len(self.varying):
            raise ValueError("the encoder does not fit the dates")
        return _parts(inputs.dates)[self.varying] if len(self.varying) else inputs.dates

    def amounts(self, inputs: Inputs) -> np.ndarray:
        """(amounts, rows), in days: each absolute date, then the gap between each pair of dates."""
        if not len(self.absolute):
            return inputs.dates
        pairs = zip(range(MAX_GAPS), combinations(inputs.dates, 2), strict=False)
        gaps = [(second - first)[None] for _, (first, second) in pairs]
        return np.concatenate([inputs.dates[self.absolute], *gaps]) / DAY


def _parts(seconds: np.ndarray) -> np.ndarray:
    """(dates, CYCLES, rows)"""
    known = np.isfinite(seconds)
    hours = np.floor(np.where(known, seconds, 0)).astype(np.int64) // HOUR
    days, parts = hours // 24, np.empty((len(seconds), len(CYCLES), seconds.shape[1]), np.int64)
    parts[:, 0], parts[:, 1], parts[:, 2] = hours, days + _FIRST_WEEKDAY, days.view("M8[D]").astype("M8[M]").view("i8")
    return np.where(known[:, None], parts % _PERIODS, np.nan)
