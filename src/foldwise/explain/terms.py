"""The columns of a linear model's matrix as terms that a user would name.

A term has its column's position. A level is compared with its category's commonest one, and takes in the category's
target statistics, which are then no terms of their own.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.explain.words import CYCLE_NAMES, level, subject
from foldwise.features import DenseEncoder
from foldwise.features.sources import Source, Sources
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Column

_AMOUNTS = ("number", "date", "gap", "length")


class Terms:
    def __init__(self, encoder: DenseEncoder, columns: Sequence[Column], sample: Inputs) -> None:
        self._encoder, self._columns, self._sources = encoder, columns, Sources.of(encoder, sample)
        self._first_category, self._first_text = (
            len(sample.numbers) + len(sample.dates),
            len(columns) - len(sample.texts),
        )
        matrix, width = encoder.encode(sample), self._sources.starts[-1]
        self._matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsc()
        means, squares = (np.asarray(one.mean(axis=0))[:width] for one in (matrix, matrix * matrix))
        scaled = len(encoder.scaler.has_missing)
        self.deviations = np.sqrt(np.maximum(squares - means**2, 0))
        self.deviations[:scaled] = encoder.scaler.moments[3]
        self.is_shown = np.ones(width, bool)
        self._references = np.full(width, -1)
        for source, span in self._spans():
            if source.kind in ("levels", "cycle"):
                self._references[span] = span.start + (means[span].argmax() if source.kind == "cycle" else 0)
            self.is_shown[span] = source.kind != "statistic" and (source.kind != "cycle" or means[span] > 0)
        self.is_shown[self._references[self._references >= 0]] = False
        amounts = sum(source.kind in _AMOUNTS and not source.is_missing for source in self._sources.runs)
        self.numbers = self._dense(slice(amounts))

    def _spans(self) -> Iterator[tuple[Source, slice]]:
        starts = self._sources.starts.tolist()
        return zip(self._sources.runs, map(slice, starts, starts[1:]), strict=False)

    def _dense(self, span: slice) -> np.ndarray:
        part = self._matrix[:, span]
        return part if isinstance(part, np.ndarray) else part.toarray()

    def in_own_units(self, coefficients: np.ndarray) -> np.ndarray:
        """(outputs, terms), from the coefficients of the matrix."""
        encoder, values, statistics = self._encoder, coefficients[:, : len(self.is_shown)].copy(), {}
        values[:, : len(encoder.scaler.has_missing)] /= encoder.scaler.moments[3]
        for source, span in self._spans():
            if source.kind == "statistic":
                statistics[source.places] = values[:, span]
            elif source.kind == "levels" and source.places in statistics:
                category = source.places[0] - self._first_category
                has_column = encoder.levels[category].codes(encoder.indicators) >= 0
                values[:, span] += statistics[source.places] @ encoder.summaries.effects[category][has_column].T
        return np.where(self._references >= 0, values - values[:, self._references], values)

    def compared(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        """The sample's cells of a term, and the rows that it compares: for a level, its own and its reference's."""
        cells, reference = self._dense(slice(term, term + 1))[:, 0], self._references[term]
        if reference < 0:
            return cells, np.ones(len(cells), bool)
        return cells, cells + self._dense(slice(reference, reference + 1))[:, 0] > 0

    def named(self, term: int) -> tuple[str, str]:
        """The user's column, and the term."""
        source, offset = self._sources.at(term)
        column, name = self._columns[source.places[-1]].name, subject(source, self._columns)
        if source.is_missing:
            return column, f"{name} is missing"
        if source.kind == "terms":
            vocabulary = self._encoder.vocabularies[source.places[0] - self._first_text]
            words = vocabulary.words.values
            slots = [offset] if offset < len(words) else divmod(vocabulary.pairs[offset - len(words)], len(words))
            return column, f"{name} has {level(' '.join(words[slot] for slot in slots))} (TF-IDF)"
        if source.kind in ("levels", "cycle"):
            own, other = (self._level(source, one) for one in (offset, offset + self._references[term] - term))
            return column, f"{name} = {own} (against {other})"
        return column, name

    def _level(self, source: Source, offset: int) -> str:
        if source.kind == "cycle":
            return CYCLE_NAMES[source.cycle][offset]
        levels = self._encoder.levels[source.places[0] - self._first_category]
        return level(levels.values[offset]) if offset < levels.leading(self._encoder.indicators) else "missing"
