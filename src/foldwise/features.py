"""Encoders: fitted on the training rows of one fold, they turn conformed features into a matrix."""

from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
import polars as pl

MAX_LEVELS = 255  # what one byte of a binned table can tell apart, besides missing
MIN_ROWS_OF_CROWDED_LEVEL = 5


@runtime_checkable
class Encoder(Protocol):
    """A frozen dataclass that a family names as its encoding."""

    @classmethod
    def fit(cls, features: pl.DataFrame) -> Self:
        """Learn the encoding from training rows."""

    @property
    def categorical(self) -> np.ndarray:
        """Which columns of the matrix hold category codes."""

    def encode(self, features: pl.DataFrame) -> np.ndarray:
        """The matrix, with NaN for missing values."""

    def unseen(self, features: pl.DataFrame) -> dict[str, pl.Series]:
        """By column, the cells that hold a category which no training row had."""


@dataclass(frozen=True)
class Levels:
    """The levels of one category, most frequent first."""

    values: tuple[str, ...]
    complete: bool  # false if rare levels were left out

    def __post_init__(self) -> None:
        if len(set(self.values)) != len(self.values):
            raise ValueError("levels must be distinct")

    @classmethod
    def fit(cls, column: pl.Series) -> Self:
        """Keep every level if there is room, and otherwise the most frequent."""
        counts = column.alias("level").drop_nulls().value_counts().sort(["count", "level"], descending=[True, False])
        complete = counts.height <= MAX_LEVELS
        if not complete:
            counts = counts.filter(pl.col("count") >= MIN_ROWS_OF_CROWDED_LEVEL).head(MAX_LEVELS)
        return cls(tuple(counts["level"]), complete)

    def codes(self, column: pl.Series) -> pl.Series:
        """Each cell's position among the levels, or null."""
        return column.cast(pl.Enum(self.values), strict=False).to_physical()


@dataclass(frozen=True)
class CodeEncoder:
    """For trees: numbers as they are, categories as codes, and unknown levels as missing."""

    levels: tuple[Levels | None, ...]  # for each feature; None for a number

    @classmethod
    def fit(cls, features: pl.DataFrame) -> Self:
        return cls(tuple(Levels.fit(column) if column.dtype == pl.String else None for column in features))

    @property
    def categorical(self) -> np.ndarray:
        return np.array([levels is not None for levels in self.levels], dtype=bool)

    def encode(self, features: pl.DataFrame) -> np.ndarray:
        matrix = np.empty(features.shape, order="F")
        for position, (column, levels) in enumerate(zip(features, self.levels, strict=True)):
            if (levels is not None) != (column.dtype == pl.String):
                raise ValueError(f"the encoding of {column.name!r} does not fit its type")
            matrix[:, position] = (column if levels is None else levels.codes(column)).to_numpy()
        return matrix

    def unseen(self, features: pl.DataFrame) -> dict[str, pl.Series]:
        return {
            column.name: column.filter(levels.codes(column).is_null()).drop_nulls()
            for column, levels in zip(features, self.levels, strict=True)
            if levels is not None and levels.complete
        }


ENCODER_TYPES = (CodeEncoder, Levels)
