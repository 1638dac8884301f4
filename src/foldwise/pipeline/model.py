"""`Model` and `Audit`: thin fronts on the frozen records."""

from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from foldwise.auditing.finding import Finding
from foldwise.errors import InputError
from foldwise.fitted import Fitted, Setup, load_fitted
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.later import Novelties, labelled_rows, responses
from foldwise.runtime.threads import thread_count
from foldwise.selection.metrics import Outcome, score_all
from foldwise.store.archive import save_record
from foldwise.store.output import PathLike
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.schema import Schema
from foldwise.table.sources import read_table
from foldwise.table.target import Target


@dataclass(frozen=True, repr=False)
class Audit:
    """What `foldwise.audit` found, and what `fit` would do about it."""

    target: Target
    schema: Schema
    setup: Setup

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.setup.findings

    def summary(self) -> dict[str, Any]:
        """The audit as plain values: what `foldwise audit --json` prints."""
        target, setup = self.target, self.setup
        return {
            "task": target.task,
            "target": target.name,
            "classes": target.classes.tolist() or None,
            "positive": None if target.positive is None else target.classes[target.positive].item(),
            "metric": setup.metric,
            "types": dict(setup.types),
            "columns": {column.name: column.kind for column in self.schema.columns},
            "rows": {"train": setup.training_rows, "test": setup.test_rows},
            "split": {
                "kind": setup.split,
                "column": setup.time if setup.split == "time" else setup.group,
                "group": setup.group,
                "folds": setup.folds,
                "comparison": None if setup.comparison is None else asdict(setup.comparison),
            },
            "seed": setup.seed,
            "findings": [asdict(finding) | {"columns": list(finding.columns)} for finding in setup.findings],
        }

    def __repr__(self) -> str:
        lines = [f"  {finding.kind} ({finding.action}): {finding.message}" for finding in self.findings]
        return "\n".join([f"<foldwise.Audit of {self.target.name!r}: {self.setup.split} split>", *lines])


class Model:
    """A fitted and tested model, from `foldwise.fit` or `foldwise.load`.

    Methods that take `data` accept whatever `fit` does, with its reading options. Columns are found by name, and those
    of a plain array by position. `threads` is every allowed core by default.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of the columns of `predict_proba`; None for a regression."""
        target = self.fitted.target
        return None if target.task == "regression" else target.classes.copy()

    @property
    def leaderboard(self) -> pl.DataFrame:
        """Every candidate, best first, with the settings that its refit would use."""
        rows = self.summary()["leaderboard"]
        return pl.DataFrame([row | {"settings": describe_settings(row["settings"])} for row in rows])

    @property
    def oof(self) -> pl.DataFrame:
        """The chosen candidate's prediction for each validated row, made by the fold that did not train on it."""
        record, classes = self.fitted.results.out_of_fold, self.classes
        truth = record.truth if classes is None else classes[record.truth]
        known = {"row": record.rows, "fold": record.folds, "truth": truth}
        return pl.DataFrame(known | prediction_columns(self.fitted.target, record.response))

    def predict(self, data: Any, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> np.ndarray:
        """A label or a value for each row."""
        return self.fitted.target.decide(_respond(self.fitted, data, Reading.of(reading), threads))

    def predict_proba(self, data: Any, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> np.ndarray:
        """For each row, the probability of each of `classes`."""
        if self.classes is None:
            raise InputError("A regression has no class probabilities. Use predict, or fit with a classification task.")
        return _respond(self.fitted, data, Reading.of(reading), threads)

    def predict_frame(self, data: Any, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> pl.DataFrame:
        """The columns of `foldwise predict`: prediction, then proba_<label> for each class."""
        return pl.DataFrame(
            prediction_columns(self.fitted.target, _respond(self.fitted, data, Reading.of(reading), threads))
        )

    def evaluate(
        self, data: Any, target: Any = None, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> dict[str, float | None]:
        """Every metric of the task on labelled rows. Give `target` if the table lacks the fitted target column."""
        return _evaluate(self.fitted, data, target, Reading.of(reading), threads)

    def summary(self) -> dict[str, Any]:
        """The run as plain values: what `foldwise fit --json` prints."""
        results = self.fitted.results
        return Audit(self.fitted.target, self.fitted.schema, results.setup).summary() | {
            "leaderboard": [asdict(standing) for standing in results.ranking.leaderboard],
            "failed": [asdict(failure) for failure in results.ranking.failed],
            "chosen": results.ranking.leaderboard[0].name,
            "refit": results.refit,
            "fits": results.fits,
            "test": None if results.test is None else dict(results.test),
        }

    def save(self, path: PathLike) -> None:
        """Write the model file, replacing any file at `path` atomically."""
        save_record(self.fitted, path)

    def __repr__(self) -> str:
        target, results = self.fitted.target, self.fitted.results
        best, tested = results.ranking.leaderboard[0], (results.test or {}).get(results.setup.metric)
        return (
            f"<foldwise.Model: {best.name} for {target.name!r} ({target.task}), {results.setup.metric} "
            f"{best.cv_mean:.4g} +/- {best.cv_se:.2g} in cross-validation"
            + ("" if tested is None else f", {tested:.4g} on {results.setup.test_rows:,} test rows")
            + ">"
        )


@fork_safe
def _respond(fitted: Fitted, data: Any, reading: Reading, threads: int | None) -> np.ndarray:
    return np.concatenate([response for _, response in responses(fitted, data, reading, thread_count(threads))])


@fork_safe
def _evaluate(fitted: Fitted, data: Any, labels: Any, reading: Reading, threads: int | None) -> dict[str, float | None]:
    named = labels if isinstance(labels, str) else fitted.target.name
    table = read_table(data, reading, fitted.schema.expected(named, fitted.weight_column))
    rows, fields = labelled_rows(table, labels, fitted.schema, fitted.target, fitted.weight_column)
    novelties = Novelties(fitted)
    novelties.count(table, fields)
    novelties.warn()
    return score_all(
        Outcome(fitted.target, rows.truth, fitted.respond(rows.inputs, thread_count(threads)), rows.weight)
    )


def prediction_columns(target: Target, response: np.ndarray) -> dict[str, pl.Series]:
    """The columns of `foldwise predict`."""
    probabilities = {f"proba_{label}": pl.Series(response[:, code]) for code, label in enumerate(target.classes)}
    decisions = target.decide(response)
    return {"prediction": pl.Series(decisions.tolist() if decisions.dtype.kind == "U" else decisions)} | probabilities


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` or `foldwise fit` wrote. The file holds data only: no code from it runs."""
    return Model(load_fitted(path))


def describe_settings(settings: dict[str, Any]) -> str:
    """A candidate's settings on one line."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())
