"""RBF machines against scikit-learn and scikit-learn-intelex, and LinearSVC against scikit-learn."""

import warnings
from argparse import Namespace
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.svm
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import report
from benchmarks.cases import Case, chosen, generate
from benchmarks.numeric import standardised
from benchmarks.race import OURS, entrants, fastest_peer, race
from foldwise.engines.svm.warmup import warm_up

MIN_ROWS, MAX_TABLE_ROWS, TEST_ROWS = 2000, 15_000, 5000
PEER_CACHE_MEGABYTES = 2000  # Ours keeps its default of 200.
# Where scikit-learn-intelex is installed, scikit-learn runs only up to this many rows times support vectors.
LIBSVM_TO_CELLS = 1.3e8


def _generated(rows: int, columns: int, classes: int = 2, dtype: Any = np.float32) -> Case:
    case = generate(rows, columns, classes)
    return Case(
        case.X.astype(dtype), case.y, case.X_test[:TEST_ROWS].astype(dtype), case.y_test[:TEST_ROWS], classes, []
    )


def _text(rows: int, words: int) -> Case:
    """Documents of 80 words with Zipf's frequencies, as rows of length 1."""
    random = np.random.default_rng([rows, words])
    cells = np.repeat(np.arange(rows), 80), (words ** random.random(rows * 80)).astype(int) - 1
    X = normalize(scipy.sparse.csr_matrix((np.log1p(cells[1] + 1.0), cells), shape=(rows, words)))
    y = (X @ random.normal(size=words) + random.normal(size=rows) / 3 > 0).astype(int)
    return Case(X, y, X, y, 2, [])


KERNEL_CASES = {
    "binary 2k": partial(_generated, 2000, 20),
    "binary 10k, float64": partial(_generated, 10_000, 28, 2, np.float64),
    "binary 10k, C=30": partial(_generated, 10_000, 12),
    "binary 50k": partial(_generated, 50_000, 16),
    "binary 200 columns": partial(_generated, 5000, 200),
    "binary 1,000 columns": partial(_generated, 2000, 1000),
    "5 classes": partial(_generated, 10_000, 20, 5),
    "regression 2k": partial(_generated, 2000, 10, 0, np.float64),
    "regression 20k": partial(_generated, 20_000, 10, 0),
    "regression 100 columns, C=10": partial(_generated, 5000, 100, 0),
}
LINEAR_CASES = {
    "linear, small": partial(_generated, 1000, 20, 2, np.float64),
    "linear, tall": partial(_generated, 500_000, 28),
    "linear, 200 columns": partial(_generated, 50_000, 200, 2, np.float64),
    "linear, 1,000 columns": partial(_generated, 5000, 1000),
    "linear, wide": partial(_generated, 500, 5000, 2, np.float64),
    "linear, 5 classes": partial(_generated, 50_000, 50, 5),
    "linear, hinge, C=0.01": partial(_generated, 50_000, 28),
    "linear, sparse and wide": partial(_text, 20_000, 100_000),
    "linear, sparse and tall": partial(_text, 100_000, 10_000),
}


def _cost(name: str) -> float:
    return float(name.partition("C=")[2] or 1)


def _fit_and_predict(library: Any, case: Case, **settings: Any) -> tuple[Any, np.ndarray]:
    model = (library.SVC if case.classes else library.SVR)(**settings).fit(case.X, case.y)
    return model, model.predict(case.X_test)


def _timing_cells(name: str, case: Case, times: dict[str, float]) -> list[str]:
    peer, ratio = fastest_peer(times)
    shape = "{:,} x {:,}".format(*case.X.shape)
    return [name, shape, report.seconds(times[OURS]), f"{report.seconds(times[peer])} {peer}", f"**{ratio:.1f}x**"]


def _kernel_row(name: str, case: Case, options: Namespace) -> tuple[float, list[str]]:
    ours = partial(_fit_and_predict, foldwise, case, C=_cost(name), n_jobs=options.threads)
    theirs = partial(_fit_and_predict, case=case, C=_cost(name), cache_size=PEER_CACHE_MEGABYTES)
    runners = {OURS: ours, "scikit-learn": partial(theirs, sklearn.svm)}
    with suppress(ImportError):
        from sklearnex import svm as intelex

        runners["intelex"] = partial(theirs, intelex, n_jobs=options.threads)
        if len(case.X) * len(ours()[0].support_) > LIBSVM_TO_CELLS:
            del runners["scikit-learn"]
    times, results = race(entrants(runners, options), options.seconds / 4)
    peer, ratio = fastest_peer(times)
    (model, answers), (peer_model, peer_answers) = results[OURS], results[peer]
    same = np.mean(np.abs(answers - peer_answers) < 0.01)
    return ratio, [
        *_timing_cells(name, case, times),
        f"{len(model.support_):,}",
        f"{len(peer_model.support_):,}",
        f"{same:.2%}",
    ]


def _objective(model: Any, case: Case) -> float:
    scores = model.decision_function(case.X).reshape(len(case.y), -1)
    signs = np.where(case.y[:, None] == model.classes_[-scores.shape[1] :], 1, -1)
    loss = np.sum(np.maximum(1 - signs * scores, 0) ** (1 if model.loss == "hinge" else 2))
    return (np.sum(model.coef_**2) + np.sum(model.intercept_**2)) / 2 + model.C * loss


def _linear_row(name: str, case: Case, options: Namespace) -> tuple[float, list[str]]:
    settings = {"C": _cost(name), "loss": "hinge" if "hinge" in name else "squared_hinge", "random_state": 0}
    models = {OURS: foldwise.LinearSVC(**settings, n_jobs=options.threads)}
    if "hinge" not in name:
        models["primal"] = sklearn.svm.LinearSVC(**settings, dual=False)
    # On a tall dense table the dual solver runs to its limit of epochs.
    if "hinge" in name or scipy.sparse.issparse(case.X) or case.X.shape[0] < 2 * case.X.shape[1]:
        models["dual"] = sklearn.svm.LinearSVC(**settings, dual=True)
    times, _ = race(
        {runner: partial(model.fit, case.X, case.y) for runner, model in models.items()}, options.seconds / 4
    )
    peer, ratio = fastest_peer(times)
    return ratio, [
        *_timing_cells(name, case, times),
        f"{_objective(models[OURS], case) / _objective(models[peer], case):.6f}",
    ]


def run(options: Namespace) -> str:
    warnings.simplefilter("ignore")
    threadpool_limits(options.threads)
    warm_up()
    kernel, linear = {}, {}
    for name, make in chosen(KERNEL_CASES | LINEAR_CASES, options):
        is_table = name not in KERNEL_CASES | LINEAR_CASES
        case = standardised(make(), MAX_TABLE_ROWS, TEST_ROWS) if is_table else make()
        if name in KERNEL_CASES or (is_table and len(case.X) >= MIN_ROWS):
            kernel[name] = _kernel_row(name, case, options)
            report.progress(*kernel[name][1])
        if name in LINEAR_CASES or (is_table and case.classes):
            linear[name] = _linear_row(name, case, options)
            report.progress(*linear[name][1])
    parts = [report.setting(options.threads, ("numba", "scikit-learn", "scikit-learn-intelex"))]
    for label, results, header in (
        ("RBF `SVC` and `SVR`, fit and predict", kernel, ["support vectors", "the peer's", "same answer"]),
        ("`LinearSVC`, fit", linear, ["objective over the peer's"]),
    ):
        if results:
            parts.append(f"- {label}: {report.summary({name: one[0] for name, one in results.items()})}.")
            parts.append(
                report.table(
                    ["case", "table", OURS, "fastest peer", "ratio", *header], (one[1] for one in results.values())
                )
            )
    return "\n\n".join(parts)
