"""The values that options may take. They stand apart from their users so that `foldwise --help` imports no NumPy."""

from typing import Literal

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["number", "boolean", "category", "date", "text", "identifier"]  # of a column
SplitKind = Literal["random", "group", "time"]
Effort = Literal["quick", "standard", "thorough"]
Preference = Literal["accuracy", "simple", "fast"]  # among tied models
Device = Literal["cpu", "cuda"]

MIN_COUNT = 5  # unless `store_rows`, the fewest training rows that anything in a model file may describe
