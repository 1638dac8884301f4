"""What a worker does with a piece of a sharded table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.cluster.boosting import Chunk
from foldwise.cluster.division import HELD_OUT, NEITHER, TRAINING, Division
from foldwise.cluster.keys import places_in, plain_field
from foldwise.cluster.pieces import Batches
from foldwise.cluster.tasks import Shared
from foldwise.engines.trees.binning import Bins, apply_bins
from foldwise.features import Encoder
from foldwise.pipeline.later import labelled_rows
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset
from foldwise.table.schema import Schema
from foldwise.table.target import Target


@dataclass(frozen=True)
class Rules:
    """What the sample settled about every row."""

    schema: Schema
    target: Target
    weight_column: str | None
    division: Division

    def rows(self, batches: Batches, wanted: tuple[int, ...]) -> Iterator[Dataset]:
        """Each batch's labelled rows that are on one of these sides, if it has any."""
        for positions, table in batches:
            if self._is_labelled(table):
                rows, fields = labelled_rows(table, None, self.schema, self.target, self.weight_column)
                sides, units, time = self.division.divide(table, fields, rows.rows, positions[rows.rows])
                if len(kept := np.flatnonzero(np.isin(sides, wanted))):
                    yield replace(rows, rows=positions[rows.rows], groups=units, time=time).take(kept)

    def _is_labelled(self, table: Table) -> bool:
        """The latest files often have no labels yet, which would be a mistake in a whole table."""
        usable = ~plain_field(table, self.target.name).missing
        if self.weight_column and (weights := plain_field(table, self.weight_column)).kind == "number":
            usable &= weights.values != 0
        return bool(usable.any())


@dataclass(frozen=True)
class Binning:
    rules: Rules
    encoder: Encoder
    bins: Bins
    # The encoder's statistics hold the labels of the rows that it learned from, so those keep their cross-fitted bins.
    learned_from: np.ndarray  # positions, ascending
    their_bins: np.ndarray  # (columns, rows)
    with_test_rows: bool


def bin_piece(shared: Shared, batches: Batches) -> Chunk:
    binning: Binning = shared.get()
    columns, truths, weights = [np.empty((len(binning.bins.counts), 0), np.uint8)], [np.empty(0)], [np.empty(0)]
    for rows in binning.rules.rows(batches, (TRAINING, HELD_OUT, NEITHER) if binning.with_test_rows else (TRAINING,)):
        binned = apply_bins(binning.encoder.encode(rows.inputs), binning.bins).columns[:, : len(rows)]
        found, places = places_in(binning.learned_from, rows.rows)
        binned[:, found] = binning.their_bins[:, places]
        columns.append(binned)
        truths.append(rows.y)
        weights += [] if rows.weight is None else [rows.weight]
    weight = np.concatenate(weights) if binning.rules.weight_column else None
    return np.concatenate(columns, axis=1), np.concatenate(truths), weight


def score_piece(shared: Shared, batches: Batches) -> list[tuple[Any, ...]]:
    """For each batch of test rows: the truth, weights, responses, units and moments."""
    rules, fitted = shared.get()
    return [
        (rows.y, rows.weight, fitted.predict(rows.inputs, 1), rows.groups, rows.time)
        for rows in rules.rows(batches, (HELD_OUT,))
    ]
