"""Boosting against LightGBM, XGBoost and scikit-learn: 100 rounds, 255 bins, rate 0.1, no early stopping."""

import timeit
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import geometric_mean
from typing import Any

import lightgbm
import numpy as np
import sklearn.ensemble
import xgboost
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import report
from benchmarks.cases import Case, chosen, generate
from benchmarks.race import OURS, entrants, fastest_peer, peak_megabytes, race

ROUNDS = 100
GENERATED = {
    "binary 5k": partial(generate, 5000, 28),
    "binary 100k": partial(generate, 100_000, 28),
    "binary 100k, 255 leaves": partial(generate, 100_000, 28),
    "binary 1M, 63 leaves": partial(generate, 1_000_000, 28),
    "binary wide": partial(generate, 20_000, 500),
    "regression 200k": partial(generate, 200_000, 10, 0),
    "regression 2M": partial(generate, 2_000_000, 10, 0),
    "regression 100 columns": partial(generate, 100_000, 100, 0),
    "5 classes": partial(generate, 50_000, 20, 5),
    "categories": partial(generate, 200_000, 20, categorical=8),
    "missing values": partial(generate, 100_000, 40, missing=0.2),
}
MEMORY_CASES = ("binary 100k", "binary 1M, 63 leaves", "binary wide", "regression 2M", "5 classes")
Predictor = Callable[[np.ndarray], np.ndarray]


def _leaves(name: str) -> int:
    return int(name.split()[-2]) if name.endswith("leaves") else 31


def _estimator(library: Any, case: Case, leaves: int, **extra: Any) -> Predictor:
    kind = library.HistGradientBoostingClassifier if case.classes else library.HistGradientBoostingRegressor
    model = kind(
        max_leaf_nodes=leaves,
        categorical_features=case.categorical or None,
        early_stopping=False,
        random_state=0,
        **extra,
    )
    model.fit(case.X, case.y)
    return model.predict_proba if case.classes else model.predict


def _lightgbm(case: Case, leaves: int, threads: int, quantised: bool = False) -> Predictor:
    options = {"objective": {0: "l2", 2: "binary"}.get(case.classes, "multiclass"), "num_leaves": leaves}
    options |= {"num_class": case.classes if case.classes > 2 else 1, "use_quantized_grad": quantised}
    data = lightgbm.Dataset(case.X, case.y, categorical_feature=case.categorical)
    model = lightgbm.train(options | {"num_threads": threads, "verbose": -1}, data, ROUNDS)
    return partial(model.predict, num_threads=threads)


def _xgboost(case: Case, leaves: int, threads: int) -> Predictor:
    options = {"objective": {0: "reg:squarederror", 2: "binary:logistic"}.get(case.classes, "multi:softprob")}
    options |= {"max_leaves": leaves, "max_depth": 0, "grow_policy": "lossguide", "eta": 0.1, "max_bin": 255}
    options |= {"nthread": threads} | ({"num_class": case.classes} if case.classes > 2 else {})
    kinds = ["c" if column in case.categorical else "q" for column in range(case.X.shape[1])]
    data = xgboost.QuantileDMatrix(
        case.X, case.y, max_bin=255, feature_types=kinds, enable_categorical=True, nthread=threads
    )
    return xgboost.train(options, data, ROUNDS).inplace_predict


def _fitters(case: Case, leaves: int, threads: int) -> dict[str, Callable[[], Predictor]]:
    return {
        OURS: partial(_estimator, foldwise, case, leaves, n_jobs=threads),
        "LightGBM": partial(_lightgbm, case, leaves, threads),
        "LightGBM quantised": partial(_lightgbm, case, leaves, threads, quantised=True),
        "XGBoost": partial(_xgboost, case, leaves, threads),
        "scikit-learn": partial(_estimator, sklearn.ensemble, case, leaves),
    }


def _daal4py(case: Case, lightgbm_predictor: Any, threads: int) -> dict[str, Predictor]:
    """LightGBM's own trees, where daal4py is installed and can take them."""
    if case.categorical:
        return {}
    with suppress(ImportError):
        import daal4py
        import daal4py.mb

        daal4py.daalinit(threads)
        model = daal4py.mb.convert_model(lightgbm_predictor.func.__self__)
        return {"daal4py": model.predict_proba if case.classes else model.predict}
    return {}


def _warm_up(threads: int) -> None:
    small = generate(500, 4)
    for dtype in (np.float32, np.float64):
        case = Case(small.X.astype(dtype), small.y, small.X_test, small.y_test, 2, [])
        for fit in _fitters(case, 4, threads).values():
            predict = fit()
            predict(case.X), predict(case.X[:1])


def _prepare_fit(name: str, runner: str, threads: int) -> Callable[[], Any]:
    _warm_up(threads)
    return _fitters(GENERATED[name](), _leaves(name), threads)[runner]


def _run_case(name: str, case: Case, options: Namespace) -> dict[str, Any]:
    fit_times, predictors = race(entrants(_fitters(case, _leaves(name), options.threads), options), options.seconds)
    losses = {runner: case.loss(predictors[runner](case.X_test)) for runner in (OURS, "LightGBM")}
    predictors.pop("LightGBM quantised", None)
    predictors |= _daal4py(case, predictors["LightGBM"], options.threads)
    batch = case.batch(100_000 // (case.classes if case.classes > 2 else 1))
    runners = {runner: partial(predict, batch) for runner, predict in entrants(predictors, options).items()}
    one_row = min(timeit.repeat(partial(predictors[OURS], batch[:1]), number=200, repeat=5)) / 200
    return {"fit": fit_times, "predict": race(runners, options.seconds / 2)[0], "loss": losses, "row": one_row}


def _row(name: str, shape: str, result: dict[str, Any]) -> list[str]:
    cells = [name, shape]
    for times in (result["fit"], result["predict"]):
        peer, ratio = fastest_peer(times)
        cells += [report.seconds(times[OURS]), f"{report.seconds(times[peer])} {peer}", f"**{ratio:.1f}x**"]
    return [*cells, f"{result['row'] * 1e6:.0f} µs", *(f"{loss:.5g}" for loss in result["loss"].values())]


def run(options: Namespace) -> str:
    warnings.simplefilter("ignore")
    threadpool_limits(options.threads)
    _warm_up(options.threads)
    results, rows, memory = {}, [], []
    for name, make in chosen(GENERATED, options):
        case = make()
        results[name] = _run_case(name, case, options)
        rows.append(_row(name, case.shape, results[name]))
        report.progress(*rows[-1])
        if name in MEMORY_CASES and not options.peers:
            peaks = [
                peak_megabytes(partial(_prepare_fit, name, runner, options.threads)) for runner in (OURS, "LightGBM")
            ]
            memory.append([name, *(f"{peak:.0f} MB" for peak in peaks)])
    losses = {name: result["loss"][OURS] / result["loss"]["LightGBM"] for name, result in results.items()}
    lines = [
        f"- {label}: {report.summary({name: fastest_peer(result[key])[1] for name, result in results.items()})}."
        for label, key in (("Fit", "fit"), ("Batch prediction", "predict"))
    ]
    lines.append(
        f"- Held-out loss over LightGBM's: {geometric_mean(losses.values()):.4f} in the geometric mean, "
        f"{np.median(list(losses.values())):.4f} in the median, at most {max(losses.values()):.3f}."
    )
    if {"regression 200k", "regression 2M"} <= set(results):
        growth = results["regression 2M"]["fit"][OURS] / results["regression 200k"]["fit"][OURS]
        lines.append(f"- Ten times the rows (200,000 to 2,000,000) take {growth:.1f} times as long.")
    header = ["case", "training table", "fit", "fastest peer", "ratio", "predict", "fastest peer", "ratio", "one row"]
    return "\n\n".join(
        [
            report.setting(options.threads, ("numba", "lightgbm", "scikit-learn")) + f" XGBoost {xgboost.__version__}.",
            "\n".join(lines),
            report.table([*header, "loss", "LightGBM's"], rows),
            report.table(["peak memory while fitting", OURS, "LightGBM"], memory),
        ]
    )
