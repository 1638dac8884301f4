"""What is predicted: the task, the classes, and labels to and from class codes."""

from collections import Counter
from typing import Self

import numpy as np
import polars as pl

from foldwise.choices import Task as Task
from foldwise.errors import InputError
from foldwise.objectives.tasks import task_for
from foldwise.store.records import record
from foldwise.table.cells import Cells
from foldwise.table.inputs import Coded
from foldwise.table.kinds import EXACT_INTEGERS, has_leading_zeros, is_code, notation_of
from foldwise.table.numbers import SYMBOLS
from foldwise.table.spelling import DATES, NUMBERS, Spelling
from foldwise.table.values import as_levels, simplified, tidied, unreadable

MAX_CLASSES = 1_000
MAX_INFERRED_NUMBER_CLASSES = 10
_POSITIVE_WORDS = ("true", "1", "yes", "y")
_LISTED_CLASSES = 8


@record("target")
class Target:
    """The target column. A class's code is its position in `classes`."""

    name: str
    task: Task
    classes: np.ndarray  # sorted, in the labels' own type; empty for regression
    positive: int | None = None  # the code of the positive class of a binary task

    def __post_init__(self) -> None:
        fits_task = self.task == task_for(self.n_classes) and self.n_classes != 1
        if not fits_task or self.classes.ndim != 1 or self.classes.dtype.kind not in "biufU":
            raise ValueError("the classes do not fit the task")
        if self.positive not in ((0, 1) if self.is_binary else (None,)):
            raise ValueError("the positive class does not fit the task")

    @classmethod
    def unnamed(cls, n_classes: int) -> Self:
        """A target whose classes are their own codes, with 1 as a binary task's positive. A regression has 0."""
        return cls("y", task_for(n_classes), np.arange(n_classes), 1 if n_classes == 2 else None)

    @property
    def n_classes(self) -> int:
        """0 for a regression."""
        return len(self.classes)

    @property
    def is_regression(self) -> bool:
        return not self.n_classes

    @property
    def is_binary(self) -> bool:
        return self.n_classes == 2

    @property
    def is_multiclass(self) -> bool:
        return self.n_classes > 2

    @property
    def n_outputs(self) -> int:
        """Raw scores for each row: one for each class of a multiclass task, and otherwise one."""
        return self.n_classes if self.is_multiclass else 1

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        """Of one row: a probability for each class, or one value."""
        return () if self.is_regression else self.classes.shape

    @property
    def dtype(self) -> type[np.int64 | np.float64]:
        """Of `y`."""
        return np.float64 if self.is_regression else np.int64

    def encode(self, cells: Cells, spelling: Spelling | None = None) -> np.ndarray:
        """Class codes or values as floats, with NaN where a row has no target."""
        if self.is_regression:
            values = NUMBERS.values(cells, spelling).to_numpy()
            if np.isinf(values).any():
                raise InputError(f"{cells.describe(int(np.isinf(values).argmax()))}. Give finite targets.")
            return values
        labels = as_levels(simplified(cells)) if self.classes.dtype.kind == "U" else self._numbered(cells, spelling)
        known = {_key(level): code for code, level in enumerate(tidied(pl.Series(self.classes)))}
        codes = np.array([*(known.get(_key(level), -1) for level in labels.values), np.nan])[labels.codes]
        if (codes < 0).any():
            raise InputError(
                f"{cells.describe(int((codes < 0).argmax()))}, a class that the model was not given. "
                "Correct the label, or fit on rows that have it."
            )
        return codes

    def _numbered(self, cells: Cells, spelling: Spelling | None) -> Coded:
        """Levels in the classes' own type. Long whole numbers go as text, because a float cannot hold them."""
        numbers = NUMBERS.values(cells, spelling)
        if self.classes.dtype.kind in "iu" and np.abs(self.classes).max() >= EXACT_INTEGERS:
            return as_levels(simplified(cells).set(numbers.is_null(), None))
        if self.classes.dtype.kind == "b" and numbers.drop_nulls().is_in([0.0, 1.0]).all():
            return as_levels(numbers.cast(pl.Boolean))
        return as_levels(numbers.cast(pl.Float32) if self.classes.dtype == np.float32 else numbers)


def spells_numbers(cells: Cells, task: str | None) -> bool:
    """Whether the target is read as numbers. Once the user has said that there are classes, any labels will do."""
    column = simplified(cells)
    if column.dtype.is_temporal() and task in (None, "regression"):
        raise InputError(f"The target {cells.name!r} holds dates. Predict a number, such as days after another date.")
    if column.dtype != pl.String or task == "regression":
        return not column.dtype.is_temporal()
    if task is not None:
        notation = NUMBERS if unreadable(column, NUMBERS.legible(column)).is_empty() else None
    elif (notation := notation_of(cells, cure="or set the task to binary or multiclass")) is DATES:
        raise InputError(f"The target {cells.name!r} holds dates. Predict a number, or set the task to multiclass.")
    return notation is NUMBERS and not has_leading_zeros(column)


def infer_target(cells: Cells, numbers: pl.Series | None, task: str | None, positive: object) -> Target:
    """Type the target from its cells, and their values if `spells_numbers`."""
    if numbers is not None and (task == "regression" or (task is None and _is_quantity(numbers.drop_nulls()))):
        target = Target(cells.name, "regression", np.empty(0))
        _require_variety(cells.name, numbers.drop_nulls().unique())
    else:
        classes, counts = _count_classes(cells.name, _labels(cells, numbers))
        inferred = task_for(len(classes))
        if task not in (None, inferred):
            raise InputError(f"The target {cells.name!r} has {len(classes)} classes. Set the task to {inferred}.")
        code = _positive_code(classes, counts, positive) if len(classes) == 2 else None
        target = Target(cells.name, inferred, classes, code)
    if positive is not None and not target.is_binary:
        raise InputError(f"Only a binary task has a positive class, and this one is {target.task}. Leave it out.")
    return target


def _is_quantity(numbers: pl.Series) -> bool:
    distinct = numbers.unique()
    return len(distinct) > MAX_INFERRED_NUMBER_CLASSES or (len(distinct) > 2 and (distinct % 1 != 0).any())


def _labels(cells: Cells, numbers: pl.Series | None) -> pl.Series:
    """The labels in their own type, or in the one that a file's text stands for."""
    column = simplified(cells)
    if cells.table.typed or numbers is None:
        return column
    levels = tidied(column.filter(numbers.is_not_null()).unique())
    if levels.is_in(["true", "false"]).all():
        return numbers.cast(pl.Boolean)
    if levels.str.contains(f"{SYMBOLS}|:").any():
        return column
    if is_code(column, numbers):
        return tidied(column).cast(pl.Int128, strict=False)
    return numbers.cast(pl.Int64) if ((numbers % 1 == 0) & (numbers.abs() < EXACT_INTEGERS)).all() else numbers


def _count_classes(name: str, labels: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes and their sizes. Of several spellings of one class, the commonest stands for it."""
    found = labels.drop_nulls().alias("label").value_counts().sort(["count", "label"], descending=[True, False])
    sizes: Counter[str] = Counter()
    spellings: dict[str, str | float] = {}
    for level, (label, count) in zip(tidied(found["label"]), found.head(10 * MAX_CLASSES).iter_rows(), strict=False):
        if level is not None:
            sizes[_key(level)] += count
            spellings.setdefault(_key(level), label.strip() if isinstance(label, str) else label)
    _require_variety(name, pl.Series(list(spellings.values())))
    rows, count = labels.count(), len(sizes) if found.height <= 10 * MAX_CLASSES else found.height
    if count > MAX_CLASSES or count > max(rows / 2, MAX_INFERRED_NUMBER_CLASSES):
        raise InputError(
            f"The target {name!r} has {count} classes in {rows} rows; the limit is {MAX_CLASSES}, with two rows a "
            "class on average. Merge rare classes, or choose another target."
        )
    keys = sorted(spellings, key=spellings.__getitem__)
    classes, dtype = [spellings[key] for key in keys], labels.dtype
    if dtype == pl.Int128:
        dtype = pl.Int64() if int(classes[-1]) < 2**63 else pl.UInt64()
    if dtype.is_numeric() or dtype == pl.Boolean:
        series = pl.Series(classes, dtype=dtype, strict=False)
        if not series.has_nulls():
            return (series.cast(pl.Float64) if dtype.is_decimal() else series).to_numpy(), np.array(
                [*map(sizes.get, keys)]
            )
    return np.array(pl.Series(classes, dtype=labels.dtype).cast(pl.String).to_list()), np.array([*map(sizes.get, keys)])


def _key(level: str) -> str:
    """What labels are matched on."""
    return level.lower() if level.lower() in ("yes", "no") else level


def _require_variety(name: str, distinct: pl.Series) -> None:
    if len(distinct) < 2:
        holds = f"only one value, {distinct[0]!r}" if len(distinct) else "no values"
        raise InputError(f"The target {name!r} has {holds}. Give rows with at least two classes or values.")


def _positive_code(classes: np.ndarray, counts: np.ndarray, given: object) -> int:
    if given is not None:
        return class_code(given, classes, "positive class")
    affirmative = tidied(pl.Series(classes)).str.to_lowercase().is_in(_POSITIVE_WORDS).arg_true()
    return affirmative[0] if len(affirmative) else int(counts[1] <= counts[0])


def class_code(label: object, classes: np.ndarray, role: str = "class") -> int:
    """Of a label that an option names: itself, or any text that a cell could spell it with, as in a flag or JSON."""
    known = classes.tolist()
    if np.asarray(label).ndim == 0:
        if label in known:
            return known.index(label)
        wanted = _key(tidied(pl.Series([str(label)]))[0] or "")
        for levels in (pl.Series(classes), *([pl.Series(classes * 1)] if classes.dtype == bool else [])):
            if wanted in (keys := [*map(_key, tidied(levels))]):
                return keys.index(wanted)
    shown = [f"{one!r:.60}" for one in known[:_LISTED_CLASSES]] + ["…"] * (len(known) > _LISTED_CLASSES)
    choices = " or ".join(shown) if len(known) == 2 else f"from {', '.join(shown)}"
    raise InputError(f"There is no {role} {label!r:.60}. Choose {choices}.")
