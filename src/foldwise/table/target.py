"""What is predicted: the task, the classes, and labels to and from class codes."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.table.schema import Kind, infer_kind, read_as
from foldwise.table.values import as_levels, as_numbers, describe_cell, simplified, unreadable

Task = Literal["binary", "multiclass", "regression"]

MAX_CLASSES = 1_000
MAX_INFERRED_NUMBER_CLASSES = 10
_POSITIVE_WORDS = ("true", "1", "yes")


@dataclass(frozen=True)
class Target:
    """The target column. A class's code is its position in `classes`."""

    name: str
    task: Task
    classes: np.ndarray  # sorted, in the labels' own type; empty for regression
    positive: int | None = None  # the code of the positive class of a binary task

    def __post_init__(self) -> None:
        count = len(self.classes)
        fits_task = {"binary": count == 2, "multiclass": count > 2, "regression": count == 0}[self.task]
        if not fits_task or self.classes.ndim != 1 or self.classes.dtype.kind not in "biufU":
            raise ValueError("the classes do not fit the task")
        if self.positive not in ((0, 1) if self.task == "binary" else (None,)):
            raise ValueError("the positive class does not fit the task")

    def encode(self, column: pl.Series) -> np.ndarray:
        """Class codes or values as floats, with NaN where a row has no target."""
        column = simplified(column)
        if self.task == "regression":
            values = read_as(column, "number").to_numpy()
            if np.isinf(values).any():
                raise InputError(f"{describe_cell(column, int(np.isinf(values).argmax()))}. Give finite targets.")
            return values
        keys = _keys(column, self.classes)
        known = _keys(pl.Series(self.classes), self.classes)
        codes = keys.replace_strict(known, range(len(known)), default=None, return_dtype=pl.Float64)
        if not (unknown := (codes.is_null() & keys.is_not_null()).arg_true()).is_empty():
            raise InputError(
                f"{describe_cell(column, unknown[0])}, a class that the model was not given. "
                "Correct the label, or fit on rows that have it."
            )
        return codes.to_numpy()

    def decide(self, response: np.ndarray) -> np.ndarray:
        """The most probable label for each row of probabilities; a regression's values as they are."""
        return response if self.task == "regression" else self.classes[response.argmax(axis=1)]


def infer_target(column: pl.Series, typed: bool, task: str | None, positive: Any) -> Target:
    """Type the target from its values. `typed` is false if the source spells every cell as text."""
    column = simplified(column)
    kind = _kind_of_target(column, typed, task)
    if kind == "date":
        raise InputError(f"The target {column.name!r} holds dates. Predict a number, such as days after another date.")
    numbers = read_as(column, "number").drop_nulls() if kind != "category" else None
    labels = column if typed else _parsed_labels(column, is_number=numbers is not None)
    if task == "regression" or (task is None and numbers is not None and _is_quantity(numbers)):
        target = Target(column.name, "regression", np.empty(0))
        _require_variety(column.name, read_as(column, "number").drop_nulls().unique())
    else:
        classes, counts = _count_classes(labels)
        inferred: Task = "binary" if len(classes) == 2 else "multiclass"
        if task not in (None, inferred):
            raise InputError(f"The target {column.name!r} has {len(classes)} classes. Set the task to {inferred}.")
        code = _positive_code(classes, counts, positive) if inferred == "binary" else None
        target = Target(column.name, inferred, classes, code)
    if positive is not None and target.task != "binary":
        raise InputError(f"Only a binary task has a positive class, and this one is {target.task}. Leave it out.")
    return target


def _kind_of_target(column: pl.Series, typed: bool, task: str | None) -> Kind | None:
    """Once the user has said that there are classes, labels need not be readable as anything else."""
    if task not in ("binary", "multiclass"):
        return infer_kind(column, cure="or set the task to binary or multiclass")
    readable = not typed and unreadable(column, as_numbers(column)).is_empty()
    return infer_kind(column) if readable else "category"


def _is_quantity(numbers: pl.Series) -> bool:
    distinct = numbers.unique()
    return len(distinct) > MAX_INFERRED_NUMBER_CLASSES or (len(distinct) > 2 and (distinct % 1 != 0).any())


def _parsed_labels(text: pl.Series, is_number: bool) -> pl.Series:
    """The type that a CSV file's labels stand for."""
    if not is_number:
        return text.str.strip_chars()
    numbers = read_as(text, "number")
    levels = as_levels(text.filter(numbers.is_not_null()))
    if levels.is_in(["true", "false"]).all():
        return numbers.cast(pl.Boolean)
    integers = levels.cast(pl.Int64, strict=False)
    return numbers if integers.has_nulls() else integers


def _count_classes(labels: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    keyed = pl.DataFrame({"key": as_levels(labels), "label": labels}).drop_nulls()
    classes, counts = keyed.group_by("key").agg(pl.col("label").first(), pl.len()).sort("label").drop("key")
    _require_variety(labels.name, classes)
    if len(classes) > MAX_CLASSES or len(classes) > max(keyed.height / 2, MAX_INFERRED_NUMBER_CLASSES):
        raise InputError(
            f"The target {labels.name!r} has {len(classes)} classes in {keyed.height} rows; the limit is "
            f"{MAX_CLASSES}, with two rows a class on average. Merge rare classes, or choose another target."
        )
    if classes.dtype.is_numeric() or classes.dtype == pl.Boolean:
        array = classes.to_numpy()
        return (array.astype(float) if array.dtype == object else array), counts.to_numpy()
    return np.array(classes.cast(pl.String).to_list()), counts.to_numpy()


def _require_variety(name: str, distinct: pl.Series) -> None:
    if len(distinct) < 2:
        holds = f"only one value, {distinct[0]!r}" if len(distinct) else "no values"
        raise InputError(f"The target {name!r} has {holds}. Give rows with at least two classes or values.")


def _positive_code(classes: np.ndarray, counts: np.ndarray, given: Any) -> int:
    levels = as_levels(pl.Series(classes))
    if given is None:
        affirmative = levels.str.to_lowercase().is_in(_POSITIVE_WORDS).arg_true()
        return affirmative[0] if len(affirmative) else int(counts[1] <= counts[0])
    for code, label in enumerate(classes.tolist()):
        if label == given or levels[code] == as_levels(pl.Series([str(given)]))[0]:
            return code
    first, second = classes.tolist()
    raise InputError(f"The positive class {given!r} is not a label. Choose {first!r} or {second!r}.")


def _keys(labels: pl.Series, classes: np.ndarray) -> pl.Series:
    """What labels are matched on. Whole numbers go as text, because a float cannot hold every 64-bit key."""
    if classes.dtype.kind == "U":
        return as_levels(labels)
    numbers = read_as(labels, "number")
    if classes.dtype.kind in "iu" and np.abs(classes).max() >= 2**53:
        return as_levels(labels).set(numbers.is_null(), None)
    return numbers.cast(pl.Float32) if classes.dtype == np.float32 else numbers
