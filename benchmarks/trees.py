"""Forests against scikit-learn, scikit-learn-intelex and YDF; single trees and AdaBoost against scikit-learn."""

import pickle
import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree
import ydf

import foldwise
from benchmarks import report
from benchmarks.cases import Case, chosen, generate
from benchmarks.race import OURS, entrants, fastest_peer, race

GENERATED = {
    "binary 1k": partial(generate, 1000, 10),
    "regression 1k": partial(generate, 1000, 10, 0),
    "binary 100k": partial(generate, 100_000, 28),
    "binary 1M": partial(generate, 1_000_000, 10),
    "binary wide": partial(generate, 5000, 500),
    "5 classes": partial(generate, 20_000, 20, 5),
    "regression wide": partial(generate, 2000, 200, 0),
    "regression skewed": partial(generate, 30_000, 10, 0, skewed=True),
    "regression 300k": partial(generate, 300_000, 8, 0),
}
# Rows times columns tried, for all of a forest's trees together. It keeps the slowest peer to seconds.
FOREST_WORK = 4_000_000
MIN_TREES, MAX_TREES = 4, 100
ADABOOST_WORK = 60_000_000
SKLEARN = "scikit-learn"


def _fit(library: Any, name: str, case: Case, **options: Any) -> Any:
    return getattr(library, name + ("Classifier" if case.classes else "Regressor"))(random_state=0, **options).fit(
        case.X, case.y
    )


def _columns_tried(case: Case) -> int:
    return int(case.X.shape[1] ** 0.5) if case.classes else case.X.shape[1]


class _Ydf:
    """Full-depth trees on discretised columns, its fastest setting."""

    def __init__(self, case: Case, trees: int, threads: int) -> None:
        learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if case.classes else ydf.Task.REGRESSION,
            num_trees=trees,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=_columns_tried(case),
            compute_oob_performances=False,
            discretize_numerical_columns=True,
            winner_take_all=False,
            num_threads=threads,
        )
        self._model, self._threads = learner.train(self._columns(case.X) | {"y": case.y}, verbose=0), threads

    def _columns(self, X: np.ndarray) -> dict[str, np.ndarray]:
        return {f"x{column}": values for column, values in enumerate(X.T)}

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._model.predict(self._columns(X), num_threads=self._threads)

    predict_proba = predict


def _forests(name: str, case: Case, trees: int, threads: int) -> dict[str, Callable[[], Any]]:
    libraries = {OURS: foldwise, SKLEARN: sklearn.ensemble}
    if find_spec("sklearnex"):
        libraries["intelex"] = import_module("sklearnex.ensemble")
    runners = {
        label: partial(_fit, library, name, case, n_estimators=trees, n_jobs=threads)
        for label, library in libraries.items()
    }
    return runners | ({"YDF": partial(_Ydf, case, trees, threads)} if name == "RandomForest" else {})


def _predict(model: Any, case: Case, X: np.ndarray) -> np.ndarray:
    return model.predict_proba(X) if case.classes else model.predict(X)


def _error(model: Any, case: Case) -> float:
    """RMSE, or for classes the Brier score, which unlike log loss survives a probability of 0."""
    predicted = _predict(model, case, case.X_test)
    return (
        float(((predicted - np.eye(case.classes)[case.y_test]) ** 2).sum(axis=1).mean())
        if case.classes
        else case.loss(predicted)
    )


def _race(
    runners: dict[str, Callable[[], Any]], case: Case, options: Namespace, *, is_forest: bool = False
) -> dict[str, Any]:
    times, models = race(entrants(runners, options), options.seconds)
    result = {"fit": times, "error": _error(models[OURS], case) / _error(models[SKLEARN], case)}
    if is_forest:
        batch = case.batch(20_000)
        result["predict"] = race(
            {label: partial(_predict, model, case, batch) for label, model in models.items()}, options.seconds / 4
        )[0]
        result["size"] = len(pickle.dumps(models[OURS], 5)) / len(pickle.dumps(models[SKLEARN], 5))
    return result


def _run_case(case: Case, options: Namespace) -> dict[str, tuple[int, dict[str, Any]]]:
    # Missing values would make intelex hand the work to scikit-learn, and scikit-learn's AdaBoost refuses them.
    case = replace(case, X=np.nan_to_num(case.X), X_test=np.nan_to_num(case.X_test))
    threads, results = options.threads, {}
    trees = int(np.clip(FOREST_WORK // (len(case.X) * _columns_tried(case)), MIN_TREES, MAX_TREES)) // 2 * 2
    for name in ("RandomForest", "ExtraTrees"):
        results[name] = trees, _race(_forests(name, case, trees, threads), case, options, is_forest=True)
    runners = {
        OURS: partial(_fit, foldwise, "DecisionTree", case, n_jobs=threads),
        SKLEARN: partial(_fit, sklearn.tree, "DecisionTree", case),
    }
    results["DecisionTree"] = 1, _race(runners, case, options)
    if case.classes:
        rounds = min(50, ADABOOST_WORK // case.X.size)
        runners = {OURS: partial(_fit, foldwise, "AdaBoost", case, n_estimators=rounds, n_jobs=threads)}
        runners[SKLEARN] = partial(_fit, sklearn.ensemble, "AdaBoost", case, n_estimators=rounds)
        results["AdaBoost"] = rounds, _race(runners, case, options)
    return results


def _cells(trees: int, result: dict[str, Any]) -> list[str]:
    cells = [str(trees)]
    for times in (result[key] for key in ("fit", "predict") if key in result):
        peer, ratio = fastest_peer(times)
        cells += [report.seconds(times[OURS]), f"{report.seconds(times[peer])} {peer}", f"**{ratio:.1f}x**"]
    return cells + [f"{result[key]:.3f}" for key in ("error", "size") if key in result]


def _section(model: str, shapes: dict[str, str], results: dict[str, tuple[int, dict[str, Any]]]) -> str:
    first = next(iter(results.values()))[1]
    lines = [
        f"- {label}: {report.summary({name: fastest_peer(result[key])[1] for name, (_, result) in results.items()})}."
        for label, key in (("Fit", "fit"), ("Prediction", "predict"))
        if key in first
    ]
    for label, key in (("Held-out error", "error"), ("Size", "size")):
        if key in first:
            ratios = [result[key] for _, result in results.values()]
            lines.append(
                f"- {label} over scikit-learn's: {geometric_mean(ratios):.3f} in the geometric mean, "
                f"at most {max(ratios):.3f}."
            )
    header = ["case", "training table", "trees", "fit", "fastest peer", "ratio"]
    header += ["predict", "fastest peer", "ratio", "error", "size"] if "size" in first else ["error"]
    rows = [[name, shapes[name], *_cells(*result)] for name, result in results.items()]
    return "\n\n".join([f"## {model}", "\n".join(lines), report.table(header, rows)])


def run(options: Namespace) -> str:
    warnings.simplefilter("ignore")
    small = generate(600, 4)
    for dtype in (np.float32, np.float64):
        _run_case(
            replace(small, X=small.X.astype(dtype), X_test=small.X_test.astype(dtype)),
            Namespace(**vars(options) | {"seconds": 0}),
        )
    shapes, by_model = {}, {}
    for name, make in chosen(GENERATED, options):
        case = make()
        shapes[name] = case.shape
        for model, result in _run_case(case, options).items():
            by_model.setdefault(model, {})[name] = result
            report.progress(name, model, *_cells(*result))
    sections = [_section(model, shapes, results) for model, results in by_model.items()]
    return "\n\n".join([report.setting(options.threads, ("numba", "scikit-learn", "ydf")), *sections])
