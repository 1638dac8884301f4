"""Every estimator on every shape, beside scikit-learn's. `--only` picks shapes, and `--peers` estimators."""

import multiprocessing
import re
import resource
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import joblib
import numpy as np
import polars as pl
import psutil
from scipy import sparse
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.base import is_classifier, is_regressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import get_tags

import foldwise
from benchmarks.report import progress, seconds, setting, summary, table
from benchmarks.shapes import SHAPES, TEST_ROWS, Shape, chosen_shapes, make

# Defaults, but for counts that only multiply the time.
SETTINGS: dict[str, dict[str, Any]] = {
    "LinearRegression": {},
    "Ridge": {},
    "Lasso": {"alpha": 0.02},
    "ElasticNet": {"alpha": 0.02},
    "LassoCV": {"alphas": 20},
    "ElasticNetCV": {"alphas": 20},
    "LogisticRegression": {},
    "LogisticRegressionCV": {"Cs": 4},
    "LinearSVC": {},
    "SVC": {},
    "SVR": {},
    "KernelVoteClassifier": {},
    "KNeighborsClassifier": {},
    "KNeighborsRegressor": {},
    "NearestNeighbors": {},
    "GaussianNB": {},
    "MultinomialNB": {},
    "BernoulliNB": {},
    "CategoricalNB": {"min_categories": 7},
    "DecisionTreeClassifier": {},
    "DecisionTreeRegressor": {},
    "RandomForestClassifier": {"n_estimators": 10},
    "RandomForestRegressor": {"n_estimators": 4},
    "ExtraTreesClassifier": {"n_estimators": 10},
    "ExtraTreesRegressor": {"n_estimators": 4},
    "AdaBoostClassifier": {"n_estimators": 10},
    "HistGradientBoostingClassifier": {"max_iter": 20},
    "HistGradientBoostingRegressor": {"max_iter": 20},
    "NetworkClassifier": {},
    "NetworkRegressor": {},
}
MODULES = ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
KERNEL_ROWS = 10_000  # an exact SVM's work is quadratic in the rows
OUR_SECONDS, LEAST_PEER_SECONDS, PEER_PATIENCE = 30, 1.5, 2.5
REPEAT_SECONDS = 0.15


@dataclass(frozen=True)
class Arrays:
    features: Any  # standardised; CSR where there is text
    classes: np.ndarray
    values: np.ndarray

    def of(self, name: str, estimator: Any) -> tuple[Any, Any, Any, Any]:
        X, y = self.features, self.values if is_regressor(estimator) else self.classes
        if name == "CategoricalNB":
            X = np.clip(X + 3, 0, 6).astype(np.int64)
        elif name == "MultinomialNB":
            X = abs(X)
        rows = min(len(y) - TEST_ROWS, KERNEL_ROWS if name in ("SVC", "SVR") else len(y))
        return X[:rows], y[:rows], X[-TEST_ROWS:], y[-TEST_ROWS:]


@dataclass(frozen=True)
class Measure:
    fit: float
    predict: float
    megabytes: float
    score: float

    @property
    def total(self) -> float:
        return self.fit + self.predict


def arrays(shape: Shape) -> Arrays:
    frame, classes, values = make(shape)
    texts = [TfidfVectorizer().fit_transform(column) for column in frame.select(pl.col("^text.*$"))]
    dense = frame.drop("^text.*$").with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy(order="c")
    dense = (dense - dense.mean(axis=0)) / dense.std(axis=0)
    return Arrays(sparse.hstack([dense, *texts], "csr") if texts else dense, classes, values)


def pair(name: str, threads: int) -> tuple[Any, Any]:
    """Our estimator, and scikit-learn's or None."""
    theirs = name.replace("Network", "MLP")
    kinds = [getattr(foldwise, name), next((getattr(one, theirs) for one in MODULES if hasattr(one, theirs)), None)]
    made = [kind and kind(**SETTINGS[name]) for kind in kinds]
    for estimator in made:
        known = {} if estimator is None else estimator.get_params()
        for key, value in {"n_jobs": threads, "random_state": 0}.items():
            if key in known:
                estimator.set_params(**{key: value})
    return made[0], made[1]


def _once(estimator: Any, X: Any, y: Any, queries: Any) -> tuple[float, float, Any]:
    began = time.perf_counter()
    estimator.fit(X, y)
    fitted = time.perf_counter()
    answer = estimator.predict(queries) if hasattr(estimator, "predict") else estimator.kneighbors(queries)[0]
    return fitted - began, time.perf_counter() - fitted, answer


def _measure(estimator: Any, parts: Callable[[], tuple], line: Connection) -> None:
    joblib.parallel_config("threading")  # spares the peer the start of worker processes
    X, y, queries, truth = parts()
    before = psutil.Process().memory_info().rss
    line.send(None)
    try:
        runs = [_once(estimator, X, y, queries)]
    except Exception as error:
        line.send(f"{type(error).__name__}: {str(error)[:60]}")
        return
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if sum(runs[0][:2]) < REPEAT_SECONDS / 10:
        time.sleep(0.12)  # OpenBLAS starts its threads anew after a fork, and they spin on the second core
    while len(runs) < 5 and sum(fit + predict for fit, predict, _ in runs) < REPEAT_SECONDS:
        runs.append(_once(estimator, X, y, queries))
    fits, predictions, answers = zip(*runs, strict=True)
    if is_regressor(estimator):
        score = 1 - np.mean((answers[0] - truth) ** 2) / np.var(truth)
    else:
        score = np.mean(answers[0] == truth) if is_classifier(estimator) else np.mean(answers[0])
    line.send(Measure(median(fits), median(predictions), max(peak - before, 0) / 1e6, float(score)))


def measure(name: str, estimator: Any, data: Arrays, limit: float) -> Measure | str | None:
    """In a forked child, which has a peak of its own and can be stopped. An error gives its text, and overtime None."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=_measure, args=(estimator, lambda: data.of(name, estimator), theirs)
    )
    child.start()
    theirs.close()
    ours.recv()
    result = ours.recv() if ours.poll(limit) else None
    child.kill()
    child.join()
    return result


def row(name: str, full: Arrays, tenth: Arrays | None, threads: int) -> tuple[list[str], float | None]:
    """The cells of a row, and the peer's time over ours, or a floor on it."""
    estimator, peer = pair(name, threads)
    if tenth is None:  # on a tiny table, threads only slow the peer
        peer = pair(name, 1)[1]
    ours = measure(name, estimator, full, OUR_SECONDS)
    if not isinstance(ours, Measure):
        return [name, ours or f"over {OUR_SECONDS} s", *[""] * 7], None
    small = tenth and measure(name, estimator, tenth, OUR_SECONDS)
    growth = f"{ours.total / small.total:.1f}x" if isinstance(small, Measure) else ""
    cells = [name, seconds(ours.fit), seconds(ours.predict), f"{ours.megabytes:.0f}", growth, f"{ours.score:.3f}"]
    limit = max(LEAST_PEER_SECONDS, PEER_PATIENCE * ours.total)
    theirs = "none" if peer is None else measure(name, peer, full, limit)
    if isinstance(theirs, str):
        return [*cells, theirs, "", ""], None
    if theirs is None:
        return [*cells, f"over {limit / ours.total:.1f}x", "", ""], limit / ours.total
    ratio = theirs.total / ours.total
    return [*cells, f"{ratio:.1f}x", f"{theirs.megabytes:.0f}", f"{theirs.score:.3f}"], ratio


def run(options: Namespace) -> str:
    warnings.simplefilter("ignore")
    names = [name for name in SETTINGS if re.search(options.peers or "", name)]
    header = ["estimator", "fit", "predict", "MB", "growth", "score", "speed against peer", "peer's MB", "peer's score"]
    sections, overview = [], []
    for label, shape in chosen_shapes(options).items():
        full, tenth = arrays(shape), None if shape is SHAPES["tiny"] else arrays(shape.tenth())
        rows, ratios = [], {}
        for name in names:
            estimator, peer = pair(name, options.threads)
            if sparse.issparse(full.features) and not get_tags(estimator if peer is None else peer).input_tags.sparse:
                continue
            _load_kernels(name, estimator, tenth or full)
            cells, ratio = row(name, full, tenth, options.threads)
            progress(label, *cells)
            rows.append(cells)
            ratios |= {} if ratio is None else {name: ratio}
        sections.append(f"## {label.capitalize()}\n\n{table(header, rows)}")
        if ratios:
            overview.append(f"- {label.capitalize()}: at least {summary(ratios)}.")
    return "\n\n".join([setting(options.threads, ["numba", "scikit-learn"]), *overview, *sections])


def _load_kernels(name: str, estimator: Any, data: Arrays) -> None:
    """Children inherit what the parent has loaded."""
    X, y, queries, _ = data.of(name, estimator)
    rows = 1_300  # enough for the kernels of large tables
    try:
        _once(estimator, X[:rows], y[:rows], queries[:rows])
    except ValueError:  # the child meets it again, and reports it
        return
