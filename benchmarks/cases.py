"""The tables that are raced on: generated ones, and real ones from a folder."""

import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, root_mean_squared_error

# A text column with more values than this becomes a number (its rank), since scikit-learn takes no more levels.
MAX_LEVELS = 255


@dataclass(frozen=True)
class Case:
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    classes: int  # 0 for regression
    categorical: list[int]

    @property
    def shape(self) -> str:
        return f"{len(self.X):,} x {self.X.shape[1]}"

    def loss(self, predicted: np.ndarray) -> float:
        if not self.classes:
            return root_mean_squared_error(self.y_test, predicted)
        return log_loss(self.y_test, np.asarray(predicted, float), labels=range(self.classes))

    def batch(self, rows: int) -> np.ndarray:
        """Test rows, repeated or cut to this many."""
        return self.X_test[np.arange(rows) % len(self.X_test)]


def generate(
    rows: int, columns: int, classes: int = 2, *, categorical: int = 0, missing: float = 0, skewed: bool = False
) -> Case:
    """A sparse random network of the columns, one product and noise."""
    random = np.random.default_rng([rows, columns, classes])
    count = rows + 50_000
    X = random.standard_normal((count, columns), np.float32)
    codes = {column: random.zipf(1.3, count) % (4, 12, 50, 200)[column % 4] for column in range(categorical)}
    for column, code in codes.items():
        X[:, column] = random.standard_normal(MAX_LEVELS)[code]
    weights = (random.normal(size=(columns, 16)) * (random.random((columns, 16)) < 4 / columns)).astype(np.float32)
    signal = np.tanh(X @ weights) @ random.normal(size=(16, max(classes, 1))) / 2
    signal[:, 0] += X[:, 0] * X[:, 1]
    y = (
        (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
        if classes
        else signal[:, 0] + random.normal(size=count) / 2
    )
    if skewed:
        X, y = np.exp(2 * X), y if classes else y + np.exp(1.5 * X[:, 2])
    for column, code in codes.items():
        X[:, column] = code
    if missing:
        X[random.random(X.shape, np.float32) < missing] = np.nan
    return Case(X[:rows], y[:rows], X[rows:], y[rows:], classes, list(codes))


def read(path: Path, task: str, target: str) -> Case:
    """Text becomes codes and dates numbers; a quarter of the rows, drawn at random, are the test rows."""
    table = pl.read_parquet(path)
    y, table = table[target], table.drop(target)
    text = [name for name, dtype in table.schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum)]
    categorical = [table.columns.index(name) for name in text if table[name].n_unique() <= MAX_LEVELS]
    table = table.with_columns(pl.col(name).cast(pl.String).rank("dense") - 1 for name in text)
    X = table.select(pl.all().to_physical().cast(pl.Float64)).to_numpy(order="c")
    classes = 0 if task == "regression" else y.n_unique()
    values = (y.cast(pl.String).rank("dense").cast(pl.Int64) - 1 if classes else y.cast(pl.Float64)).to_numpy()
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 4])
    return Case(X[train], values[train], X[test], values[test], classes, categorical)


def chosen(generated: dict[str, Callable[[], Case]], options: Namespace) -> Iterator[tuple[str, Callable[[], Case]]]:
    makers = {}
    if options.tables:
        for name, task, target in pl.read_csv(options.tables / "manifest.csv")["name", "task", "target"].iter_rows():
            makers[name] = partial(read, options.tables / f"{name}.parquet", task, target)
    for name, make in (makers | generated).items():
        if re.search(options.only or "", name):
            yield name, make
