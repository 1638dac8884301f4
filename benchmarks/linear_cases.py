"""Tables as linear models and Naive Bayes take them: standardised numbers, one-hot categories, sparse words."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from benchmarks.cases import read


class Table(NamedTuple):
    X: Any
    y: np.ndarray
    classes: int  # 0 for regression

    @property
    def shape(self) -> str:
        return f"{self.X.shape[0]:,} x {self.X.shape[1]:,}" + " sparse" * self.is_sparse

    @property
    def is_sparse(self) -> bool:
        return scipy.sparse.issparse(self.X)

    @property
    def is_tall(self) -> bool:
        return not self.is_sparse and len(self.X) >= max(10_000, 20 * self.X.shape[1])


def _labelled(X: Any, classes: int, informative: int) -> Table:
    random = np.random.default_rng(X.shape)
    weights = np.zeros((X.shape[1], max(classes, 1)))
    weights[:informative] = random.normal(size=weights[:informative].shape)
    signal = X @ weights
    signal = 1.5 * (signal - signal.mean(axis=0)) / signal.std(axis=0)
    y = (
        (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
        if classes
        else signal[:, 0] + random.normal(size=len(signal))
    )
    return Table(X, y.astype(X.dtype) if X.dtype == np.float32 and not classes else y, classes)


@cache
def _normal(rows: int, columns: int, correlation: float) -> np.ndarray:
    X = np.random.default_rng([rows, columns]).standard_normal((rows, columns))
    for column in range(1, columns if correlation else 0):
        X[:, column] = correlation * X[:, column - 1] + (1 - correlation**2) ** 0.5 * X[:, column]
    return X


def dense(rows: int, columns: int, classes: int, correlation: float = 0, dtype: Any = float, order: Any = "C") -> Table:
    """Normal columns, each with `correlation` to the one before. Up to 50 of them matter."""
    return _labelled(np.asarray(_normal(rows, columns, correlation), dtype, order), classes, 50)


def word_counts(rows: int, columns: int, classes: int) -> Table:
    """About 80 words a row, with Zipf's frequencies."""
    random = np.random.default_rng([rows, columns])
    words = (np.exp(random.random(80 * rows) * np.log(columns / 10 + 1)) * 10 - 10).astype(np.int32)
    X = scipy.sparse.csr_matrix((np.ones(len(words), int), (np.arange(len(words)) // 80, words)), (rows, columns))
    return _labelled(X, classes, 1000)


def tf_idf(table: Table) -> Table:
    return table._replace(X=TfidfTransformer().fit_transform(table.X))


def _entry(folder: Path, name: str) -> tuple[Path, str, str]:
    task, target = pl.read_csv(folder / "manifest.csv").filter(name=name)["task", "target"].row(0)
    return folder / f"{name}.parquet", task, target


def coded(folder: Path, name: str) -> Table:
    """A real table with its categories as numbers, and 0 for what is missing."""
    case = read(*_entry(folder, name))
    return Table(np.nan_to_num(case.X), case.y, case.classes)


def encoded(folder: Path, name: str) -> Table:
    """A real table with its numbers standardised and its categories one-hot."""
    case = read(*_entry(folder, name))
    numbers = np.delete(case.X, case.categorical, axis=1)
    spreads = np.nanstd(numbers, axis=0)
    numbers = np.nan_to_num((numbers - np.nanmean(numbers, axis=0)) / np.where(spreads > 0, spreads, 1))
    flags = [codes[:, None] == np.unique(codes) for codes in np.nan_to_num(case.X[:, case.categorical], nan=-1).T]
    y = case.y if case.classes else (case.y - case.y.mean()) / case.y.std()
    return Table(np.ascontiguousarray(np.hstack([numbers, *flags])), y, case.classes)


def review_words(folder: Path) -> Table:
    path, _, target = _entry(folder, "food_reviews")
    table = pl.read_parquet(path)
    classes, y = np.unique(table[target].to_numpy(), return_inverse=True)
    return Table(CountVectorizer().fit_transform(table["review"]), y, len(classes))
