"""Large trees and tables for DuckDB: lists of numbers, and a short loop that walks them.

A walker's state is a split's number times 65,536 plus the place of the feature that it tests. A leaf's is negative.
"""

import numpy as np

from foldwise.export.forest import Forest
from foldwise.export.sql.cases import WORD, masks
from foldwise.export.sql.steps import Expression, Steps

_PLACE_BITS = 16  # enough, since a query has fewer columns than half of that


def _data(steps: Steps, values: np.ndarray) -> Expression:
    """A string is parsed far faster than a list. As a subquery it is built once, and not again for each batch."""
    text = ",".join(repr(value).removesuffix(".0") for value in values.ravel().tolist())
    return steps.final(f"(SELECT CAST('[{text}]' AS {'DOUBLE' if values.dtype.kind == 'f' else 'BIGINT'}[]))")


def lookup(steps: Steps, key: Expression, keys: np.ndarray, table: np.ndarray) -> list[Expression]:
    place = steps.of("list_position({0}, CAST({1} AS BIGINT))", _data(steps, keys), key)
    place.column()
    values = _data(steps, table.T)
    return [
        steps.of(f"coalesce({{0}}[{{1}} + {first}], 0)", values, place) for first in range(0, table.size, len(keys))
    ]


def _features(steps: Steps, features: list[Expression], kinds: np.ndarray) -> Expression:
    """A list of each column that is tested, twice if missing values go both ways. NaN is above all else in DuckDB."""
    used = [features[column] for column in kinds[:, 1]]
    fillers = ["CAST('NaN' AS DOUBLE)" if missing_right else "CAST('-inf' AS DOUBLE)" for missing_right in kinds[:, 2]]
    cells = [f"coalesce({one.column()}, {filler})" for one, filler in zip(used, fillers, strict=True)]
    return steps.final(f"[{', '.join(cells)}]", *used)


def _bounds(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Each split's threshold or, for a category, where its masks start; and those masks."""
    splits, words = forest.splits, [np.zeros(1, np.int64)]
    bounds, first = forest.threshold[splits], 2
    for column in forest.bins:
        own = forest.column[splits] == column
        sets, places = np.unique(forest.level_set[splits[own]], return_inverse=True)
        table = masks(forest.goes_right(sets, column))
        bounds[own] = first + places * table.shape[1]
        words.append(table.ravel())
        first += table.size
    return bounds, np.concatenate(words)


def sums(steps: Steps, features: list[Expression], forest: Forest) -> list[Expression]:
    splits, width = forest.splits, forest.values.shape[1]
    codes = ((forest.level_set[splits] >= 0) * len(features) + forest.column[splits]) * 2 + forest.missing_right[splits]
    distinct, places = np.unique(codes, return_inverse=True)
    kinds = np.column_stack(np.unravel_index(distinct, (2, len(features), 2)))  # numbers first, then categories
    states = -1 - forest.child * width
    states[splits] = (np.arange(1, len(splits) + 1) << _PLACE_BITS) + places + 1
    depths = np.bincount(np.concatenate([np.unique(forest.tree[layer]) for layer in forest.layers]))

    lists = [_data(steps, array) for array in (states[forest.children(splits)], *_bounds(forest))]
    lists.append(_features(steps, features, kinds))
    children, bounds, words, row = (one.name for one in lists)
    place, split = f"(state & {2**_PLACE_BITS - 1})", f"(state >> {_PLACE_BITS})"
    is_right, numbers = f"{row}[{place}] > {bounds}[{split}]", np.count_nonzero(kinds[:, 0] == 0)
    if numbers < len(kinds):
        level = f"CAST({row}[{place}] AS BIGINT)"
        bit = f"({words}[CAST({bounds}[{split}] AS BIGINT) + {level} // {WORD}] >> ({level} % {WORD})) & 1"
        is_right = f"CASE WHEN {place} <= {numbers} THEN {is_right} ELSE ({bit}) = 1 END"
    step = f"CASE WHEN state < 0 THEN state ELSE {children}[2 * {split} - 1 + CAST({is_right} AS BIGINT)] END"

    values, totals = _data(steps, forest.values), [steps.of("0e0")] * len(forest.start)
    for output in np.unique(forest.outputs):
        own = forest.outputs == output
        roots = _data(steps, states[forest.roots[own]])
        reach = _data(steps, depths[own])
        walk = f"list_reduce(range({reach.name}[tree]), lambda state, depth: {step}, root)"
        leaves = steps.final(f"list_transform({roots.name}, lambda root, tree: {walk})", roots, reach, *lists)
        for offset in range(width):
            text = f"list_sum(list_transform({leaves.name}, lambda leaf: {values.name}[{offset} - leaf]))"
            totals[output + offset] = steps.of(
                "({0} + {1})", totals[output + offset], steps.final(text, leaves, values)
            )
    return totals
