"""The user's columns by their index in `Inputs`: numbers and booleans first, then dates, categories and texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.encoders.calendar import gap_pairs
from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.schema import Column, Schema

_CLOSE_GAP = 0.3  # its spread, over that of the dates themselves
_LINKED_ROWS = 2_000


def input_columns(schema: Schema) -> list[Column]:
    return list(schema.row_reader.columns)


def as_dense(matrix: np.ndarray | SparseMatrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def values_at(inputs: Inputs, index: int) -> np.ndarray | Coded | Words:
    for block in (inputs.numbers, inputs.dates, inputs.categories):
        if index < len(block):
            return block[index]
        index -= len(block)
    return inputs.texts[index]


def mixed(inputs: Inputs, rows: np.ndarray, picks: Mapping[int, np.ndarray]) -> Inputs:
    """The rows at `rows`, except that each index in `picks` takes its values from the rows given there."""
    numbers, dates = inputs.numbers.take(rows, axis=1), inputs.dates.take(rows, axis=1)
    first_category = len(numbers) + len(dates)
    for index, positions in picks.items():
        if index < len(numbers):
            numbers[index] = inputs.numbers[index][positions]
        elif index < first_category:
            dates[index - len(numbers)] = inputs.dates[index - len(numbers)][positions]
    first_text = first_category + len(inputs.categories)
    categories = (
        one.take(picks.get(index, rows)).pruned() for index, one in enumerate(inputs.categories, first_category)
    )
    texts = (one.take(picks.get(index, rows)) for index, one in enumerate(inputs.texts, first_text))
    return Inputs(numbers, dates, inputs.absolute, tuple(categories), tuple(texts))


def spliced(inputs: Inputs, firsts: np.ndarray, seconds: np.ndarray, is_first: np.ndarray) -> Inputs:
    """Several rows for each pair of rows. `is_first` is (columns, pairs, rows of a pair): whose value each cell has."""
    ends = np.cumsum([len(inputs.numbers), len(inputs.dates), len(inputs.categories)])
    numbers, dates, categories, texts = np.split(is_first, ends)

    def amounts(block: np.ndarray, flags: np.ndarray) -> np.ndarray:
        values = np.where(flags, block.take(firsts, axis=1)[..., None], block.take(seconds, axis=1)[..., None])
        return values.reshape(len(block), is_first[0].size)

    def rows(flags: np.ndarray) -> np.ndarray:
        return np.where(flags, firsts[:, None], seconds[:, None]).ravel()

    return Inputs(
        amounts(inputs.numbers, numbers),
        amounts(inputs.dates, dates),
        inputs.absolute,
        tuple(one.take(rows(flags)).pruned() for one, flags in zip(inputs.categories, categories, strict=True)),
        tuple(one.take(rows(flags)) for one, flags in zip(inputs.texts, texts, strict=True)),
    )


def only(inputs: Inputs, indices: Sequence[int]) -> Inputs:
    """Just these columns, which must not be texts."""
    is_kept = np.isin(np.arange(inputs.columns), indices)
    ends = np.cumsum([len(inputs.numbers), len(inputs.dates), len(inputs.categories)])
    numbers, dates, categories, _ = np.split(is_kept, ends)
    return replace(
        inputs,
        numbers=inputs.numbers[numbers],
        dates=inputs.dates[dates],
        absolute=inputs.absolute[dates],
        categories=tuple(inputs.categories[index] for index in np.flatnonzero(categories)),
        texts=(),
    )


def date_leaders(inputs: Inputs) -> np.ndarray:
    """For each date, one of those that it keeps close to, as a delivery does to its order; or else itself.

    The gap between two dates is a feature. Taking one of such a pair from another row would make it absurd, and a
    model's answer to that says nothing. So they are always moved together.
    """
    dates, leaders = inputs.dates[:, :: -(-len(inputs) // _LINKED_ROWS)], np.arange(len(inputs.dates))
    for first, second in gap_pairs(len(dates)):
        pair = dates[[first, second]][:, np.isfinite(dates[[first, second]]).all(axis=0)]
        if pair.size and np.std(pair[1] - pair[0]) < _CLOSE_GAP * pair.std(axis=1).min():
            leaders[leaders == leaders[second]] = leaders[first]
    return leaders


def column_groups(like: Inputs, leaders: np.ndarray) -> np.ndarray:
    """For each index, one that stands for all that move with it."""
    indices = np.arange(like.columns)
    indices[len(like.numbers) :][: len(leaders)] = len(like.numbers) + leaders
    return indices
