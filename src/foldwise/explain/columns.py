"""The user's columns by their place in `Inputs`: numbers and booleans first, then dates, categories and texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.schema import Column, Schema

_RANKS = {"number": 0, "boolean": 0, "date": 1, "category": 2, "text": 3}


def placed_columns(schema: Schema) -> list[Column]:
    return sorted(schema.columns, key=lambda column: _RANKS[column.kind])


def values_at(inputs: Inputs, place: int) -> np.ndarray | Coded | Words:
    for block in (inputs.numbers, inputs.dates, inputs.categories):
        if place < len(block):
            return block[place]
        place -= len(block)
    return inputs.texts[place]


def mixed(inputs: Inputs, rows: np.ndarray, picks: Mapping[int, np.ndarray]) -> Inputs:
    """The rows at `rows`, except that each place in `picks` takes its values from the rows given there."""
    numbers, dates = inputs.numbers.take(rows, axis=1), inputs.dates.take(rows, axis=1)
    first_category = len(numbers) + len(dates)
    for place, positions in picks.items():
        if place < len(numbers):
            numbers[place] = inputs.numbers[place][positions]
        elif place < first_category:
            dates[place - len(numbers)] = inputs.dates[place - len(numbers)][positions]
    first_text = first_category + len(inputs.categories)
    categories = (one.take(picks.get(place, rows)) for place, one in enumerate(inputs.categories, first_category))
    texts = (one.take(picks.get(place, rows)) for place, one in enumerate(inputs.texts, first_text))
    return Inputs(numbers, dates, inputs.absolute, tuple(categories), tuple(texts))


def only(inputs: Inputs, places: Sequence[int]) -> Inputs:
    """Just these columns, which must not be texts."""
    is_kept = np.isin(np.arange(inputs.columns), places)
    ends = np.cumsum([len(inputs.numbers), len(inputs.dates), len(inputs.categories)])
    numbers, dates, categories, _ = np.split(is_kept, ends)
    return replace(
        inputs,
        numbers=inputs.numbers[numbers],
        dates=inputs.dates[dates],
        absolute=inputs.absolute[dates],
        categories=tuple(inputs.categories[place] for place in np.flatnonzero(categories)),
        texts=(),
    )
