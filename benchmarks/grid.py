"""GridSearchCV with our estimators against scikit-learn's with its own: 8 settings, 5 folds and the refit."""

import re
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn import ensemble, linear_model, model_selection, neighbors, svm, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import report
from benchmarks.cases import generate, read
from benchmarks.race import OURS, race

SECONDS_SHARE = 1 / 8
SMALL, LARGE, LARGE_FOR_SVM = 1_500, 15_000, 4_000
# A search of this length on workers cannot be quicker without them, unless the estimator has threads of its own.
SURELY_PARALLEL_SECONDS = 1.0
REAL = {(True, False): "spambase", (True, True): "adult", (False, False): "abalone", (False, True): "hotel_rates"}
STRENGTHS = np.logspace(-3, 4, 8)
DEPTH_BY_LEAF = {"max_depth": [4, 8, 12, None], "min_samples_leaf": [1, 5]}


class Grid(NamedTuple):
    module: Any
    estimator: str
    settings: dict[str, Any]
    fixed: dict[str, Any] = {}  # noqa: RUF012
    sizes: tuple[int, ...] = (SMALL, LARGE)
    is_scaled: bool = False  # inside each fold, by a pipeline
    is_foreign: bool = False  # whether our search too is given scikit-learn's estimator

    @property
    def has_threads(self) -> bool:
        return self.estimator.startswith(("Hist", "KNeighbors"))


SEEDED = {"random_state": 0}
GRIDS = {
    "logistic: C": Grid(linear_model, "LogisticRegression", {"C": STRENGTHS}),
    "logistic: C, scaler": Grid(linear_model, "LogisticRegression", {"C": STRENGTHS}, is_scaled=True),
    "ridge: alpha": Grid(linear_model, "Ridge", {"alpha": STRENGTHS}),
    "k-NN: k by weights": Grid(
        neighbors, "KNeighborsClassifier", {"n_neighbors": [3, 7, 15, 31], "weights": ["uniform", "distance"]}
    ),
    "SVM: C": Grid(svm, "SVC", {"C": 2.0 ** np.arange(-2, 6)}, sizes=(SMALL,)),
    "SVM: C by gamma": Grid(svm, "SVC", {"C": [0.1, 1, 10, 100], "gamma": [0.01, 0.1]}, sizes=(SMALL, LARGE_FOR_SVM)),
    "tree: depth by leaf": Grid(tree, "DecisionTreeClassifier", DEPTH_BY_LEAF, SEEDED),
    "tree: leaf": Grid(tree, "DecisionTreeClassifier", {"min_samples_leaf": 2 ** np.arange(8)}, SEEDED),
    "forest: depth by leaf": Grid(ensemble, "RandomForestClassifier", DEPTH_BY_LEAF, SEEDED, (SMALL,)),
    "forest: depth by leaf, 20 trees": Grid(
        ensemble, "RandomForestClassifier", DEPTH_BY_LEAF, SEEDED | {"n_estimators": 20}, (LARGE,)
    ),
    "boosting: rate by leaves": Grid(
        ensemble,
        "HistGradientBoostingClassifier",
        {"learning_rate": [0.05, 0.1], "max_leaf_nodes": [7, 15, 31, 63]},
        SEEDED,
    ),
    "boosting: rounds by rate": Grid(
        ensemble,
        "HistGradientBoostingClassifier",
        {"max_iter": [25, 50, 75, 100], "learning_rate": [0.05, 0.1]},
        SEEDED,
        (SMALL,),
    ),
    "foreign logistic: C": Grid(linear_model, "LogisticRegression", {"C": STRENGTHS}, is_foreign=True),
    "foreign logistic: C, scaler": Grid(
        linear_model, "LogisticRegression", {"C": STRENGTHS}, is_scaled=True, is_foreign=True
    ),
}


@cache
def _table(source: str, rows: int, has_classes: bool, folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Standardised, with category codes as numbers and missing values as 0."""
    if folder is None or source == "generated":
        case = generate(rows, 20, 2 * has_classes)
    else:
        manifest = pl.read_csv(folder / "manifest.csv").row(by_predicate=pl.col("name") == source, named=True)
        case = read(folder / f"{source}.parquet", manifest["task"], manifest["target"])
    X, y = np.vstack([case.X, case.X_test])[:rows], np.concatenate([case.y, case.y_test])[:rows]
    return scale(np.nan_to_num(X.astype(float))), y


def _search(kind: Any, module: Any, grid: Grid, n_jobs: int, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    estimator, settings = getattr(module, grid.estimator)(**grid.fixed), grid.settings
    if grid.is_scaled:
        estimator = make_pipeline(StandardScaler(), estimator)
        settings = {f"{grid.estimator.lower()}__{name}": values for name, values in settings.items()}
    return lambda: kind(estimator, settings, cv=5, n_jobs=n_jobs, error_score="raise").fit(X, y).best_score_


def _best_of(search: Callable[[int], Callable[[], float]], grid: Grid, options: Namespace) -> tuple[float, int, float]:
    """The time of the quicker of all workers and none, its `n_jobs`, and the best score."""
    found = []
    for n_jobs in (options.threads, 1):
        times, scores = race({"": search(n_jobs)}, options.seconds * SECONDS_SHARE)
        found.append((times[""], n_jobs, scores[""]))
        if times[""] > SURELY_PARALLEL_SECONDS and not grid.has_threads:
            break
    return min(found)


def _peer(grid: Grid, table: tuple[Any, Any], options: Namespace) -> tuple[float, int, float]:
    def search(n_jobs: int) -> Callable[[], float]:
        return _search(model_selection.GridSearchCV, grid.module, grid, n_jobs, *table)

    # This starts the workers, and has them import the estimator.
    estimator = getattr(grid.module, grid.estimator)()
    model_selection.cross_val_score(estimator, table[0][:60], table[1][:60], n_jobs=options.threads)
    return _best_of(search, grid, options)


def _ours(grid: Grid, table: tuple[Any, Any], options: Namespace) -> tuple[float, float]:
    def search(n_jobs: int, rows: int | None = None) -> Callable[[], float]:
        module = grid.module if grid.is_foreign else foldwise
        return _search(foldwise.GridSearchCV, module, grid, n_jobs, table[0][:rows], table[1][:rows])

    if grid.is_foreign:
        search(options.threads, 200)()
        return _best_of(search, grid, options)[::2]
    search(options.threads, SMALL)()
    times, scores = race({OURS: search(options.threads)}, options.seconds * SECONDS_SHARE)
    return times[OURS], scores[OURS]


def run(options: Namespace) -> str:
    threadpool_limits(options.threads)
    warnings.simplefilter("ignore")
    rows, ratios, gaps = [], {}, [0.0]
    for label, grid in GRIDS.items():
        has_classes = grid.estimator != "Ridge"
        for size in grid.sizes:
            for source in ["generated", *[REAL[has_classes, size > SMALL]] * bool(options.tables)]:
                if not re.search(options.only or "", name := f"{label}; {source} {size:,}"):
                    continue
                table = _table(source, size, has_classes, options.tables)
                (theirs, n_jobs, their_score), (ours, score) = _peer(grid, table, options), _ours(grid, table, options)
                ratios.setdefault(label.partition(":")[0], {})[name] = theirs / ours
                gaps.append(score - their_score)
                cells = report.seconds(ours), report.seconds(theirs), n_jobs, f"**{theirs / ours:.1f}x**"
                rows.append(
                    [label, f"{source}, {size:,} x {table[0].shape[1]}", *cells, f"{score:.4f}", f"{their_score:.4f}"]
                )
                report.progress(*rows[-1])
    lines = [f"- {kind}: {report.summary(found)}." for kind, found in ratios.items()]
    lines.append(f"- Our best score less scikit-learn's: from {min(gaps):+.4f} to {max(gaps):+.4f}.")
    header = ["grid", "table", OURS, "scikit-learn", "its n_jobs", "ratio", "best score", "scikit-learn's"]
    return "\n\n".join(
        [report.setting(options.threads, ("numba", "scikit-learn")), "\n".join(lines), report.table(header, rows)]
    )
