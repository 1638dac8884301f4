"""Nearest neighbours, under scikit-learn's names."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from types import ModuleType
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import pairwise_distances
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.engines.device import require_device
from foldwise.engines.neighbors.fitting import IndexSettings, fit_many
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import COUNT, Estimator, Run
from foldwise.estimators.finite import for_comparing, in_layout, public_csr, read_finite
from foldwise.models.neighbors.index import NeighborBatch, NeighborIndex
from foldwise.models.neighbors.predictor import VoteSettings, vote, without_self
from foldwise.sklearn_private import (
    _VALID_METRICS,
    PAIRWISE_BOOLEAN_FUNCTIONS,
    Interval,
    StrOptions,
    _check_y,
    _fit_context,
)

_POWERS = {
    **dict.fromkeys(("euclidean", "l2", "cosine"), 2.0),
    **dict.fromkeys(("manhattan", "l1", "cityblock"), 1.0),
    **dict.fromkeys(("chebyshev", "infinity"), np.inf),
}
_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_OTHER_METRICS = {*_VALID_METRICS, "precomputed"} - {"nan_euclidean", "wminkowski"}
# SciPy would estimate these from each batch of queries, so a row's neighbours would depend on the rest of its batch.
_NEEDED_PARAMETERS = {"mahalanobis": "VI", "seuclidean": "V"}
_CONSTRAINTS = {
    "n_neighbors": [COUNT, None],
    "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
    "leaf_size": [COUNT],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric": [StrOptions({"minkowski", "p", *_POWERS, *_OTHER_METRICS}), callable],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
    "recall": [Interval(Real, 0, 1, closed="right"), None],
    "random_state": ["random_state"],
    "device": [StrOptions({"cpu", "cuda"})],
}
_FIRST_TRY_IN_RADIUS = 16

type _Found = tuple[np.ndarray, np.ndarray] | np.ndarray  # distances and rows, or rows alone


def _device_search() -> ModuleType:
    require_device()
    from foldwise.engines.device import neighbors

    return neighbors


def _distances(
    metric: str | Callable[..., float], parameters: dict[str, object], queries: MatrixLike, rows: MatrixLike
) -> np.ndarray:
    if metric in PAIRWISE_BOOLEAN_FUNCTIONS:
        queries, rows = queries != 0, rows != 0
    distances = queries if metric == "precomputed" else pairwise_distances(queries, rows, metric, **parameters)
    if not distances.min() >= 0:
        raise InputError(f"metric={metric!r} gave a distance that is negative or NaN. Mend those rows, or change it.")
    return distances


class BaseNeighbors(MultiOutputMixin, Estimator):
    _index: NeighborIndex

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _read_rows(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        rows = read_finite(self, X, reset=reset, keeps_sparse=True)
        if self.metric == "precomputed" and issparse(rows):
            raise InputError("metric='precomputed' takes every distance, not a sparse graph. Pass an array.")
        return rows

    def _resolve_metric(self) -> float | None:
        """Set the effective metric, and give its Minkowski power if it has an index."""
        parameters, metric = dict(self.metric_params or {}), "minkowski" if self.metric == "p" else self.metric
        power = None
        if metric == "minkowski":
            parameters = {"p": self.p, "w": None} | parameters
            if parameters["p"] is None:
                raise InputError("metric='minkowski' needs a power. Set p.")
            power = parameters["p"] if parameters["w"] is None and len(parameters) == 2 else None
            if power in _NAMES:
                metric, parameters = _NAMES[power], {}
        self.effective_metric_, self.effective_metric_params_ = metric, parameters
        return power if parameters else _POWERS.get(metric)

    def _other_metric(self, features: MatrixLike) -> IndexSettings:
        metric, parameters = self.effective_metric_, self.effective_metric_params_
        if (needed := _NEEDED_PARAMETERS.get(metric)) and needed not in parameters:
            raise InputError(f"metric={metric!r} needs {needed!r} in metric_params.")
        if metric == "precomputed" and (features.shape[0] != features.shape[1] or features.min() < 0):
            raise InputError(f"Precomputed distances must be square and not negative. X has shape {features.shape}.")
        if metric == "haversine" and (features.shape[1] != 2 or parameters):
            raise InputError("metric='haversine' takes two columns, latitude and longitude, and no metric_params.")
        return IndexSettings("haversine" if metric == "haversine" else partial(_distances, metric, parameters))

    def _fit_index(self, features: MatrixLike, y: np.ndarray, classes: int = 0, prototypes: int | None = None) -> None:
        power, recall = self._resolve_metric(), self.recall or 1.0
        is_clustered = recall < 1 or prototypes is not None
        is_plain = not is_clustered and self.device == "cpu"
        if power is None:
            if not is_plain:
                raise InputError(
                    "recall, prototypes and device need a Minkowski or cosine metric, with no metric_params."
                )
            settings = self._other_metric(features)
            rows = in_layout(features, issparse(features) and callable(self.metric))
        else:
            if self.device == "cuda":
                _device_search().check_searchable(power, self.recall)
            seed = targets.draw_seed(self.random_state) if is_clustered else 0
            metric: Literal["cosine", "minkowski"] = "cosine" if self.metric == "cosine" else "minkowski"
            settings = IndexSettings(metric, float(power), recall, prototypes, self.n_neighbors or 1, seed)
            rows = for_comparing(features) if is_plain and power in (1, 2) else in_layout(features, False)
        rows = rows.copy() if rows is features else rows
        [(index, self._targets)] = fit_many(rows, y, classes, [settings], self._threads)
        self._index, self._class_count, self.n_samples_fit_ = index, classes, index.rows.shape[0]
        self.recall_ = 1.0 if index.clusters is None else index.clusters.recall

    def _searcher(self) -> NeighborIndex:
        """The index on the chosen device. A copy on a GPU is kept with what the index has built, and never pickled."""
        if self.device != "cuda":
            return self._index
        if type(self._index) is not NeighborIndex:
            raise InputError("device='cuda' cannot search sparse rows, or by this metric. Fit again, or use 'cpu'.")
        return self._index._once("device", lambda: _device_search().on_device(self._index))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _queries(self, X: MatrixLike) -> MatrixLike:
        if X is None:
            return check_is_fitted(self)
        return in_layout(self._read_rows(X, reset=False), issparse(self._index.rows))

    def _count(self, n_neighbors: int | None, is_self: bool) -> int:
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(count, Integral) or count <= 0:
            raise InputError(f"Expected n_neighbors > 0, a whole number. Got {count!r}.")
        if int(count) + is_self > self.n_samples_fit_:
            raise InputError(
                f"Expected n_neighbors {'<' if is_self else '<='} n_samples_fit, "
                f"but n_neighbors = {count}, n_samples_fit = {self.n_samples_fit_}. Ask for fewer."
            )
        return int(count)

    def _graph(self, distances: np.ndarray, rows: np.ndarray, sizes: np.ndarray, mode: str) -> SparseMatrix:
        if mode not in ("connectivity", "distance"):
            raise InputError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
        values, starts = distances if mode == "distance" else np.ones(len(rows)), np.append(0, np.cumsum(sizes))
        return public_csr((values, rows, starts), shape=(len(sizes), self.n_samples_fit_))

    def kneighbors(self, X: MatrixLike = None, n_neighbors: int | None = None, return_distance: bool = True) -> _Found:
        """Each query's nearest training rows, nearest first, and the earlier first at equal distance.

        Args:
            X: The queries. With None, each training row is a query, and not its own neighbour.
            n_neighbors: How many to find; None for the estimator's own.
            return_distance: Whether to return (distances, rows), and not the rows alone.
        """
        queries = self._queries(X)
        count = self._count(n_neighbors, queries is None)
        if queries is None:
            found = self._searcher().search(self._index.rows, count + 1, self._threads)
            _, distances, rows = without_self(NeighborBatch(np.arange(self.n_samples_fit_), *found))
        else:
            distances, rows = self._searcher().search(queries, count, self._threads)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: MatrixLike = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> SparseMatrix:
        """The result of `kneighbors` as a sparse (queries, training rows) matrix.

        Args:
            X: The queries. With None, each training row is a query, and not its own neighbour.
            n_neighbors: How many to find; None for the estimator's own.
            mode: `"connectivity"` stores ones, and `"distance"` the distances.
        """
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), rows.ravel(), np.full(len(rows), rows.shape[1]), mode)


class NearestNeighbors(BaseNeighbors):
    """Search for the nearest rows, or for those within a radius.

    Of rows at the same distance, the earlier is the nearer. It does not scale the columns.

    Args:
        n_neighbors: The default count for `kneighbors`, 1 or more.
        radius: The default distance for `radius_neighbors`, 0 or more.
        algorithm: `"auto"`, `"ball_tree"`, `"kd_tree"` or `"brute"`. Accepted and ignored: the shape of X chooses.
        leaf_size: Accepted and ignored.
        metric: `"minkowski"`, `"euclidean"`, `"manhattan"`, `"chebyshev"`, `"cosine"` and `"haversine"` are indexed.
            For another metric of `pairwise_distances`, or a function of two rows, every pair is measured. With
            `"precomputed"`, X is a dense array of distances to the training rows.
        p: The power of the Minkowski distance, above 0.
        metric_params: A dict of further arguments of the metric, or None.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.
        recall: Search approximately, and find about this share of the `n_neighbors` nearest; None for exact search.
        random_state: Seeds k-means, where rows are clustered: an int, a `RandomState` or None.
        device: `"cpu"`, or `"cuda"` to search on a GPU with the same answers. It may be changed after fitting.

    Attributes:
        effective_metric_: The metric in use, such as `"euclidean"` for `"minkowski"` with `p=2`.
        effective_metric_params_: Its arguments.
        n_samples_fit_: The number of rows in the index.
        recall_: The recall that was measured on a sample of the training rows; 1.0 for exact search.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import NearestNeighbors
        >>> index = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
        >>> distances, rows = index.kneighbors([[6, 8]])
        >>> distances.tolist(), rows.tolist()
        ([[0.0, 5.0]], [[2, 1]])
    """

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "radius": [Interval(Real, 0, None, closed="both"), None]}

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str | Callable[..., float] = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
        recall: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Fit the model, and return it.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix of finite numbers.
            y: Accepted and ignored.
        """
        self._fit_index(self._read_rows(X, reset=True), np.empty(0))
        return self

    def radius_neighbors(
        self,
        X: MatrixLike = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> _Found:
        """For each query, an array of the training rows within a distance.

        Args:
            X: The queries. With None, each training row is a query, and not its own neighbour.
            radius: The greatest distance: a number, one for each query, or None for the estimator's own.
            return_distance: Whether to return (distances, rows), and not the rows alone.
            sort_results: Accepted and ignored: the nearest always comes first.
        """
        queries, given = self._queries(X), np.asarray(self.radius if radius is None else radius)
        points = self._index.rows if queries is None else queries
        size = points.shape[0]
        if given.dtype.kind not in "iuf" or given.shape not in ((), (size,)) or not (given >= 0).all():
            raise InputError(f"radius must be a number that is not negative, or one for each of {size} queries.")
        radii, furthest = np.broadcast_to(given, size).tolist(), given.max()
        distances, rows = np.empty(size, object), np.empty(size, object)
        batches = self._searcher().search_until(
            points, _FIRST_TRY_IN_RADIUS, lambda far: far[:, -1] > furthest, self._threads
        )
        for batch in batches:
            for query, far, near in zip(*(without_self(batch) if queries is None else batch), strict=True):
                is_within = far <= radii[query]
                distances[query], rows[query] = far[is_within], near[is_within]
        return (distances, rows) if return_distance else rows

    def radius_neighbors_graph(
        self, X: MatrixLike = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> SparseMatrix:
        """The result of `radius_neighbors` as a sparse (queries, training rows) matrix.

        Args:
            X: The queries. With None, each training row is a query, and not its own neighbour.
            radius: The greatest distance: a number, one for each query, or None for the estimator's own.
            mode: `"connectivity"` stores ones, and `"distance"` the distances.
            sort_results: Accepted and ignored: the nearest always comes first.
        """
        distances, rows = self.radius_neighbors(X, radius)
        return self._graph(np.concatenate(distances), np.concatenate(rows), np.array([len(one) for one in rows]), mode)


def _are_equal(first: MatrixLike, second: MatrixLike) -> bool:
    if first.shape != second.shape:
        return False
    return not (first != second).nnz if issparse(first) else np.array_equal(first, second)


class _SharedVotes:
    """The votes of a grid's candidates, all from one search for each table of queries."""

    def __init__(self, settings: list[VoteSettings]) -> None:
        self.settings = settings
        self._queries, self._predictions = np.empty(0), [np.empty(0)]

    def predict(self, model: "BaseKNeighbors", queries: np.ndarray, own: VoteSettings) -> np.ndarray:
        # Compared by value, since a scorer may change its X in place between two predictions.
        if not _are_equal(queries, self._queries):
            self._predictions, self._queries = model._vote(queries, self.settings), queries.copy()
        return self._predictions[self.settings.index(own)].copy()


class BaseKNeighbors(BaseNeighbors):
    _shared_votes: _SharedVotes | None = None
    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "ties": [StrOptions({"first", "all"})],
        "prototypes": [COUNT, None],
    }

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        weights: str | Callable[[np.ndarray], np.ndarray] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str | Callable[..., float] = "minkowski",
        metric_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
        ties: str = "first",
        prototypes: int | None = None,
        recall: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _read(self, X: MatrixLike, y: MatrixLike) -> tuple[np.ndarray, np.ndarray]:
        features = self._read_rows(X, reset=True)
        if type(y) is np.ndarray and y.dtype.kind in "biuU" and y.shape == features.shape[:1]:
            return features, y
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = _check_y(y, multi_output=True, estimator=self)
        check_consistent_length(features, y)
        return features, y.toarray() if issparse(y) else y

    def _fit_targets(self, features: MatrixLike, y: np.ndarray, classes: int) -> None:
        if self.prototypes is not None and classes and y.ndim > 1:
            raise InputError("prototypes needs one column of labels. Fit a classifier for each.")
        self._fit_index(features, y, classes, self.prototypes)
        if self.prototypes is not None:
            self.prototypes_ = self._index.rows
        self._forget("_shared_votes")

    def _vote_settings(self, is_self: bool = False) -> VoteSettings:
        return VoteSettings(self._count(None, is_self), self.weights or "uniform", self.ties == "all")

    def _vote(self, queries: np.ndarray | None, settings: list[VoteSettings]) -> list[np.ndarray]:
        return vote(self._searcher(), self._targets, self._class_count, queries, settings, self._threads)

    def _predict(self, X: MatrixLike) -> np.ndarray:
        queries = self._queries(X)
        own = self._vote_settings(queries is None)
        if self._shared_votes and queries is not None and own in self._shared_votes.settings:
            return self._shared_votes.predict(self, queries, own)
        return self._vote(queries, [own])[0]

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        if self.metric == "precomputed" or callable(self.metric):
            return None
        # An approximate index is built for one k, and a vote of all ties is rounded by the size of the search.
        is_plain = self.prototypes is None and self.recall is None and self.ties == "first"
        return ("n_neighbors", "weights") if is_plain and not callable(self.weights) else ()

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        self.fit(X, y)

        def fit(threads: int) -> list[Self]:
            models = [self._like(candidate, threads) for candidate in candidates]
            shared = _SharedVotes(
                [model._vote_settings() for model in models if (model.n_neighbors or np.inf) <= self.n_samples_fit_]
            )
            return [model._with(_shared_votes=shared) for model in models]

        return [Run(range(len(candidates)), fit)]


class KNeighborsClassifier(ClassifierMixin, BaseKNeighbors):
    """Classification by a vote of the k nearest rows.

    A tied vote goes to the class that comes first in `classes_`. It does not scale the columns.

    Args:
        n_neighbors: How many of the nearest rows vote, 1 or more.
        weights: `"uniform"` or None, `"distance"` for the inverse of the distance, or a function from an array of
            distances to one of weights.
        ties: Of rows tied at the k-th distance, `"first"` takes the earliest until there are k, and `"all"` takes all.
        prototypes: Keep about this many k-means centres in place of the rows; None keeps the rows.
        algorithm: `"auto"`, `"ball_tree"`, `"kd_tree"` or `"brute"`. Accepted and ignored: the shape of X chooses.
        leaf_size: Accepted and ignored.
        metric: `"minkowski"`, `"euclidean"`, `"manhattan"`, `"chebyshev"`, `"cosine"` and `"haversine"` are indexed.
            For another metric of `pairwise_distances`, or a function of two rows, every pair is measured. With
            `"precomputed"`, X is a dense array of distances to the training rows.
        p: The power of the Minkowski distance, above 0.
        metric_params: A dict of further arguments of the metric, or None.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.
        recall: Search approximately, and find about this share of the `n_neighbors` nearest; None for exact search.
        random_state: Seeds k-means, where rows are clustered: an int, a `RandomState` or None.
        device: `"cpu"`, or `"cuda"` to search on a GPU with the same answers. It may be changed after fitting.

    Attributes:
        classes_: The class labels, sorted; for several targets, a list of them.
        outputs_2d_: Whether y had several columns.
        prototypes_: With `prototypes`, the centres that were kept.
        effective_metric_: The metric in use, such as `"euclidean"` for `"minkowski"` with `p=2`.
        effective_metric_params_: Its arguments.
        n_samples_fit_: The number of rows in the index.
        recall_: The recall that was measured on a sample of the training rows; 1.0 for exact search.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import KNeighborsClassifier
        >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [5], [6]], ["a", "a", "b", "b", "b"])
        >>> model.predict([[0.5], [4]]).tolist()
        ['a', 'b']
        >>> model.predict_proba([[0.5]]).round(2).tolist()
        [[0.67, 0.33]]
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: MatrixLike) -> Self:
        """Fit the model, and return it.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix of finite numbers.
            y: A label for each row, or a column of labels for each target.
        """
        features, labels = self._read(X, y)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        if self.outputs_2d_:
            classes, codes = zip(*map(targets.encode_labels, labels.T), strict=True)
            self.classes_: Any = list(classes)
            self._fit_targets(features, np.column_stack(codes), max(map(len, classes)))
        else:
            self.classes_, code = targets.encode_labels(labels if labels.ndim == 1 else column_or_1d(labels, warn=True))
            self._fit_targets(features, code, len(self.classes_))
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray | list[np.ndarray]:
        """Each class's share of the vote, (rows, classes); for several targets, a list of these.

        Args:
            X: The rows to predict. With None, each training row is predicted by the others.
        """
        shares = self._predict(X)
        return [shares[:, at, : len(one)] for at, one in enumerate(self.classes_)] if self.outputs_2d_ else shares

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The class with the most votes.

        Args:
            X: The rows to predict. With None, each training row is predicted by the others.
        """
        winners = self._predict(X).argmax(axis=-1)
        if self.outputs_2d_:
            return np.column_stack([one[codes] for one, codes in zip(self.classes_, winners.T, strict=True)])
        return self.classes_[winners]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, BaseKNeighbors):
    """Regression by the mean target of the k nearest rows.

    It does not scale the columns.

    Args:
        n_neighbors: How many of the nearest rows vote, 1 or more.
        weights: `"uniform"` or None, `"distance"` for the inverse of the distance, or a function from an array of
            distances to one of weights.
        ties: Of rows tied at the k-th distance, `"first"` takes the earliest until there are k, and `"all"` takes all.
        prototypes: Keep about this many k-means centres in place of the rows; None keeps the rows.
        algorithm: `"auto"`, `"ball_tree"`, `"kd_tree"` or `"brute"`. Accepted and ignored: the shape of X chooses.
        leaf_size: Accepted and ignored.
        metric: `"minkowski"`, `"euclidean"`, `"manhattan"`, `"chebyshev"`, `"cosine"` and `"haversine"` are indexed.
            For another metric of `pairwise_distances`, or a function of two rows, every pair is measured. With
            `"precomputed"`, X is a dense array of distances to the training rows.
        p: The power of the Minkowski distance, above 0.
        metric_params: A dict of further arguments of the metric, or None.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.
        recall: Search approximately, and find about this share of the `n_neighbors` nearest; None for exact search.
        random_state: Seeds k-means, where rows are clustered: an int, a `RandomState` or None.
        device: `"cpu"`, or `"cuda"` to search on a GPU with the same answers. It may be changed after fitting.

    Attributes:
        prototypes_: With `prototypes`, the centres that were kept.
        effective_metric_: The metric in use, such as `"euclidean"` for `"minkowski"` with `p=2`.
        effective_metric_params_: Its arguments.
        n_samples_fit_: The number of rows in the index.
        recall_: The recall that was measured on a sample of the training rows; 1.0 for exact search.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import KNeighborsRegressor
        >>> model = KNeighborsRegressor(2).fit([[0], [1], [2], [5]], [0, 10, 20, 50])
        >>> model.predict([[0.4], [4]]).tolist()
        [5.0, 35.0]
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: MatrixLike) -> Self:
        """Fit the model, and return it.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix of finite numbers.
            y: A number for each row, or a column of numbers for each target.
        """
        features, values = self._read(X, y)
        values = np.array(values, np.float64)
        if not np.isfinite(values).all():
            raise InputError("y has a missing or infinite value. Leave those rows out.")
        self._fit_targets(features, values, 0)
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The weighted mean of the neighbours' targets.

        Args:
            X: The rows to predict. With None, each training row is predicted by the others.
        """
        return self._predict(X)
