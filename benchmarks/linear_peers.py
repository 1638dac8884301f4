"""Each library's ways to solve one linear problem, the usually faster first."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import glum
import joblib
import numpy as np
import skglm
from scipy.special import log_expit, log_softmax
from sklearn import linear_model
from sklearn.model_selection import check_cv

import foldwise
from benchmarks.linear_cases import Table

intelex: Any = None
with suppress(ImportError):
    import sklearnex.linear_model as intelex
    from sklearnex.preview.linear_model import ElasticNet as IntelexElasticNet

FOLDS = 5
MANY = 10_000
# Solvers that build a Hessian, or visit one row at a time, are left out where one fit would take many seconds.
MOST_HESSIAN_PARAMETERS = 1000
MOST_SAGA_CELLS = 300_000
# liblinear penalises its intercept, but only by this much less.
INTERCEPT_SCALING = 20


class Penalty(NamedTuple):
    """Added to the mean loss: alpha·(l1_ratio·‖w‖₁ + (1 - l1_ratio)·‖w‖²/2)."""

    alpha: Any
    l1_ratio: float


def losses(X: Any, y: np.ndarray, classes: int, model: Any) -> np.ndarray:
    scores = X @ np.atleast_2d(model.coef_).T.astype(float) + np.ravel(model.intercept_)
    if classes > 2:
        return -log_softmax(scores, axis=1)[np.arange(len(y)), y]
    return -log_expit(scores[:, 0] * (2 * y - 1)) if classes else (scores[:, 0] - y) ** 2 / 2


def objective(table: Table, penalty: Penalty, model: Any) -> float:
    w, (alpha, ratio) = np.ravel(model.coef_).astype(float), penalty
    return losses(*table, model).mean() + alpha * (ratio * np.abs(w).sum() + (1 - ratio) * (w @ w) / 2)


def ours(table: Table, penalty: Penalty, threads: int) -> Any:
    (alpha, ratio), rows = penalty, len(table.y)
    if table.classes:
        return foldwise.LogisticRegression(C=1 / (alpha * rows), l1_ratio=ratio, n_jobs=threads)
    if ratio:
        return foldwise.ElasticNet(alpha, l1_ratio=ratio, n_jobs=threads)
    return foldwise.Ridge(alpha * rows, n_jobs=threads) if alpha else foldwise.LinearRegression(n_jobs=threads)


def _glum(table: Table, kind: Any = glum.GeneralizedLinearRegressor, **options: Any) -> dict[str, Any]:
    def make(tol: float) -> Any:
        return kind(family="binomial" if table.classes else "normal", gradient_tol=tol, **options)

    return {"glum": make} if table.classes <= 2 and table.X.shape[1] <= MOST_HESSIAN_PARAMETERS else {}


def _logistic(table: Table, alpha: float, ratio: float) -> dict[str, Any]:
    options = {"C": 1 / (alpha * len(table.y)), "l1_ratio": ratio, "max_iter": MANY}
    solver, makers = partial(linear_model.LogisticRegression, **options), {}
    if not ratio:
        if intelex and not table.is_sparse:
            makers["sklearnex"] = partial(intelex.LogisticRegression, **options)
        makers |= {f"scikit-learn {name}": partial(solver, solver=name) for name in ("lbfgs", "newton-cg")}
        if table.X.shape[1] * (table.classes if table.classes > 2 else 1) <= MOST_HESSIAN_PARAMETERS:
            makers["scikit-learn newton-cholesky"] = partial(solver, solver="newton-cholesky")
    if table.classes == 2 and ratio:
        makers["skglm"] = partial(skglm.SparseLogisticRegression, alpha, l1_ratio=ratio, max_iter=100)
    if table.classes == 2 and ratio in (0, 1) and (ratio or not table.is_tall):
        makers["scikit-learn liblinear"] = partial(solver, solver="liblinear", intercept_scaling=INTERCEPT_SCALING)
    makers |= _glum(table, alpha=alpha, l1_ratio=ratio)
    if table.X.size <= MOST_SAGA_CELLS or not makers:
        makers["scikit-learn saga"] = partial(solver, solver="saga", max_iter=300)
    return makers


def _elastic_net(table: Table, alpha: float, ratio: float) -> dict[str, Any]:
    options, makers = {"alpha": alpha, "l1_ratio": ratio, "max_iter": MANY}, {}
    if not table.is_sparse and table.X.shape[0] > table.X.shape[1]:
        makers["scikit-learn Gram"] = partial(linear_model.ElasticNet, precompute=True, **options)
    if intelex and not table.is_sparse:
        makers["sklearnex"] = partial(IntelexElasticNet, **options)
    makers["skglm"] = partial(skglm.ElasticNet, alpha, ratio)
    makers["scikit-learn"] = partial(linear_model.ElasticNet, **options)
    return makers | _glum(table, alpha=alpha, l1_ratio=ratio)


def _least_squares(table: Table, alpha: float) -> dict[str, Any]:
    ridge, makers = alpha * len(table.y), {}
    if intelex and not table.is_sparse and table.X.shape[0] > table.X.shape[1]:
        makers["sklearnex"] = lambda tol: intelex.Ridge(ridge) if ridge else intelex.LinearRegression()
    for name in ("sparse_cg", "lsqr") if table.is_sparse else ("cholesky", "lsqr"):
        makers[f"scikit-learn Ridge {name}"] = partial(linear_model.Ridge, ridge, solver=name)
    if not ridge:
        makers["scikit-learn"] = linear_model.LinearRegression
    return makers | _glum(table, alpha=alpha, l1_ratio=0)


def single_fits(table: Table, penalty: Penalty) -> dict[str, Callable[..., Any]]:
    """Each takes `tol` and gives an estimator."""
    if table.classes:
        return _logistic(table, *penalty)
    return _elastic_net(table, *penalty) if penalty.l1_ratio else _least_squares(table, penalty.alpha)


def _inverse_strengths(table: Table, alphas: np.ndarray) -> np.ndarray:
    return 1 / (alphas * len(table.y) * (FOLDS - 1) / FOLDS)


def validated(library: Any, table: Table, path: Penalty, **options: Any) -> np.ndarray:
    """The mean held-out loss at each alpha, by a library with scikit-learn's classes."""
    if not table.classes:
        model = library.ElasticNetCV(alphas=path.alpha, l1_ratio=path.l1_ratio, cv=FOLDS, **options)
        return model.fit(table.X, table.y).mse_path_.mean(axis=1) / 2
    options |= {"scoring": "neg_log_loss", "use_legacy_attributes": False, "cv": FOLDS}
    model = library.LogisticRegressionCV(Cs=_inverse_strengths(table, path.alpha), l1_ratios=[path.l1_ratio], **options)
    with joblib.parallel_config("threading"):
        return -model.fit(table.X, table.y).scores_.mean(axis=0)[0]


def _by_hand(make: Callable[..., Any], table: Table, path: Penalty, tol: float, limit: float) -> np.ndarray:
    """For estimators with no class of their own for it: a warm-started loop, with no refit. It gives up at `limit`."""
    X, y, classes = table
    found, began = np.zeros(len(path.alpha)), time.perf_counter()
    for training, held_out in check_cv(FOLDS, y, classifier=bool(classes)).split(X, y):
        model, X_training, X_held_out = make(tol=tol).set_params(warm_start=True), X[training], X[held_out]
        if not classes and not table.is_sparse:
            X_training = np.asfortranarray(X_training)
        for step, alpha in enumerate(path.alpha):
            model.set_params(**({"C": 1 / (alpha * len(training))} if hasattr(model, "C") else {"alpha": alpha}))
            found[step] += losses(X_held_out, y[held_out], classes, model.fit(X_training, y[training])).mean() / FOLDS
            if time.perf_counter() - began > limit:
                raise TimeoutError
    return found


def validated_paths(table: Table, path: Penalty, threads: int) -> dict[str, Callable[..., np.ndarray]]:
    """Each takes `tol` and a `limit` in seconds, and gives the mean held-out loss at each alpha."""

    def built_in(tol: float, limit: float, **options: Any) -> np.ndarray:
        return validated(linear_model, table, path, tol=tol, max_iter=MANY, n_jobs=threads, **options)

    singles, runners = single_fits(table, path._replace(alpha=path.alpha[0])), {}
    if not table.classes:
        runners["scikit-learn"] = built_in
    for name in ("lbfgs", "newton-cholesky", "liblinear"):
        if f"scikit-learn {name}" in singles:
            scaling = INTERCEPT_SCALING if name == "liblinear" else 1
            runners[f"scikit-learn {name}"] = partial(built_in, solver=name, intercept_scaling=scaling)
    others = [name for name in ("sklearnex", "skglm", "glum") if name in singles]
    return runners | {name: partial(_by_hand, singles[name], table, path) for name in others}
