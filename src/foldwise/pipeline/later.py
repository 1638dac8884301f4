"""Tables that come after the fitted one. The saved schema rules, and what is new to it is counted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.fitted.record import Fitted
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.novelties import UnseenCategories
from foldwise.runtime.threads import thread_count
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset, Labels, read_labels
from foldwise.table.frames import rows_of
from foldwise.table.inputs import Inputs
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.rows import Lines
from foldwise.table.scalars import Unusual
from foldwise.table.schema import Column, Field, Schema, inputs_of, read_fields, spelled
from foldwise.table.sources import read_batches
from foldwise.table.spelling import NUMBERS, settle
from foldwise.table.target import Target
from foldwise.table.unusual import unusual_values

_NO_OPTIONS = Reading()


def answer(
    fitted: Fitted,
    question: Callable[[FittedPipeline, Inputs, int], np.ndarray],
    data: Any,
    threads: int | None,
    reading: ReadOptions,
) -> np.ndarray:
    """`question(fitted.pipeline, inputs, threads)` for every row of `data`. The question must pickle."""
    options = Reading.of(reading) if reading else _NO_OPTIONS
    if (rows := rows_of(data)) is None:
        return _answer(fitted, question, data, thread_count(threads), options)
    values, novelties = read_rows(fitted, rows, options)
    novelties.warn()
    return question(fitted.pipeline, fitted.schema.row_reader.inputs(values), thread_count(threads))


def read_rows(
    fitted: Fitted, rows: Sequence[Any], reading: Reading = _NO_OPTIONS, usual_only: bool = False
) -> tuple[Lines, UnseenCategories]:
    """The values of rows given as dicts. With `usual_only`, a spelling that is slow to read raises `Unusual`."""
    reader, novelties = fitted.schema.row_reader, UnseenCategories(fitted)
    cells = reader.cells(rows)
    try:
        values = None if reading.decimal or reading.date_order else reader.values(cells)
    except Unusual:
        if usual_only:
            raise
        values = None
    values = values or _unusual_values(fitted.schema, cells, reading)
    novelties.count_rows(cells, values)
    return values, novelties


@fork_safe
def _unusual_values(schema: Schema, cells: Lines, reading: Reading) -> Lines:
    return unusual_values(schema.row_reader, cells, reading)


@fork_safe
def _answer(
    fitted: Fitted,
    question: Callable[[FittedPipeline, Inputs, int], np.ndarray],
    data: Any,
    threads: int,
    reading: Reading,
) -> np.ndarray:
    return np.concatenate([question(fitted.pipeline, inputs, threads) for _, inputs in batches(fitted, data, reading)])


def batches(fitted: Fitted, data: Any, reading: Reading, carried: Sequence[str] = ()) -> Iterator[tuple[Table, Inputs]]:
    """Each batch of `data`, as it was read and as the model takes it."""
    columns: Sequence[Column] = ()
    novelties = UnseenCategories(fitted)
    for table in read_batches(data, reading, fitted.schema.expected(*carried)):
        if not columns:
            columns = spelled(table, fitted.schema.columns)
        else:  # earlier rows have been answered, so a spelling that they settled cannot change
            found = spelled(table, columns)
            columns = [old if old.spelling else new for old, new in zip(columns, found, strict=True)]
        fields = read_fields(table, columns)
        novelties.count(table, fields)
        yield table, inputs_of(fields, table.height)
    novelties.warn()


def labelled_rows(
    table: Table, labels: Any, schema: Schema, target: Target, weight_column: str | None, weight: Any = None
) -> tuple[Dataset, list[Field]]:
    """The rows to score, weighted if the table has the weight column, and the fields of all its rows."""
    fields = read_fields(table, spelled(table, schema.columns))
    found = labels_in(table, fields, labels, target, weight_column, weight)
    return Dataset.of(inputs_of(fields, table.height), found), fields


def labels_in(
    table: Table, fields: Sequence[Field], labels: Any, target: Target, weight_column: str | None, weight: Any = None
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


def placed_after(test: Dataset, table: Table, training: Dataset, group: Field | None, time: Field | None) -> Dataset:
    """A separate test table's rows with groups and times, for the inner splits of a refit on all rows.

    `group` and `time` are those of the training rows. Without such a column, test rows are new and the latest.
    """

    def read(field: Field | None) -> Field | None:
        if field is None or field.name not in table.columns:
            return None
        return read_fields(table, spelled(table, [field.column]))[0].take(test.rows)

    if training.time is not None:
        times = read(time)
        values = np.full(len(test), np.nan) if times is None else times.values
        test = replace(test, time=np.where(np.isnan(values), np.nextafter(training.time.max(), np.inf), values))
    if training.groups is not None:
        groups = training.groups.max() + 1 + np.arange(len(test))
        if group is not None and (found := read(group)) is not None:
            known = dict(zip(_cells(group), training.groups.tolist(), strict=True))
            known.pop(None, None)
            pairs = zip(_cells(found), groups.tolist(), strict=True)
            groups = np.array([fresh if cell is None else known.setdefault(cell, fresh) for cell, fresh in pairs])
        test = replace(test, groups=groups)
    return test


def _cells(field: Field) -> list[Any]:
    values = np.append(field.values.values, "")[field.values.codes] if field.kind == "category" else field.values
    return [None if missing else cell for cell, missing in zip(values, field.missing, strict=True)]
