"""The small network against scikit-learn's: the loss with defaults, and the time to reach the peer's loss."""

import warnings
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import report
from benchmarks.cases import Case, chosen, generate
from benchmarks.race import race

MAX_ROWS, MAX_LEVELS = 10_000, 32
WORKS = (0.03, 0.1, 0.3, 1, 3)
PEERS = {"MLP": {}, "MLP, stopping early": {"early_stopping": True}}
SECONDS_SHARE = 1 / 40
GENERATED = {
    "small": partial(generate, 1000, 10),
    "values": partial(generate, 5000, 20, 0),
    "10 classes": partial(generate, 5000, 20, 10),
    "wide": partial(generate, 2000, 300),
}


def _encoded(case: Case) -> Case:
    levels = OneHotEncoder(max_categories=MAX_LEVELS, handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((levels, case.categorical), remainder=StandardScaler()).fit(case.X[:MAX_ROWS])
    X, X_test = (np.nan_to_num(encoder.transform(rows[:MAX_ROWS])).astype(np.float32) for rows in (case.X, case.X_test))
    y, y_test = case.y[:MAX_ROWS], case.y_test[:MAX_ROWS]
    if not case.classes:
        y, y_test = (((values - y.mean()) / y.std()).astype(np.float32) for values in (y, y_test))
    return replace(case, X=X, y=y, X_test=X_test, y_test=y_test)


def _measure(model: Any, case: Case, options: Namespace) -> tuple[float, float]:
    """Seconds to fit, and the loss."""
    times, _ = race({"fit": partial(model.fit, case.X, case.y)}, options.seconds * SECONDS_SHARE)
    if not case.classes:
        return times["fit"], case.loss(model.predict(case.X_test))
    chances = np.zeros((len(case.X_test), case.classes))
    chances[:, model.classes_] = model.predict_proba(case.X_test)
    return times["fit"], case.loss(chances / chances.sum(axis=1, keepdims=True))


def run(options: Namespace) -> str:
    threadpool_limits(options.threads)
    warnings.simplefilter("ignore", ConvergenceWarning)
    foldwise.NetworkRegressor().fit(np.eye(3), np.arange(3)).predict(np.eye(3))
    rows, ratios, wins = [], {name: {} for name in PEERS}, dict.fromkeys(PEERS, 0)
    for label, make in chosen(GENERATED, options):
        case = _encoded(make())
        kind = foldwise.NetworkClassifier if case.classes else foldwise.NetworkRegressor
        network = partial(kind, random_state=0, n_jobs=options.threads)
        ours = {1: _measure(network(), case, options)}
        cells = [label, case.shape, report.seconds(ours[1][0]), f"{ours[1][1]:.4f}"]
        for name, settings in PEERS.items():
            peer = (MLPClassifier if case.classes else MLPRegressor)(random_state=0, **settings)
            # Its inner split is stratified, and refuses a class with one row.
            kept = np.bincount(case.y)[case.y] > 1 if case.classes else slice(None)
            taken, loss = _measure(peer, replace(case, X=case.X[kept], y=case.y[kept]), options)
            wins[name] += ours[1][1] <= loss
            match = "not matched"
            for work in WORKS:
                ours[work] = ours.get(work) or _measure(network(work=work), case, options)
                if ours[work][1] <= loss:
                    ratios[name][label] = taken / ours[work][0]
                    match = f"**{ratios[name][label]:.1f}x**"
                    break
            cells += [report.seconds(taken), f"{loss:.4f}", match]
        rows.append(cells)
        report.progress(*cells)
    lines = [
        f"- {name}: our defaults have the lower loss on {wins[name]} of {len(rows)} tables. Matched on {len(found)}"
        + (f", faster by {report.summary(found)}." if found else ".")
        for name, found in ratios.items()
    ]
    header = ["case", "table", "fit", "loss", *(cell for name in PEERS for cell in (name, "its loss", "to match"))]
    setting = report.setting(options.threads, ("numba", "scikit-learn"))
    return "\n\n".join([setting, "\n".join(lines), report.table(header, rows)])
