"""`Model`: a thin front on the fitted record."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.fitted import Fitted, load_fitted
from foldwise.pipeline.intake import rows_to_score
from foldwise.runtime.threads import thread_count
from foldwise.selection.metrics import Outcome, score_all
from foldwise.store.archive import save_record
from foldwise.store.output import PathLike
from foldwise.table.inputs import Inputs
from foldwise.table.sources import read_table

logger = logging.getLogger(__name__)


class Model:
    """A fitted and tested model, from `foldwise.fit` or `foldwise.load`.

    Methods that take `data` accept whatever `fit` does. Columns are found by name, and those of a plain array by
    position. `threads` is every allowed core by default.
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
        """The chosen candidate's prediction for each training row, made by the fold that did not train on it."""
        record, classes = self.fitted.results.out_of_fold, self.classes
        truth = record.truth if classes is None else classes[record.truth]
        known = pl.DataFrame({"row": record.rows, "fold": record.folds, "truth": truth})
        return known.hstack(self._frame(record.response))

    def predict(self, data: Any, *, threads: int | None = None) -> np.ndarray:
        """A label or a value for each row."""
        return self.fitted.target.decide(self._respond(data, threads))

    def predict_proba(self, data: Any, *, threads: int | None = None) -> np.ndarray:
        """For each row, the probability of each of `classes`."""
        if self.classes is None:
            raise InputError("A regression has no class probabilities. Use predict, or fit with a classification task.")
        return self._respond(data, threads)

    def predict_frame(self, data: Any, *, threads: int | None = None) -> pl.DataFrame:
        """The columns of `foldwise predict`: prediction, then proba_<label> for each class."""
        return self._frame(self._respond(data, threads))

    def evaluate(self, data: Any, target: Any = None, *, threads: int | None = None) -> dict[str, float | None]:
        """Every metric of the task on labelled rows. Give `target` if the table lacks the fitted target column."""
        fitted = self.fitted
        rows = rows_to_score(data, target, fitted.schema, fitted.target, fitted.weight_column)
        self._warn_of_unseen(rows.inputs)
        response = fitted.respond(rows.inputs, thread_count(threads))
        return score_all(Outcome(fitted.target, rows.truth, response, rows.weight))

    def summary(self) -> dict[str, Any]:
        """The run as plain values: what `foldwise fit --json` prints."""
        target, results = self.fitted.target, self.fitted.results
        return {
            "task": target.task,
            "target": target.name,
            "classes": target.classes.tolist() or None,
            "positive": None if target.positive is None else target.classes[target.positive].item(),
            "metric": results.metric,
            "columns": {column.name: column.kind for column in self.fitted.schema.columns},
            "rows": {"train": len(results.out_of_fold.rows), "test": results.test_rows},
            "split": {"kind": results.split, "column": None, "folds": results.folds},
            "seed": results.seed,
            "findings": [asdict(finding) | {"columns": list(finding.columns)} for finding in results.findings],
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
        best, tested = results.ranking.leaderboard[0], (results.test or {}).get(results.metric)
        return (
            f"<foldwise.Model: {best.name} for {target.name!r} ({target.task}), {results.metric} "
            f"{best.cv_mean:.4g} +/- {best.cv_se:.2g} in cross-validation"
            + ("" if tested is None else f", {tested:.4g} on {results.test_rows:,} test rows")
            + ">"
        )

    def _respond(self, data: Any, threads: int | None) -> np.ndarray:
        schema = self.fitted.schema
        features = schema.conform(read_table(data, schema.array_columns))
        self._warn_of_unseen(features)
        return self.fitted.respond(features, thread_count(threads))

    def _warn_of_unseen(self, inputs: Inputs) -> None:
        names = [column.name for column in self.fitted.schema.columns if column.kind == "category"]
        for name, levels, cells in zip(names, self.fitted.encoder.levels, inputs.categories, strict=True):
            if len(new := cells.codes[levels.slots(cells) == levels.unseen]):
                message = "Column %r has new categories, such as %.60r, in %d of %d rows. They count as missing."
                logger.warning(message, name, cells.values[new[0]], len(new), len(inputs))

    def _frame(self, response: np.ndarray) -> pl.DataFrame:
        target = self.fitted.target
        probabilities = {f"proba_{label}": response[:, code] for code, label in enumerate(target.classes)}
        return pl.DataFrame({"prediction": target.decide(response)} | probabilities)


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` or `foldwise fit` wrote. The file holds data only: no code from it runs."""
    return Model(load_fitted(path))


def describe_settings(settings: dict[str, Any]) -> str:
    """A candidate's settings on one line."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())
