"""Cells of a sort that no training row had."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from foldwise.fitted.record import Fitted
from foldwise.table.cells import Table
from foldwise.table.rows import Lines
from foldwise.table.schema import Field
from foldwise.table.values import is_marker, simplified, unreadable

logger = logging.getLogger(__name__)


class UnseenCategories:
    """New categories, and gaps in columns that had none."""

    def __init__(self, fitted: Fitted) -> None:
        self._reader, self._known = fitted.schema.row_reader, fitted.blend.known_levels
        self._rows = 0
        self._new: dict[str, tuple[int, Any]] = {}  # a count and an example
        self._missing: dict[str, int] = {}

    def count(self, table: Table, fields: Sequence[Field]) -> None:
        self._rows += table.height
        known = dict(zip(self._reader.names[self._reader.first_category :], self._known, strict=False))
        for field in fields:
            name, new, blank = field.name, np.arange(0), int(np.count_nonzero(field.missing))
            if field.kind == "category":
                is_known = np.array([*map(known[name].__contains__, field.values.values), True])
                new = np.flatnonzero(~is_known[field.values.codes])
            elif field.kind == "boolean" and blank:
                new = unreadable(simplified(table.column(name)), pl.Series(field.values, nan_to_null=True)).to_numpy()
                blank -= len(new)
            if len(new):
                self._add_new(name, len(new), table.columns[name][int(new[0])])
            if blank and field.column.complete:
                self._missing[name] = self._missing.get(name, 0) + blank

    def count_rows(self, cells: Lines, values: Lines) -> None:
        """As `count`, for what a `RowReader` gave."""
        self._rows += len(values)
        columns, first = self._reader.columns, self._reader.first_category
        for given, line in zip(cells, values, strict=True):
            if not all(map(frozenset.__contains__, self._known, line[first:])):
                for place, known in enumerate(self._known, first):
                    if line[place] not in known:
                        self._add_new(columns[place].name, 1, given[place])
            for place in [place for place, value in enumerate(line) if value is None or value != value]:
                column = columns[place]
                if column.kind == "boolean" and not is_marker(given[place]):
                    self._add_new(column.name, 1, given[place])
                elif column.complete:
                    self._missing[column.name] = self._missing.get(column.name, 0) + 1

    def _add_new(self, name: str, count: int, example: Any) -> None:
        before, first = self._new.get(name, (0, example))
        self._new[name] = before + count, first

    def messages(self) -> list[str]:
        """These quote cells, so they are for whoever sent the rows."""
        if not self._new and not self._missing:
            return []
        new = "Column {!r} has new categories, such as {!r:.60}, in {} of {} rows. They count as unknown."
        missing = "Column {!r} is missing in {} of {} rows, but never was in training."
        return [
            *(new.format(name, example, count, self._rows) for name, (count, example) in self._new.items()),
            *(missing.format(name, count, self._rows) for name, count in self._missing.items()),
        ]

    def warn(self) -> None:
        for message in self.messages():
            logger.warning("%s", message)
