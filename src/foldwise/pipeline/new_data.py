"""Reading new data by the saved schema, and checking it against the training rows."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from foldwise.annotations import ColumnLike, TableLike
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.drift import DriftCheck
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


def _drift_check(pipeline: FittedPipeline) -> DriftCheck:
    return DriftCheck(pipeline.schema.row_reader.columns, pipeline.blend.known_levels, pipeline.reference)


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        logger.warning("%s", message)


def apply_to(
    pipeline: FittedPipeline, method: Method, data: TableLike, threads: int | None, reading: ReadOptions
) -> np.ndarray:
    """`method(pipeline, inputs, threads)` for every row of `data`. The method must pickle."""
    options = Reading.of(reading) if reading else _NO_OPTIONS
    if (rows := rows_of(data)) is None:
        return _apply_to_table(pipeline, method, data, thread_count(threads), options)
    values, warnings = read_rows(pipeline, rows, options)
    _warn(warnings)
    return method(pipeline, pipeline.schema.row_reader.inputs(values), thread_count(threads))


def read_rows(
    pipeline: FittedPipeline,
    rows: Sequence[Mapping[str, object]],
    reading: Reading = _NO_OPTIONS,
    usual_only: bool = False,
) -> tuple[Lines, list[str]]:
    """The values of rows given as dicts, and the warnings about them.

    With `usual_only`, a spelling that is slow to read raises `Unusual`.
    """
    reader = pipeline.schema.row_reader
    cells = reader.cells(rows)
    try:
        values = None if reading.decimal or reading.date_order else reader.values(cells)
    except Unusual:
        if usual_only:
            raise
        values = None
    values = values or _unusual_values(pipeline.schema, cells, reading)
    return values, [] if pipeline.row_screen.passes(cells, values) else _warnings_about_rows(pipeline, cells, values)


def _warnings_about_rows(pipeline: FittedPipeline, cells: Lines, values: Lines) -> list[str]:
    reader, check = pipeline.schema.row_reader, _drift_check(pipeline)
    words = {
        index: [
            row for row, line in enumerate(values) if line[index] != line[index] and not is_marker(cells[row][index])
        ]
        for index, column in enumerate(reader.columns)
        if column.kind == "boolean"
    }
    check.count(reader.inputs(values), lambda index, row: cells[row][index], words)
    return check.messages()


def _checked_inputs(pipeline: FittedPipeline, check: DriftCheck, table: Table, fields: Sequence[Field]) -> Inputs:
    names, inputs, words = pipeline.schema.row_reader.names, inputs_of(fields, table.height), {}
    for field in fields:
        if field.kind == "boolean" and field.missing.any():
            read = pl.Series(field.values, nan_to_null=True)
            words[names.index(field.name)] = unreadable(simplified(table.column(field.name)), read).to_list()
    check.count(inputs, lambda index, row: table.columns[names[index]][row], words)
    return inputs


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
    check = _drift_check(pipeline)
    for table in read_batches(data, reading, pipeline.schema.expected(*carried)):
        if not columns:
            columns = spelled(table, pipeline.schema.columns)
        else:  # earlier rows have been answered, so a spelling that they settled cannot change
            found = spelled(table, columns)
            columns = [old if old.spelling else new for old, new in zip(columns, found, strict=True)]
        yield table, _checked_inputs(pipeline, check, table, read_fields(table, columns))
    _warn(check.messages())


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


def read_inputs(
    pipeline: FittedPipeline, data: TableLike, reading: Reading, *others: str | None
) -> tuple[Table, list[Field], Inputs]:
    """All of `data` at once, and its features. `others` are further columns that the caller will look for."""
    table, check = read_table(data, reading, pipeline.schema.expected(*others)), _drift_check(pipeline)
    fields = read_fields(table, spelled(table, pipeline.schema.columns))
    inputs = _checked_inputs(pipeline, check, table, fields)
    _warn(check.messages())
    return table, fields, inputs
