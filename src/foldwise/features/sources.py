"""Which of the user's columns each encoded column comes from.

A column's *place* is its position in `Inputs`: numbers and booleans first, then dates, categories and texts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any, Literal, Self

import numpy as np

from foldwise.features.calendar import CYCLES, MAX_GAPS
from foldwise.features.crosses import CrossedEncoder, Formula
from foldwise.features.encoders import DenseEncoder, Encoder, LinearEncoder, TreeEncoder
from foldwise.table.inputs import Inputs

SourceKind = Literal["number", "date", "gap", "length", "cycle", "statistic", "levels", "terms", "cross"]


@dataclass(frozen=True)
class Source:
    """Neighbouring encoded columns of one origin. Where there are several, each is a level, an outcome or a term."""

    kind: SourceKind
    places: tuple[int, ...]
    width: int = 1
    cycle: str = ""  # hour, weekday or month
    is_missing: bool = False  # whether the column only tells that the value is missing


@dataclass(frozen=True)
class Sources:
    """The sources of a matrix, from left to right."""

    runs: tuple[Source, ...]
    columns: int  # of the user

    @classmethod
    def of(cls, encoder: Encoder, like: Inputs) -> Self:
        """For a tree, dense or linear encoder. `like` is any rows that it can encode."""
        assert isinstance(encoder, TreeEncoder | DenseEncoder)
        runs = tuple(source for source in _runs(encoder, like) if source.width)
        sources = cls(runs, like.columns)
        for cross in encoder.crosses if isinstance(encoder, CrossedEncoder) else ():
            places = sorted({place for column in cross.columns for place in sources.at(column)[0].places})
            runs += (Source("cross", tuple(places), 1 if isinstance(cross, Formula) else cross.effects.shape[1]),)
        return cls(runs, like.columns)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each run's first column, and then the number of columns."""
        return np.cumsum([0, *(source.width for source in self.runs)])

    def at(self, column: int) -> tuple[Source, int]:
        """An encoded column's source, and its position within that."""
        run = int(np.searchsorted(self.starts, column, side="right")) - 1
        return self.runs[run], column - int(self.starts[run])

    @cached_property
    def shares(self) -> Any:
        """A sparse (encoded columns, places) array, which splits each encoded column evenly among its places."""
        from scipy.sparse import csr_array

        counts = np.array([len(source.places) for source in self.runs], np.int64)
        places = np.array([place for source in self.runs for place in source.places], np.int64)
        of_runs = csr_array(
            (np.repeat(1 / counts, counts), places, np.append(0, np.cumsum(counts))), (len(counts), self.columns)
        )
        # Rows that teach nothing are encoded as one column of zeros.
        return (
            of_runs[np.repeat(np.arange(len(counts)), np.diff(self.starts))]
            if self.runs
            else csr_array((1, self.columns))
        )


def _runs(encoder: TreeEncoder | DenseEncoder, like: Inputs) -> Iterator[Source]:
    ends = np.cumsum([len(like.numbers), len(like.dates), len(like.categories), len(like.texts)]).tolist()
    dates, categories, texts = map(range, ends, ends[1:])
    calendar, summaries = encoder.calendar, encoder.summaries
    amounts = [
        *(Source("number", (place,)) for place in encoder.number_places(like).tolist()),
        *(Source("date", (place,)) for place, is_used in zip(dates, calendar.absolute, strict=True) if is_used),
        *(Source("gap", pair) for pair in islice(combinations(dates, 2), MAX_GAPS)),
        *(Source("length", (place,)) for place in texts),
    ]
    cycles = [(dates[date], list(CYCLES)[part]) for date, part in np.argwhere(calendar.varying)]
    tables = zip((*categories, *texts), (*summaries.effects, *summaries.projections), strict=False)
    statistics = [Source("statistic", (place,), table.shape[1]) for place, table in tables]
    yield from amounts
    if isinstance(encoder, TreeEncoder):
        yield from (Source("cycle", (place,), 1, cycle) for place, cycle in cycles)
        yield from statistics
        yield from (Source("levels", (place,)) for place in categories)
        return
    yield from statistics
    yield from (
        replace(one, is_missing=True)
        for one, has_missing in zip(amounts, encoder.scaler.has_missing, strict=False)
        if has_missing
    )
    yield from (Source("cycle", (place,), CYCLES[cycle], cycle) for place, cycle in cycles)
    for place, levels in zip(categories, encoder.levels, strict=True):
        yield Source("levels", (place,), int(levels.codes(encoder.indicators).max()) + 1)
    if isinstance(encoder, LinearEncoder):
        for place, vocabulary in zip(texts, encoder.vocabularies, strict=True):
            yield Source("terms", (place,), len(vocabulary.rarity))
