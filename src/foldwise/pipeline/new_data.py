"""Reading new data by the saved schema, and counting what is new to it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from foldwise.annotations import ColumnLike, TableLike
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.forked import fork_safe
from foldwise.runtime.threads import thread_count
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset, Labels, read_labels
from foldwise.table.fields import Column, Field, inputs_of, read_fields, spelled
from foldwise.table.frames import rows_of
from foldwise.table.inputs import Inputs
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.scalars import Unusual
from foldwise.table.schema import Lines, Schema
from foldwise.table.sources import read_batches, read_table
from foldwise.table.spelling import NUMBERS, settle
from foldwise.table.target import Target
from foldwise.table.values import is_marker, simplified, unreadable

_NO_OPTIONS = Reading()

type Method = Callable[[FittedPipeline, Inputs, int], np.ndarray]  # such as `FittedPipeline.predict`

logger = logging.getLogger(__name__)


class UnseenCategories:
    """Counts categories that no training row had, and missing values in columns that had none."""

    def __init__(self, pipeline: FittedPipeline) -> None:
        self._reader, self._known = pipeline.schema.row_reader, pipeline.blend.known_levels
        self._rows = 0
        self._new: dict[str, tuple[int, object]] = {}  # a count and an example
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
                for index, known in enumerate(self._known, first):
                    if line[index] not in known:
                        self._add_new(columns[index].name, 1, given[index])
            for index in [index for index, value in enumerate(line) if value is None or value != value]:
                column = columns[index]
                if column.kind == "boolean" and not is_marker(given[index]):
                    self._add_new(column.name, 1, given[index])
                elif column.complete:
                    self._missing[column.name] = self._missing.get(column.name, 0) + 1

    def _add_new(self, name: str, count: int, example: object) -> None:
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


def apply_to(
    pipeline: FittedPipeline, method: Method, data: TableLike, threads: int | None, reading: ReadOptions
) -> np.ndarray:
    """`method(pipeline, inputs, threads)` for every row of `data`. The method must pickle."""
    options = Reading.of(reading) if reading else _NO_OPTIONS
    if (rows := rows_of(data)) is None:
        return _apply_to_table(pipeline, method, data, thread_count(threads), options)
    values, unseen = read_rows(pipeline, rows, options)
    unseen.warn()
    return method(pipeline, pipeline.schema.row_reader.inputs(values), thread_count(threads))


def read_rows(
    pipeline: FittedPipeline,
    rows: Sequence[Mapping[str, object]],
    reading: Reading = _NO_OPTIONS,
    usual_only: bool = False,
) -> tuple[Lines, UnseenCategories]:
    """The values of rows given as dicts. With `usual_only`, a spelling that is slow to read raises `Unusual`."""
    reader, unseen = pipeline.schema.row_reader, UnseenCategories(pipeline)
    cells = reader.cells(rows)
    try:
        values = None if reading.decimal or reading.date_order else reader.values(cells)
    except Unusual:
        if usual_only:
            raise
        values = None
    values = values or _unusual_values(pipeline.schema, cells, reading)
    unseen.count_rows(cells, values)
    return values, unseen


@fork_safe
def _unusual_values(schema: Schema, cells: Lines, reading: Reading) -> Lines:
    return schema.row_reader.unusual_values(cells, reading)


@fork_safe
def _apply_to_table(
    pipeline: FittedPipeline,
    method: Method,
    data: TableLike,
    threads: int,
    reading: Reading,
) -> np.ndarray:
    return np.concatenate([method(pipeline, inputs, threads) for _, inputs in batches(pipeline, data, reading)])


def batches(
    pipeline: FittedPipeline, data: TableLike, reading: Reading, carried: Sequence[str] = ()
) -> Iterator[tuple[Table, Inputs]]:
    """Each batch of `data`, as it was read and as the model takes it."""
    columns: Sequence[Column] = ()
    unseen = UnseenCategories(pipeline)
    for table in read_batches(data, reading, pipeline.schema.expected(*carried)):
        if not columns:
            columns = spelled(table, pipeline.schema.columns)
        else:  # earlier rows have been answered, so a spelling that they settled cannot change
            found = spelled(table, columns)
            columns = [old if old.spelling else new for old, new in zip(columns, found, strict=True)]
        fields = read_fields(table, columns)
        unseen.count(table, fields)
        yield table, inputs_of(fields, table.height)
    unseen.warn()


def labelled_rows(
    table: Table,
    labels: ColumnLike,
    schema: Schema,
    target: Target,
    weight_column: str | None,
    weight: ColumnLike = None,
) -> tuple[Dataset, list[Field]]:
    """The rows to score, weighted if the table has the weight column, and the fields of all its rows."""
    fields = read_fields(table, spelled(table, schema.columns))
    found = labels_in(table, fields, labels, target, weight_column, weight)
    return Dataset.of(inputs_of(fields, table.height), found), fields


def labels_in(
    table: Table,
    fields: Sequence[Field],
    labels: ColumnLike,
    target: Target,
    weight_column: str | None,
    weight: ColumnLike = None,
) -> Labels:
    """The `fields` of the table settle the target's decimal mark."""
    cells = table.column_or_values(target.name if labels is None else labels, "target")
    marks = {field.column.spelling for field in fields if field.kind == "number"} - {None}
    spelling = None
    if target.classes.dtype.kind != "U":
        (spelling,) = settle(NUMBERS, [cells], [marks.pop() if len(marks) == 1 else None])
    weights = table.column(weight_column) if weight_column and weight_column in table.columns else None
    weights = weights if weight is None else table.column_or_values(weight, "weight")
    return read_labels(target, cells, weights, spelling)


def read_whole(
    pipeline: FittedPipeline, data: TableLike, reading: Reading, *others: str | None
) -> tuple[Table, list[Field]]:
    """All of `data` at once, and its features. `others` are further columns that the caller will look for."""
    table = read_table(data, reading, pipeline.schema.expected(*others))
    fields, unseen = read_fields(table, spelled(table, pipeline.schema.columns)), UnseenCategories(pipeline)
    unseen.count(table, fields)
    unseen.warn()
    return table, fields


def read_inputs(
    pipeline: FittedPipeline, data: TableLike, reading: Reading, *others: str | None
) -> tuple[Table, list[Field], Inputs]:
    table, fields = read_whole(pipeline, data, reading, *others)
    return table, fields, inputs_of(fields, table.height)
