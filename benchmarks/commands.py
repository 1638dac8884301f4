"""Every command and `Model` method on every shape. `--only` picks shapes, and `--peers` operations."""

import logging
import pickle
import re
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

import foldwise as fw
from benchmarks.commands_watch import Measure, Operation, Tested, command, measure, serve_until_healthy
from benchmarks.report import progress, seconds, setting, table
from benchmarks.shapes import SHAPES, TEST_ROWS, Shape, chosen_shapes, make
from foldwise.engines.warmup import warm_up

REGRESSIONS = ("usual", "many categories")
EXPLAINED_ROWS, FOLDS = 100, 5
PEER = "LightGBM, five folds and a refit"

Measures = dict[str, Measure | None]  # by operation; None for a refusal


class Job:
    """One table in memory and on disk, and the operations on it."""

    def __init__(self, shape: Shape, is_regression: bool, folder: Path, threads: int) -> None:
        frame, classes, values = make(shape)
        labels = pl.Series(values.round(4)) if is_regression else "class " + pl.Series(classes).cast(pl.String)
        frame = frame.with_columns(y=labels)
        self.rows, self.test, self.few = frame[: shape.rows], frame[-TEST_ROWS:], frame[-EXPLAINED_ROWS:].drop("y")
        self.classes, self.folder, self.threads = 0 if is_regression else labels.n_unique(), folder, threads
        self.models: dict[str, fw.Model] = {}  # by effort
        for name in ("rows", "test", "few"):
            getattr(self, name).write_csv(folder / f"{name}.csv")

    def fit(self, effort: Any) -> Tested:
        model = self.models[effort] = fw.fit(self.rows, "y", effort=effort, test=self.test, threads=self.threads)
        return Tested(model.summary()["test"][model.fitted.results.setup.metric])

    @property
    def model(self) -> fw.Model:
        return self.models.get("standard") or self.models["quick"]

    def fits(self) -> dict[str, Operation]:
        kind = fw.AutoClassifier if self.classes else fw.AutoRegressor
        return {
            "`fit`": partial(self.fit, "standard"),
            PEER: partial(lightgbm_job, self.rows, self.test, self.threads),
            "`fit`, quick": partial(self.fit, "quick"),
            "`AutoClassifier` or `AutoRegressor`, quick": lambda: kind(effort="quick", n_jobs=self.threads).fit(
                self.rows.drop("y"), self.rows["y"].to_numpy()
            ),
            "`foldwise fit`, quick": self._command("fit rows.csv --target y --effort quick --test test.csv --out q.fw"),
            "`audit`": partial(fw.audit, self.rows, "y", threads=self.threads),
            "`foldwise audit`": self._command("audit rows.csv --target y"),
        }

    def methods(self) -> dict[str, Operation | None]:
        """These need the models, and the file of one. None does not apply to the task."""
        rows, folder, classes = self.rows, self.folder, self.classes

        def on(method: str, data: Any, **options: Any) -> Operation:
            return lambda: getattr(self.model, method)(data, threads=self.threads, **options)

        return {
            "`predict`": on("predict", rows),
            "`predict_proba`": on("predict_proba", rows) if classes else None,
            "`predict`, one dict": on("predict", self.few.row(0, named=True)),
            "`predict`, a frame of one row": on("predict", self.few[:1]),
            "`predict_set` or `predict_interval`": on("predict_set" if classes else "predict_interval", rows),
            "`with_prevalence`": (lambda: self.model.with_prevalence(np.ones(classes) / classes)) if classes else None,
            "`evaluate`": on("evaluate", rows),
            "`explain`, reasons": on("explain", self.few),
            "`explain`, importances": on("explain", self.test, rows=0),
            "`refit`, quick": lambda: self.models["quick"].refit(rows, threads=self.threads),
            "`summary`": lambda: self.model.summary(),
            "`oof`": lambda: self.model.oof,
            "`save`": lambda: self.model.save(folder / "model.fw"),
            "`load`": partial(fw.load, folder / "model.fw"),
            "pickle and unpickle": lambda: pickle.loads(pickle.dumps(self.model)),
            "`report`": lambda: self.model.report(folder / "report.html"),
            "`export`, ONNX": lambda: self.model.export(folder / "model.onnx"),
            "`export`, SQL": lambda: self.model.export(folder / "model.sql"),
            "`foldwise predict`": self._command("predict model.fw rows.csv --out predictions.csv"),
            "`foldwise evaluate`": self._command("evaluate model.fw rows.csv"),
            "`foldwise explain`": self._command("explain model.fw few.csv --out reasons.csv"),
            "`foldwise export`, ONNX": partial(command, folder, "export model.fw --out model.onnx"),
            "`foldwise serve`, until healthy": partial(
                serve_until_healthy, folder, f"serve model.fw --threads {self.threads}"
            ),
        }

    def _command(self, line: str) -> Operation:
        return partial(command, self.folder, f"{line} --threads {self.threads}")


def lightgbm_job(rows: pl.DataFrame, test: pl.DataFrame, threads: int) -> Tested:
    """What a careful user of LightGBM does: five folds for a score, and a fit on all rows. One fold is run."""
    import lightgbm
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import log_loss, root_mean_squared_error
    from sklearn.model_selection import KFold

    both = pl.concat([rows, test])
    plain = both.drop("^text.*$", "y")
    categories = [place for place, dtype in enumerate(plain.dtypes) if dtype == pl.String]
    X: Any = plain.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float32).to_numpy()
    if texts := [TfidfVectorizer(min_df=2).fit_transform(column) for column in both.select(pl.col("^text.*$"))]:
        X = sparse.hstack([X, *texts], "csr")
    settings: dict[str, Any] = {"objective": "regression", "num_threads": threads, "verbose": -1}
    y, classes = both["y"].to_numpy(), 0
    if both["y"].dtype == pl.String:
        y, classes = both["y"].rank("dense").to_numpy() - 1, both["y"].n_unique()
        settings |= {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    binned = lightgbm.Dataset(X[: len(rows)], y[: len(rows)], categorical_feature=categories, free_raw_data=False)
    prediction, truth = lightgbm.train(settings, binned).predict(X[len(rows) :]), y[len(rows) :]
    loss = log_loss(truth, prediction, labels=range(classes)) if classes else root_mean_squared_error(truth, prediction)
    began = time.perf_counter()
    lightgbm.cv(settings, binned, folds=[next(KFold(FOLDS).split(np.arange(len(rows))))])
    return Tested(loss, (FOLDS - 1) * (time.perf_counter() - began))


def measures(label: str, shape: Shape, threads: int, is_wanted: Callable[[str], Any]) -> Measures:
    found: Measures = {}
    with TemporaryDirectory() as folder:
        job = Job(shape, label in REGRESSIONS, Path(folder), threads)
        fits = job.fits()
        for name, operation in (fits | job.methods()).items():
            if operation is None or not is_wanted(name):
                continue
            if name not in fits and not (job.folder / "model.fw").exists():
                if "quick" not in job.models:
                    job.fit("quick")
                job.model.save(job.folder / "model.fw")
            try:
                found[name] = measure(operation)
            except fw.InputError as error:
                progress(error)
                found[name] = None
            progress(label, job.rows.shape, name, found[name])
    return found


def tables(full: dict[str, Measures], tenth: dict[str, Measures]) -> list[str]:
    # A classification has every operation, and so gives their order.
    names = dict.fromkeys(name for found in sorted(full.values(), key=len, reverse=True) for name in found)

    def section(title: str, cell: Callable[[Measure, Measure | None], str], refused: str = "") -> str:
        def text(label: str, name: str) -> str:
            own = full[label].get(name)
            return cell(own, tenth.get(label, {}).get(name)) if own else refused * (name in full[label])

        rows = [[name, *(text(label, name) for label in full)] for name in names]
        return f"## {title}\n\n{table(['operation', *full], [row for row in rows if any(row[1:])])}"

    return [
        section("Time", lambda own, _: seconds(own.seconds), "refused"),
        section("Test loss", lambda own, _: "" if own.loss is None else f"{own.loss:.4f}"),
        section("Peak memory in MB", lambda own, _: f"{own.megabytes:,.0f}"),
        section("Growth", lambda own, small: f"{own.seconds / small.seconds:.1f}x" if small else ""),
    ]


def run(options: Namespace) -> str:
    logging.disable(logging.WARNING)
    is_wanted = re.compile(options.peers or "").search
    warm_up()
    measures("warming up", SHAPES["tiny"], options.threads, lambda name: is_wanted(name) and "foldwise" not in name)
    full, tenth = {}, {}
    for label, shape in chosen_shapes(options).items():
        if shape is not SHAPES["tiny"]:
            tenth[label] = measures(label, shape.tenth(), options.threads, lambda one: is_wanted(one) and one != PEER)
        full[label] = measures(label, shape, options.threads, is_wanted)
    figures = [
        f"- {label.capitalize()}: `fit` takes {seconds(ours.seconds)} and {ours.megabytes:,.0f} MB for a test loss of "
        f"{ours.loss:.4f}; LightGBM takes {seconds(theirs.seconds)} for {theirs.loss:.4f}."
        for label, found in full.items()
        if (ours := found.get("`fit`")) and (theirs := found.get(PEER))
    ]
    return "\n\n".join([setting(options.threads, ["numba", "polars", "lightgbm"]), *figures, *tables(full, tenth)])
