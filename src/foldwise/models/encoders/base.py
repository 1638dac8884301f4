"""What all encoders share: the interface, and the first steps, which read no labels.

Arrays have the shape (columns, rows) until an encoder hands its matrix over. A single row's time goes into NumPy's
calls, so each step handles all its columns in one.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.encoders.calendar import Calendar
from foldwise.models.encoders.levels import Levels, slots_of
from foldwise.models.encoders.sources import Source, Sources
from foldwise.models.encoders.text import Vocabulary
from foldwise.models.graph import Block, Graph, MixedBlocks
from foldwise.store.checks import require_array
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Schema
from foldwise.table.values import BOOLEAN_LEVELS

type Matrix = Any  # an ndarray, a SciPy CSR array or a `MixedMatrix`: all have a `shape` and can be indexed by rows


class Preprocessed[Columns, Slots](NamedTuple):
    """Inputs after the first steps. Several encoders may read one, so none writes to it."""

    amounts: list[Columns]  # the numbers, what dates measure, and the log lengths of texts
    cycles: Columns  # the recurring parts of dates
    slots: Slots  # for each category
    terms: list[SparseMatrix]  # TF-IDF, for each text


# The same columns, for prediction, for export and for explanation.
type Arrays = Preprocessed[np.ndarray, np.ndarray]
type Blocks = Preprocessed[Block, list[Block]]
type Origins = Preprocessed[list[Source], list[Source]]


class GraphInputs(NamedTuple):
    """`Inputs` in an exported graph, which has no texts."""

    graph: Graph
    numbers: Block
    dates: Block
    categories: list[str]  # by name

    @classmethod
    def of(cls, graph: Graph, schema: Schema) -> Self:
        numbers = [
            graph.number(column.name)
            if column.kind == "number"
            else graph.match(column.name, BOOLEAN_LEVELS, np.nan, any_case=True)
            for column in schema.columns
            if column.kind in ("number", "boolean")
        ]
        dates = [graph.seconds(column.name) for column in schema.columns if column.kind == "date"]
        categories = [column.name for column in schema.columns if column.kind == "category"]
        return cls(graph, graph.join(numbers), graph.join(dates), categories)

    def beside(self, number: Block) -> Self:
        """With one more column of numbers."""
        return self._replace(numbers=self.graph.join([self.numbers, number]))


@dataclass(frozen=True)
class Encoder(ABC):
    """A fitted encoder. A subclass is a record that lays the preprocessed columns out as its matrix."""

    calendar: Calendar
    levels: tuple[Levels, ...]
    vocabularies: tuple[Vocabulary, ...]
    kept: np.ndarray | None = field(default=None, kw_only=True)  # the indices of the numbers that it reads, or all

    def __post_init__(self) -> None:
        if self.kept is not None:
            require_array(self, "kept", np.int64, None)
            if not (np.diff(self.kept, prepend=-1) > 0).all():
                raise ValueError("the encoder's kept numbers are not in order")

    def number_indices(self, inputs: Inputs) -> np.ndarray:
        """Of the numbers that it reads, which are its matrix's first columns."""
        return np.arange(len(inputs.numbers)) if self.kept is None else self.kept

    def categorical(self, width: int) -> np.ndarray:
        """Which of the matrix's `width` columns hold category codes."""
        return np.zeros(width, bool)

    def preprocess(self, inputs: Inputs) -> Arrays:
        """The first steps of `transform`, which are the same for encoders that were fitted on the same rows."""
        return preprocess(inputs, self.calendar, self.levels, self.vocabularies)

    def transform(self, inputs: Inputs, preprocessed: Arrays | None = None) -> Matrix:
        """The matrix for rows that the encoder was not fitted on."""
        return self._transform(keep_numbers(preprocessed or self.preprocess(inputs), self.kept))

    def translate(self, inputs: GraphInputs) -> Block | MixedBlocks:
        """`transform`, as operations of a graph."""
        amounts, cycles = self.calendar.translate(inputs.dates)
        categories = zip(self.levels, inputs.categories, strict=True)
        slots = [levels.translate(inputs.graph, name) for levels, name in categories]
        numbers = inputs.numbers if self.kept is None else inputs.numbers[self.kept]
        return self._translate(inputs.graph, Preprocessed([numbers, amounts], cycles, slots, []))

    def sources(self, like: Inputs) -> Sources:
        """Where the matrix's columns come from. `like` is any rows that it can transform."""
        ends = accumulate([len(like.numbers), len(like.dates), len(like.categories), len(like.texts)])
        dates, categories, texts = (range(*span) for span in pairwise(ends))
        amounts, cycles = self.calendar.sources(dates)
        numbers = [Source("number", (index,)) for index in self.number_indices(like).tolist()]
        lengths = [Source("length", (index,)) for index in texts]
        slots = [Source("levels", (index,)) for index in categories]
        terms = [Source("terms", (index,), len(one.idf)) for index, one in zip(texts, self.vocabularies, strict=True)]
        groups = self._sources(Preprocessed([numbers, amounts, lengths], cycles, slots, terms))
        return Sources(tuple(source for source in chain(*groups) if source.width), like.columns)

    @abstractmethod
    def _transform(self, columns: Arrays) -> Matrix: ...

    @abstractmethod
    def _translate(self, graph: Graph, columns: Blocks) -> Block | MixedBlocks: ...

    @abstractmethod
    def _sources(self, columns: Origins) -> list[list[Source]]: ...


def preprocess(
    inputs: Inputs, calendar: Calendar, levels: Sequence[Levels], vocabularies: Sequence[Vocabulary]
) -> Arrays:
    amounts, cycles = calendar.transform(inputs.dates)
    return Preprocessed(
        [inputs.numbers, amounts, *(np.log1p(texts.lengths)[None] for texts in inputs.texts)],
        cycles,
        slots_of(levels, inputs.categories, len(inputs)),
        [vocabulary.transform(texts) for vocabulary, texts in zip(vocabularies, inputs.texts, strict=True)],
    )


def keep_numbers(columns: Arrays, kept: np.ndarray | None) -> Arrays:
    """With only the numbers at these ascending indices, or with all."""
    if kept is None:
        return columns
    numbers, *others = columns.amounts
    if len(kept) and kept[-1] >= len(numbers):
        raise ValueError("the encoder keeps a number that is not there")
    return columns._replace(amounts=[numbers[kept], *others])


def stack(arrays: list[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, except that a table of numbers alone is not copied."""
    filled = [array for array in arrays if len(array)]
    return filled[0] if len(filled) == 1 else np.concatenate(arrays)


def join_or_zeros(graph: Graph, blocks: list[Block]) -> Block:
    """Engines need a column, so inputs with nothing to encode give one of zeros."""
    matrix = graph.join(blocks)
    return matrix if matrix.width else graph.constant(np.zeros(1))
