"""A fold's rows, and what each distinct prefix of a pipeline's transformers makes of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array

from foldwise.annotations import MatrixLike
from foldwise.estimators.grid.candidates import GridCandidate, PipelineStep, addressed_to, is_skipped
from foldwise.sklearn_private import _check_method_params, _safe_indexing


class RoutedData(NamedTuple):
    X: MatrixLike
    y: MatrixLike
    options: dict[str, object]  # for `fit` or for the scorer, such as sample weights

    def take(self, rows: np.ndarray, by_column: bool = False) -> "RoutedData":
        X = _take(self.X.T, rows, axis=1).T if by_column else _take(self.X, rows)
        options = self.options and _check_method_params(self.X, self.options, rows)
        return RoutedData(X, None if self.y is None else _take(self.y, rows), options)

    def fresh(self) -> "RoutedData":
        """A copy for foreign code, which may write to what it is given."""
        return RoutedData(_fresh(self.X), _fresh(self.y), {name: _fresh(value) for name, value in self.options.items()})


def _take(values: MatrixLike, rows: np.ndarray, axis: int = 0) -> MatrixLike:
    if type(values) is np.ndarray and rows.dtype.kind in "iu":
        return values.take(rows, axis)
    return _safe_indexing(values, rows, axis=axis)


def _fresh(values: MatrixLike) -> MatrixLike:
    if isinstance(values, np.ndarray):
        return values.copy(order="K")
    return values.copy() if hasattr(values, "shape") and hasattr(values, "copy") else values


def as_numbers(table: MatrixLike) -> MatrixLike:
    """A frame or series of plain numbers as an array, which spares checking it for every prediction."""
    if not hasattr(table, "to_numpy") or not (hasattr(table, "dtype") or hasattr(table, "dtypes")):
        return table
    for dtype in table.dtypes if hasattr(table, "columns") else [table.dtype]:
        if not (dtype.kind in "biuf" if isinstance(dtype, np.dtype) else getattr(dtype, "is_numeric", bool)()):
            return table
    return check_array(table, ensure_all_finite=False, ensure_2d=False)


@dataclass(frozen=True)
class TransformedFold:
    """One fold after some transformers, and the candidates that begin with those."""

    fold: int
    candidates: list[GridCandidate]
    training: RoutedData
    scored: list[RoutedData]  # the held-out rows, then perhaps the training rows
    fitted: tuple[tuple[str, BaseEstimator], ...] = ()
    fit_seconds: float = 0.0  # each candidate's share
    score_seconds: float = 0.0


def grouped(candidates: Iterable[GridCandidate], key: Callable[[GridCandidate], Hashable]) -> list[list[GridCandidate]]:
    groups: dict[Hashable, list[GridCandidate]] = {}
    for candidate in candidates:
        groups.setdefault(key(candidate), []).append(candidate)
    return list(groups.values())


@contextmanager
def deferring_errors(error_score: float | str) -> Iterator[None]:
    """An error leaves the block's candidates with no result, and so to be tried alone."""
    try:
        yield
    except Exception as error:
        if error_score == "raise" or isinstance(error, CancelledError):
            raise


def _after(stage: TransformedFold, step: PipelineStep, transforms_scored: bool) -> TransformedFold:
    if is_skipped(step.template):
        return replace(stage, fitted=(*stage.fitted, step[:2]))
    began, transformer, (X, y, options) = perf_counter(), clone(step.template), stage.training.fresh()
    options = addressed_to(step.name, options)
    if hasattr(transformer, "fit_transform"):
        X = transformer.fit_transform(X, y, **options)
    else:
        X = transformer.fit(X, y, **options).transform(X)
    fitted, scored = perf_counter(), stage.scored
    if transforms_scored:
        # The training rows are transformed again, as a cross-fitted encoder gives other values than it was fitted on.
        scored = [rows._replace(X=transformer.transform(_fresh(rows.X))) for rows in scored]
    return replace(
        stage,
        training=stage.training._replace(X=X),
        scored=scored,
        fitted=(*stage.fitted, (step.name, transformer)),
        fit_seconds=stage.fit_seconds + (fitted - began) / len(stage.candidates),
        score_seconds=stage.score_seconds + (perf_counter() - fitted) / len(stage.candidates),
    )


def transformed(stage: TransformedFold, transforms_scored: bool, error_score: float | str) -> Iterator[TransformedFold]:
    """The stage after each distinct chain of transformers, less those that fail."""
    depth = len(stage.fitted)
    if depth == len(stage.candidates[0].transformers):
        yield stage
        return
    for candidates in grouped(stage.candidates, lambda candidate: candidate.transformers[depth].key):
        later = None
        with deferring_errors(error_score):
            later = _after(replace(stage, candidates=candidates), candidates[0].transformers[depth], transforms_scored)
        if later:
            yield from transformed(later, transforms_scored, error_score)
