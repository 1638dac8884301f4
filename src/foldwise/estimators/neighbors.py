"""Nearest neighbours, under scikit-learn's names."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_consistent_length, column_or_1d

from foldwise.engines.neighbors import clustering
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Run
from foldwise.estimators.neighbor_search import COUNT, SEARCH_CONSTRAINTS, Neighbors
from foldwise.models.neighbors.voting import Ballot, poll, without_self
from foldwise.sklearn_private import Interval, StrOptions, _check_y, _fit_context

_FIRST_TRY_IN_RADIUS = 16


class NearestNeighbors(Neighbors):
    """Neighbour search. The parameters up to `n_jobs` are scikit-learn's. The others:

    - `recall`: search approximately, finding about this share of the `n_neighbors` nearest. `recall_` is as measured.
    - `random_state` seeds the clusters of an approximate index.
    - `device`: "cuda" searches on a GPU, with the same answers. It may be changed after fitting.
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, "radius": [Interval(Real, 0, None, closed="both"), None]}

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        self._keep_index(self._read_index(self._read_rows(X, reset=True)))
        return self

    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """An array for each query, of the rows no further than `radius` (one, or one each). They are always sorted."""
        queries, given = self._queries(X), np.asarray(self.radius if radius is None else radius)
        asked = self._index.rows if queries is None else queries
        size = asked.shape[0]
        if given.dtype.kind not in "iuf" or given.shape not in ((), (size,)) or not (given >= 0).all():
            raise InputError(f"radius must be a number that is not negative, or one for each of {size} queries.")
        reach, furthest = np.broadcast_to(given, size).tolist(), given.max()
        distances, rows = np.empty(size, object), np.empty(size, object)
        batches = self._searcher().search_until(
            asked, _FIRST_TRY_IN_RADIUS, lambda far: far[:, -1] > furthest, self._threads
        )
        for batch in batches:
            for query, far, near in zip(*(without_self(batch) if queries is None else batch), strict=True):
                is_within = far <= reach[query]
                distances[query], rows[query] = far[is_within], near[is_within]
        return (distances, rows) if return_distance else rows

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        distances, rows = self.radius_neighbors(X, radius)
        return self._graph(np.concatenate(distances), np.concatenate(rows), np.array([len(one) for one in rows]), mode)


def _are_equal(first: Any, second: Any) -> bool:
    if first.shape != second.shape:
        return False
    return not (first != second).nnz if sparse.issparse(first) else np.array_equal(first, second)


class _Polls:
    """The ballots of a grid's candidates, all answered from one search for each table of queries."""

    def __init__(self, ballots: list[Ballot]) -> None:
        self.ballots = ballots
        self._queries, self._answers = np.empty(0), [np.empty(0)]

    def answer(self, voters: "_Voters", queries: np.ndarray, ballot: Ballot) -> np.ndarray:
        # Compared by value, since a scorer may change its X in place between two predictions.
        if not _are_equal(queries, self._queries):
            self._answers, self._queries = voters._ask(queries, self.ballots), queries.copy()
        return self._answers[self.ballots.index(ballot)].copy()


class _Voters(Neighbors):
    _polls: _Polls | None = None
    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "ties": [StrOptions({"first", "all"})],
        "prototypes": [COUNT, None],
    }

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "first",
        prototypes: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _read(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        features = self._read_rows(X, reset=True)
        if type(y) is np.ndarray and y.dtype.kind in "biuU" and y.shape == features.shape[:1]:
            return features, y
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = _check_y(y, multi_output=True, estimator=self)
        check_consistent_length(features, y)
        return features, y.toarray() if sparse.issparse(y) else y

    def _learn(self, features: np.ndarray, values: np.ndarray, classes: int) -> None:
        index = self._read_index(features, has_prototypes=self.prototypes is not None)
        if self.prototypes is not None:
            if classes and values.ndim > 1:
                raise InputError("prototypes needs one column of labels. Fit a classifier for each.")
            seed, at_least = targets.draw_seed(self.random_state), self.n_neighbors or 1
            index, values = clustering.prototypes(
                index, values, classes, self.prototypes, at_least, seed, self._threads
            )
            self.prototypes_ = index.rows
        self._keep_index(index)
        self._targets, self._class_count = values, classes
        self.__dict__.pop("_polls", None)

    def _ballot(self, is_self: bool = False) -> Ballot:
        return Ballot(self._count(None, is_self), self.weights or "uniform", self.ties == "all")

    def _ask(self, queries: np.ndarray | None, ballots: list[Ballot]) -> list[np.ndarray]:
        return poll(self._searcher(), self._targets, self._class_count, queries, ballots, self._threads)

    def _poll(self, X: Any) -> np.ndarray:
        queries = self._queries(X)
        ballot = self._ballot(queries is None)
        if self._polls and queries is not None and ballot in self._polls.ballots:
            return self._polls.answer(self, queries, ballot)
        return self._ask(queries, [ballot])[0]

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        if self.metric == "precomputed" or callable(self.metric):
            return None
        # An approximate index is built for one k, and a vote of all ties is rounded by the size of the search.
        is_plain = self.prototypes is None and self.recall is None and self.ties == "first"
        return ("n_neighbors", "weights") if is_plain and not callable(self.weights) else ()

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        self.fit(X, y)

        def fit(threads: int) -> list[Self]:
            models = [self._like(candidate, threads) for candidate in candidates]
            polls = _Polls(
                [model._ballot() for model in models if (model.n_neighbors or np.inf) <= self.n_samples_fit_]
            )
            return [model._with(_polls=polls) for model in models]

        return [Run(range(len(candidates)), fit)]


class KNeighborsClassifier(ClassifierMixin, _Voters):
    """A vote of the nearest rows. A level vote goes to the class that comes first in `classes_`.

    The parameters up to `n_jobs` are scikit-learn's; `NearestNeighbors` describes `recall`, `random_state`
    and `device`.

    - `ties`: of rows tied at the k-th distance, "first" takes the earliest until there are k, and "all" lets all vote.
    - `prototypes`: keep about this many cluster means in place of the rows. Rare classes are kept whole.
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        features, labels = self._read(X, y)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        if self.outputs_2d_:
            classes, codes = zip(*map(targets.encode_labels, labels.T), strict=True)
            self.classes_: Any = list(classes)
            self._learn(features, np.column_stack(codes), max(map(len, classes)))
        else:
            self.classes_, code = targets.encode_labels(labels if labels.ndim == 1 else column_or_1d(labels, warn=True))
            self._learn(features, code, len(self.classes_))
        return self

    def predict_proba(self, X: Any) -> Any:
        shares = self._poll(X)
        return [shares[:, at, : len(one)] for at, one in enumerate(self.classes_)] if self.outputs_2d_ else shares

    def predict(self, X: Any) -> np.ndarray:
        winners = self._poll(X).argmax(axis=-1)
        if self.outputs_2d_:
            return np.column_stack([one[codes] for one, codes in zip(self.classes_, winners.T, strict=True)])
        return self.classes_[winners]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _Voters):
    """The mean target of the nearest rows. See `KNeighborsClassifier` for the parameters."""

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        features, values = self._read(X, y)
        values = np.array(values, np.float64)
        if not np.isfinite(values).all():
            raise InputError("y has a missing or infinite value. Leave those rows out.")
        self._learn(features, values, 0)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._poll(X)
