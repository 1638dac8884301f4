"""The kinds of target. A task's name is for users and files; code asks a `Target` or an `Objective` what it needs."""

import numpy as np

from foldwise.choices import Task as Task

# What a family or a metric declares that it serves.
BINARY: tuple[Task, ...] = ("binary",)
CLASSIFICATION: tuple[Task, ...] = ("binary", "multiclass")
REGRESSION: tuple[Task, ...] = ("regression",)
ALL_TASKS = CLASSIFICATION + REGRESSION


def task_for(n_classes: int) -> Task:
    """A regression has 0 classes."""
    return "regression" if not n_classes else "binary" if n_classes == 2 else "multiclass"


def has_classes(y: np.ndarray) -> bool:
    """For code that is given `y` alone: class codes are always integers, and a regression's values always floats."""
    return y.dtype.kind == "i"
