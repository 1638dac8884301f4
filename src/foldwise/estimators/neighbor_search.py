"""What the neighbour estimators share: the index for a metric, and the search for the k nearest."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import MultiOutputMixin
from sklearn.metrics.pairwise import pairwise_distances
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.device import require_device
from foldwise.engines.neighbors import clustering
from foldwise.engines.neighbors.unsaved import GlobeIndex, MeasuredIndex, SparseIndex
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import for_comparing, in_layout, public_csr, read_finite
from foldwise.models.neighbors.index import Batch, NeighborIndex
from foldwise.models.neighbors.voting import without_self
from foldwise.sklearn_private import _VALID_METRICS, PAIRWISE_BOOLEAN_FUNCTIONS, Interval, StrOptions

_POWERS = {
    **dict.fromkeys(("euclidean", "l2", "cosine"), 2.0),
    **dict.fromkeys(("manhattan", "l1", "cityblock"), 1.0),
    **dict.fromkeys(("chebyshev", "infinity"), np.inf),
}
_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_OTHER_METRICS = {*_VALID_METRICS, "precomputed"} - {"nan_euclidean", "wminkowski"}
# SciPy would estimate these from each batch of queries, so a row's neighbours would depend on the other rows asked.
_NEEDED_PARAMETERS = {"mahalanobis": "VI", "seuclidean": "V"}
COUNT = Interval(Integral, 1, None, closed="left")
SEARCH_CONSTRAINTS = {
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


def _device_search() -> Any:
    require_device()
    from foldwise.engines.device import neighbors

    return neighbors


def _measured(metric: str | Callable[..., float], parameters: dict[str, Any], queries: Any, rows: Any) -> np.ndarray:
    if metric in PAIRWISE_BOOLEAN_FUNCTIONS:
        queries, rows = queries != 0, rows != 0
    distances = queries if metric == "precomputed" else pairwise_distances(queries, rows, metric, **parameters)
    if not distances.min() >= 0:
        raise InputError(f"metric={metric!r} gave a distance that is negative or NaN. Mend those rows, or change it.")
    return distances


class Neighbors(MultiOutputMixin, Estimator):
    _index: NeighborIndex

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _read_rows(self, X: Any, *, reset: bool) -> Any:
        rows = read_finite(self, X, reset=reset, keeps_sparse=True)
        if self.metric == "precomputed" and issparse(rows):
            raise InputError("metric='precomputed' takes every distance, not a sparse graph. Pass an array.")
        return rows

    def _read_index(self, features: Any, has_prototypes: bool = False) -> NeighborIndex:
        parameters, metric = dict(self.metric_params or {}), "minkowski" if self.metric == "p" else self.metric
        if metric == "minkowski":
            parameters = {"p": self.p, "w": None} | parameters
            if (power := parameters["p"]) is None:
                raise InputError("metric='minkowski' needs a power. Set p.")
            if parameters["w"] is None and power in _NAMES and len(parameters) == 2:
                metric, parameters = _NAMES[power], {}
        self.effective_metric_, self.effective_metric_params_ = metric, parameters
        if metric in _POWERS and not parameters:
            power = _POWERS[metric]
        elif metric != "minkowski" or parameters["w"] is not None or len(parameters) > 2:
            return self._other_index(features, has_prototypes)
        if self.device == "cuda":
            _device_search().check_searchable(power, self.recall)
        if issparse(features):
            may_stay = power in (1, 2) and self.device == "cpu" and self.recall in (None, 1) and not has_prototypes
            features = for_comparing(features) if may_stay else in_layout(features, False)
        else:
            features = features.copy()
        return (SparseIndex if issparse(features) else NeighborIndex)(features, float(power), metric == "cosine")

    def _other_index(self, features: Any, has_prototypes: bool) -> NeighborIndex:
        metric, parameters = self.effective_metric_, self.effective_metric_params_
        if has_prototypes or self.recall not in (None, 1) or self.device != "cpu":
            raise InputError("recall, prototypes and device need a Minkowski or cosine metric, with no metric_params.")
        if (needed := _NEEDED_PARAMETERS.get(metric)) and needed not in parameters:
            raise InputError(f"metric={metric!r} needs {needed!r} in metric_params.")
        if metric == "precomputed" and (features.shape[0] != features.shape[1] or features.min() < 0):
            raise InputError(f"Precomputed distances must be square and not negative. X has shape {features.shape}.")
        rows = in_layout(features, issparse(features) and callable(metric))
        if metric == "haversine":
            if rows.shape[1] != 2 or parameters:
                raise InputError("metric='haversine' takes two columns, latitude and longitude, and no metric_params.")
            return GlobeIndex(rows.copy())
        return MeasuredIndex(rows.copy(), measure=partial(_measured, metric, parameters))

    def _keep_index(self, index: NeighborIndex) -> None:
        if self.recall is not None and self.recall < 1:
            seed = targets.draw_seed(self.random_state)
            index = clustering.approximate(index, self.n_neighbors or 1, self.recall, seed, self._threads)
        self._index, self.n_samples_fit_ = index, index.rows.shape[0]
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

    def _queries(self, X: Any) -> Any:
        if X is None:
            return check_is_fitted(self)
        return in_layout(self._read_rows(X, reset=False), issparse(self._index.rows))

    def _count(self, n_neighbors: Any, is_self: bool) -> int:
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(count, Integral) or count <= 0:
            raise InputError(f"Expected n_neighbors > 0, a whole number. Got {count!r}.")
        if int(count) + is_self > self.n_samples_fit_:
            raise InputError(
                f"Expected n_neighbors {'<' if is_self else '<='} n_samples_fit, "
                f"but n_neighbors = {count}, n_samples_fit = {self.n_samples_fit_}. Ask for fewer."
            )
        return int(count)

    def _graph(self, distances: np.ndarray, rows: np.ndarray, sizes: np.ndarray, mode: str) -> Any:
        if mode not in ("connectivity", "distance"):
            raise InputError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
        values, starts = distances if mode == "distance" else np.ones(len(rows)), np.append(0, np.cumsum(sizes))
        return public_csr((values, rows, starts), shape=(len(sizes), self.n_samples_fit_))

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Nearest first, and the earlier row first at equal distance. With no X, each training row's other rows."""
        queries = self._queries(X)
        count = self._count(n_neighbors, queries is None)
        if queries is None:
            found = self._searcher().search(self._index.rows, count + 1, self._threads)
            _, distances, rows = without_self(Batch(np.arange(self.n_samples_fit_), *found))
        else:
            distances, rows = self._searcher().search(queries, count, self._threads)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), rows.ravel(), np.full(len(rows), rows.shape[1]), mode)
