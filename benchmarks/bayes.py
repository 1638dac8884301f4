"""Naive Bayes against scikit-learn: a fit, then the classes or the probabilities of the same rows."""

import re
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn.naive_bayes
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import report
from benchmarks.linear_cases import Table, coded, dense, review_words, tf_idf, word_counts
from benchmarks.race import OURS, fastest_peer, race

PEER = "scikit-learn"
SECONDS_SHARE = 1 / 16


def _counts(rows: int, columns: int, classes: int, dtype: Any = float) -> Table:
    table = dense(rows, columns, classes)
    return table._replace(X=np.floor(np.maximum(2 * table.X + 1, 0)).astype(dtype))


def _cases(options: Namespace) -> dict[str, tuple[Callable[[], Table], str]]:
    cases = {
        "small": (partial(_counts, 1000, 20, 2), "Gaussian Multinomial Bernoulli Categorical"),
        "narrow": (partial(_counts, 500_000, 10, 2), "Gaussian Multinomial Bernoulli"),
        "tall": (partial(_counts, 50_000, 100, 2), "Gaussian Multinomial Bernoulli"),
        "integers": (partial(_counts, 100_000, 30, 5, int), "Multinomial Categorical"),
        "column-major": (partial(dense, 100_000, 30, 3, dtype=np.float32, order="F"), "Gaussian"),
        "20 classes": (partial(_counts, 20_000, 100, 20), "Gaussian Multinomial"),
        "wide": (partial(_counts, 500, 5000, 2), "Gaussian Multinomial Bernoulli"),
        "words": (partial(word_counts, 50_000, 30_000, 2), "Multinomial Bernoulli"),
        "words, 20 classes": (lambda: tf_idf(word_counts(20_000, 30_000, 20)), "Multinomial"),
    }
    real = {"adult": "Gaussian", "letter": "Gaussian Categorical", "spambase": "Multinomial Bernoulli"}
    if options.tables:
        cases |= {name: (partial(coded, options.tables, name), kinds) for name, kinds in real.items()}
        cases["food_reviews"] = partial(review_words, options.tables), "Multinomial Bernoulli"
    return cases


def _fit_and_answer(model: Any, table: Table, method: str) -> np.ndarray:
    return getattr(model.fit(table.X, table.y), method)(table.X)


def run(options: Namespace) -> str:
    threadpool_limits(options.threads)
    rows, ratios, tall = [], {"predict": {}, "predict_proba": {}}, set()
    for label, (make, kinds) in _cases(options).items():
        names = {kind: name for kind in kinds.split() if re.search(options.only or "", name := f"{label}: {kind}")}
        table = make() if names else None
        for kind, name in names.items():
            models = {
                OURS: getattr(foldwise, f"{kind}NB")(n_jobs=options.threads),
                PEER: getattr(sklearn.naive_bayes, f"{kind}NB")(),
            }
            cells = [name, table.shape]
            for method, found in ratios.items():
                runners = {runner: partial(_fit_and_answer, model, table, method) for runner, model in models.items()}
                runners[OURS]()
                times, answers = race(runners, options.seconds * SECONDS_SHARE)
                found[name] = fastest_peer(times)[1]
                cells += [*map(report.seconds, times.values()), f"**{found[name]:.1f}x**"]
            rows.append([*cells, f"{np.abs(answers[OURS] - answers[PEER]).max():.0e}"])
            tall |= {name} if table.is_tall else set()
            report.progress(*rows[-1])
    lines = [
        f"- Fit and `{method}`, {label}: {report.summary(chosen)}."
        for method, found in ratios.items()
        for label, names in (("all cases", found), ("tall dense tables", tall))
        if (chosen := {name: found[name] for name in names})
    ]
    header = ["case", "table", "fit and predict", PEER, "ratio", "fit and predict_proba", PEER, "ratio", "difference"]
    return "\n\n".join([report.setting(options.threads, ("numba", PEER)), "\n".join(lines), report.table(header, rows)])
