"""Rows on which an export is most likely to go wrong."""

import numpy as np
import polars as pl

from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT
from foldwise.pipeline.new_data import batches
from foldwise.table.options import Reading

EXTREMES = (np.inf, -np.inf, np.nan, 1e308, -1e308, 5e-324, -5e-324, 1e-200, 0.0, 1e12)


def as_doubles(fitted, rows):
    """The model's columns, with room for any number."""
    cells, kinds = rows.to_dict(), {"number": pl.Float64, "category": pl.String}
    return pl.DataFrame(
        {one.name: cells[one.name].cast(kinds.get(one.kind, cells[one.name].dtype)) for one in fitted.schema.columns}
    )


def changed(rows, changes):
    """For each (position, column, value), that row with that cell changed."""
    cells = rows[[position for position, _, _ in changes]].to_dict(as_series=False)
    for index, (_, name, value) in enumerate(changes):
        cells[name][index] = value
    return pl.DataFrame(cells, schema=rows.schema)


def with_missing_and_unseen(fitted, rows, extremes=()):
    """Each column missing in turn, each category new, each number extreme, and a row with nothing."""
    values = {"category": (None, "never seen"), "number": (None, *extremes)}
    cells = [(one.name, value) for one in fitted.schema.columns for value in values.get(one.kind, (None,))]
    return pl.concat([changed(rows, [(index % len(rows), *cell) for index, cell in enumerate(cells)]), rows.clear(1)])


def _visits(trees, features):
    """Each split that some row reaches, and such a row."""
    features = features.copy()
    for column, levels in zip(trees.category_columns, trees.levels, strict=True):
        features[:, column] = (features[:, column, None] == levels) @ np.arange(1, len(levels) + 1)
    sets, visitors = np.unpackbits(trees.level_sets, axis=1, bitorder="little"), np.full(len(trees.nodes), -1)
    roots, rows = (grid.ravel() for grid in np.meshgrid(trees.roots[:-1], np.arange(len(features))))
    indices = roots
    while (going := trees.nodes["test"][indices] != LEAF).any():
        roots, rows, indices = roots[going], rows[going], indices[going]
        visitors[indices], nodes = rows, trees.nodes[indices]
        values, by_level = features[rows, nodes["test"] >> FLAG_BITS], nodes["test"] & CATEGORY > 0
        right = np.where(np.isnan(values), nodes["test"] & MISSING_RIGHT, values > nodes["threshold"])
        right[by_level] = sets[nodes["threshold"][by_level].astype(int), values[by_level].astype(int)]
        indices = roots + nodes["child"] + right
    return trees.nodes[visitors >= 0], visitors[visitors >= 0]


def at_thresholds(fitted, rows, most=None):
    """For each threshold on a number column, a row that reaches it, with that value and the doubles on either side."""
    numbers = [one for one in fitted.schema.columns if one.kind in ("number", "boolean")]
    _, inputs = next(batches(fitted.pipeline, rows, Reading()))
    found = {}
    for member, features in fitted.blend.encoded(inputs):
        if hasattr(member.predictor, "trees"):
            nodes, visitors = _visits(member.predictor.trees, features)
            for (threshold, _, test), row in zip(nodes.tolist(), visitors.tolist(), strict=True):
                if (column := test >> FLAG_BITS) < len(numbers) and numbers[column].kind == "number":
                    found[numbers[column].name, threshold] = row
    chosen = list(found.items())[:: -(-len(found) // most) if most and found else 1]
    with np.errstate(over="ignore"):
        changes = [
            (row, name, float(value))
            for (name, threshold), row in chosen
            for value in np.nextafter(threshold, [-np.inf, threshold, np.inf])
        ]
    return changed(rows, changes)
