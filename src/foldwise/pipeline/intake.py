"""The steps before any learning: read, type the columns, hold out the test rows, deal the folds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.folds import Split
from foldwise.table.dataset import Dataset, labelled_rows
from foldwise.table.schema import Schema, infer_schema
from foldwise.table.sources import read_table
from foldwise.table.target import Target, infer_target


@dataclass(frozen=True)
class Intake:
    """A typed table, and what was left out of it."""

    schema: Schema
    target: Target
    weight_column: str | None
    rows: Dataset
    rows_left_out: int
    columns_left_out: tuple[str, ...]  # apart from those that the user excluded
    task_was_inferred: bool


def prepare(
    data: Any,
    target: Any,
    task: str | None,
    positive: Any,
    types: Mapping[str, str] | None,
    weight: Any,
    drop: str | Iterable[str],
) -> Intake:
    """Read `data`, and type its target and features."""
    table = read_table(data)
    target_column = target if isinstance(target, str) else None
    weight_column = weight if isinstance(weight, str) else None
    excluded = [drop] if isinstance(drop, str) else [str(name) for name in drop]
    if weight_column is not None:
        excluded.append(weight_column)
    if target_column in (types or {}):
        raise InputError(f"{target_column!r} is the target, so it has no column type. Set the task instead.")
    typed = table.typed or target_column is None
    goal = infer_target(table.column_or_values(target, "target"), typed, task, positive)
    schema = infer_schema(table, target_column, excluded, types or {})
    rows = labelled_rows(table, schema, goal, target, weight)
    accounted_for = {*excluded, *(column.name for column in schema.columns)}
    unused = tuple(name for name in schema.array_columns if name not in accounted_for)
    return Intake(schema, goal, weight_column, rows, table.frame.height - len(rows), unused, task is None)


def split_rows(
    intake: Intake, test: Any, test_size: float, folds: int, seed: int
) -> tuple[Dataset, Dataset | None, list[Split]]:
    """The training rows, the test rows if there are any, and the folds of the training rows."""
    training, test_rows = intake.rows, None
    if test is not None:
        data, labels = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
        test_rows = rows_to_score(data, labels, intake.schema, intake.target, intake.weight_column)
    elif test_size:
        split = training.layout.hold_out(test_size, seed)
        if not len(split.held_out):
            raise InputError(f"{len(training)} rows are too few to hold out {test_size:.1%}. Add rows, or hold out 0.")
        training, test_rows = training.take(split.training), training.take(split.held_out)
    _require_enough_rows(training, intake.target, folds)
    return training, test_rows, training.layout.folds(folds, seed)


def rows_to_score(data: Any, labels: Any, schema: Schema, target: Target, weight_column: str | None) -> Dataset:
    """Labelled rows from another table, weighted if it has the weight column."""
    table = read_table(data, schema.array_columns)
    weights = weight_column if weight_column in table.frame.columns else None
    return labelled_rows(table, schema, target, target.name if labels is None else labels, weights)


def _require_enough_rows(training: Dataset, target: Target, folds: int) -> None:
    if len(training) < folds:
        raise InputError(f"There are {len(training)} training rows for {folds} folds. Add rows, or use fewer folds.")
    if target.task != "regression" and np.count_nonzero(np.bincount(training.truth) > 1) < 2:
        raise InputError(
            f"Fewer than two classes of {target.name!r} have two training rows, so a fold would train on one class. "
            "Add rows of the rare classes."
        )
