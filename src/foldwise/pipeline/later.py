"""Tables that come after the fitted one. The saved schema rules, and what is new to it is counted."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from foldwise.fitted.record import Fitted
from foldwise.pipeline.forked import fork_safe
from foldwise.runtime.threads import thread_count
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset, read_labels
from foldwise.table.inputs import Inputs
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.schema import Column, Field, Schema, inputs_of, read_fields, spelled
from foldwise.table.sources import read_batches
from foldwise.table.spelling import NUMBERS, settle
from foldwise.table.target import Target
from foldwise.table.values import simplified, unreadable

logger = logging.getLogger(__name__)


def answer(
    fitted: Fitted,
    question: Callable[[Fitted, Inputs, int], np.ndarray],
    data: Any,
    threads: int | None,
    reading: ReadOptions,
) -> np.ndarray:
    """`question(fitted, inputs, threads)` for every row of `data`. The question must pickle."""
    return _answer(fitted, question, data, thread_count(threads), Reading.of(reading))


@fork_safe
def _answer(
    fitted: Fitted, question: Callable[[Fitted, Inputs, int], np.ndarray], data: Any, threads: int, reading: Reading
) -> np.ndarray:
    return np.concatenate([question(fitted, inputs, threads) for _, inputs in batches(fitted, data, reading)])


def batches(fitted: Fitted, data: Any, reading: Reading, carried: Sequence[str] = ()) -> Iterator[tuple[Table, Inputs]]:
    """Each batch of `data`, as it was read and as the model takes it."""
    columns: Sequence[Column] = ()
    novelties = Novelties(fitted)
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
    table: Table, labels: Any, schema: Schema, target: Target, weight_column: str | None
) -> tuple[Dataset, list[Field]]:
    """The rows to score, weighted if the table has the weight column, and the fields of all its rows."""
    cells = table.column_or_values(target.name if labels is None else labels, "target")
    fields = read_fields(table, spelled(table, schema.columns))
    marks = {field.column.spelling for field in fields if field.kind == "number"} - {None}
    spelling = None
    if target.classes.dtype.kind != "U":
        (spelling,) = settle(NUMBERS, [cells], [marks.pop() if len(marks) == 1 else None])
    weights = table.column(weight_column) if weight_column and weight_column in table.columns else None
    found = read_labels(target, cells, weights, spelling)
    return Dataset(inputs_of(fields, table.height).take(found.rows), found.truth, found.weight, found.rows), fields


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


class Novelties:
    """Cells of a sort that no training row had."""

    def __init__(self, fitted: Fitted) -> None:
        categories = [column.name for column in fitted.schema.columns if column.kind == "category"]
        self._levels = dict(zip(categories, fitted.blend.encoders[0].levels, strict=True))
        self._rows = 0
        self._new: Counter[str] = Counter()
        self._missing: Counter[str] = Counter()
        self._examples: dict[str, Any] = {}

    def count(self, table: Table, fields: Sequence[Field]) -> None:
        self._rows += table.height
        for field in fields:
            name, new, blank = field.name, np.arange(0), np.count_nonzero(field.missing)
            if field.kind == "category":
                new = np.flatnonzero(self._levels[name].slots(field.values) == self._levels[name].unseen)
            elif field.kind == "boolean" and blank:
                new = unreadable(simplified(table.column(name)), pl.Series(field.values, nan_to_null=True)).to_numpy()
                blank -= len(new)
            if len(new):
                self._new[name] += len(new)
                self._examples.setdefault(name, table.columns[name][int(new[0])])
            if blank and field.column.complete:
                self._missing[name] += int(blank)

    def warn(self) -> None:
        for name, count in self._new.items():
            message = "Column %r has new categories, such as %.60r, in %d of %d rows. They count as unknown."
            logger.warning(message, name, self._examples[name], count, self._rows)
        for name, count in self._missing.items():
            logger.warning("Column %r is missing in %d of %d rows, but never was in training.", name, count, self._rows)
