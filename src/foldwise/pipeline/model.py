"""`Model` and `Audit`: thin fronts on the frozen records."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.fitted.file import load_fitted, save_fitted
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Setup
from foldwise.fitted.summary import audit_summary, describe_kept_rows, describe_settings, rows_kept_by, run_summary
from foldwise.models.decision.conformal import USUAL_COVERAGE
from foldwise.models.finding import Finding
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.display import as_html, as_line, audit_as_html
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.later import answer, labelled_rows
from foldwise.pipeline.novelties import UnseenCategories
from foldwise.runtime.threads import thread_count
from foldwise.store.output import PathLike
from foldwise.table.inputs import Inputs
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.schema import Schema
from foldwise.table.sources import read_table
from foldwise.table.target import Target

if TYPE_CHECKING:
    from foldwise.report import Page

logger = logging.getLogger(__name__)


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
        return audit_summary(self.target, self.schema, self.setup)

    def __repr__(self) -> str:
        lines = [f"  {finding.kind} ({finding.action}): {finding.message}" for finding in self.findings]
        return "\n".join([f"<foldwise.Audit of {self.target.name!r}: {self.setup.split} split>", *lines])

    def _repr_html_(self) -> str:
        return audit_as_html(self.summary())


class Model:
    """A fitted and tested model, from `foldwise.fit` or `foldwise.load`.

    Methods that take `data` accept whatever `fit` does, with its reading options. Columns are found by name, and those
    of a plain array by position. `threads` is every allowed core by default.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._has_warned = False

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
        record, classes = self.fitted.out_of_fold, self.classes
        y = record.y if classes is None else classes[record.y]
        known = {"row": record.rows, "fold": record.folds, "repeat": record.repeats, "truth": y}
        return pl.DataFrame(known | prediction_columns(self.fitted, self.fitted.decision.adjust(record.prediction)))

    def predict(self, data: Any, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> np.ndarray:
        """A label or a value for each row."""
        return self.fitted.decide(answer(self.fitted, FittedPipeline.predict, data, threads, reading))

    def predict_proba(self, data: Any, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> np.ndarray:
        """For each row, the probability of each of `classes`."""
        if self.fitted.target.task == "regression":
            raise InputError("A regression has no class probabilities. Use predict, or fit with a classification task.")
        return answer(self.fitted, FittedPipeline.predict, data, threads, reading)

    def predict_frame(self, data: Any, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> pl.DataFrame:
        """The columns of `foldwise predict`: prediction, then proba_<label> for each class."""
        return pl.DataFrame(
            prediction_columns(self.fitted, answer(self.fitted, FittedPipeline.predict, data, threads, reading))
        )

    def predict_interval(
        self, data: Any, coverage: float = USUAL_COVERAGE, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """(rows, 2): a low and a high value, between which the truth lies for a share `coverage` of rows."""
        return self._cover(FittedPipeline.interval, data, coverage, threads, reading)

    def predict_set(
        self, data: Any, coverage: float = USUAL_COVERAGE, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """(rows, classes) booleans: sets of `classes` that hold the truth for a share `coverage` of each class."""
        return self._cover(FittedPipeline.sets, data, coverage, threads, reading)

    def with_prevalence(self, prevalence: Any) -> "Model":
        """A copy for rows with other base rates: the positive class's share, or every class's, in order or by label.

        Probabilities, the rule, its expected confusion matrix and the sets follow. The copy has no test scores.
        """
        from foldwise.pipeline.deciding import at_prevalence

        return Model(at_prevalence(self.fitted, prevalence))

    def evaluate(
        self, data: Any, target: Any = None, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> dict[str, float | None]:
        """Every metric of the task on labelled rows, and with costs the mean `cost` of a row.

        Give `target` if the table lacks the fitted target column.
        """
        return _evaluate(self.fitted, data, target, Reading.of(reading), threads)

    def summary(self) -> dict[str, Any]:
        """The run as plain values: what `foldwise fit --json` prints."""
        return run_summary(self.fitted)

    def save(self, path: PathLike) -> None:
        """Write the model file, replacing any file at `path` atomically. Logs a line if it holds training rows."""
        save_fitted(self.fitted, path)
        if members := rows_kept_by(self.fitted):
            logger.warning("%s", describe_kept_rows(members))

    def refit(
        self,
        data: Any,
        candidate: str | None = None,
        *,
        target: Any = None,
        group: Any = None,
        time: Any = None,
        weight: Any = None,
        threads: int | None = None,
        **reading: Unpack[ReadOptions],
    ) -> "Model":
        """The same recipe and schema on new rows, or another `candidate` of the leaderboard. It has no test score.

        Give `target`, `group`, `time` and `weight` as for `fit` if the table lacks the model's columns for them.
        """
        from foldwise.pipeline.refitting import refit

        roles = {"target": target, "group": group, "time": time, "weight": weight}
        return Model(refit(self.fitted, data, roles, candidate, thread_count(threads), Reading.of(reading)))

    def explain(self, data: Any = None, **options: Any) -> Any:
        """What the model relies on, and with `data` the reasons for each row's prediction."""
        from foldwise.pipeline.explaining import explain

        return explain(self.fitted, data, **options)

    def report(self, path: PathLike | None = None, *, rows: bool = True) -> "Page | None":
        """Write the report, one HTML file that works offline. With no path, return it for a notebook to show.

        With `rows=False` it shows no single row.
        """
        from foldwise.report import report_page

        page = report_page(self.fitted, rows)
        if path is None:
            return page
        page.save(path)
        return None

    def export(
        self,
        path: PathLike,
        dialect: str = "duckdb",
        table: str | Sequence[str] = "rows",
        carry: str | Sequence[str] = (),
        coverage: float | None = None,
    ) -> None:
        """Write the whole model as ONNX or as one SQL query, by the suffix of `path`. `coverage` adds bounds."""
        from foldwise.export import export

        export(self.fitted, path, dialect, table, carry, coverage)
        if coverage is not None:
            warn_of_time(self.fitted)

    def __repr__(self) -> str:
        return as_line(self.fitted)

    def _repr_html_(self) -> str:
        return as_html(self.fitted)

    def _cover(
        self, question: Any, data: Any, coverage: float, threads: int | None, reading: ReadOptions
    ) -> np.ndarray:
        bounds = answer(self.fitted, partial(question, coverage=coverage), data, threads, reading)
        if not self._has_warned:
            self._has_warned = True
            warn_of_time(self.fitted)
        return bounds


@fork_safe
def _evaluate(fitted: Fitted, data: Any, labels: Any, reading: Reading, threads: int | None) -> dict[str, float | None]:
    named = labels if isinstance(labels, str) else fitted.target.name
    table = read_table(data, reading, fitted.schema.expected(named, fitted.weight_column))
    rows, fields = labelled_rows(table, labels, fitted.schema, fitted.target, fitted.weight_column)
    novelties = UnseenCategories(fitted)
    novelties.count(table, fields)
    novelties.warn()
    outcome = replace(
        fitted.outcome_of(rows.y, fitted.predict(rows.inputs, thread_count(threads)), None), weight=rows.weight
    )  # at the rows' own base rates
    return fitted.pipeline.scores(outcome)


def prediction_columns(fitted: Fitted, prediction: np.ndarray) -> dict[str, pl.Series]:
    """The columns of `foldwise predict`."""
    probabilities = {
        f"proba_{label}": pl.Series(prediction[:, code]) for code, label in enumerate(fitted.target.classes)
    }
    decisions = fitted.decide(prediction)
    return {"prediction": pl.Series(decisions.tolist() if decisions.dtype.kind == "U" else decisions)} | probabilities


def coverage_columns(
    fitted: Fitted, inputs: Inputs, prediction: np.ndarray, threads: int, coverage: float
) -> dict[str, pl.Series]:
    """The columns that `--coverage` adds."""
    if fitted.target.task == "regression":
        names, bounds = ["lower", "upper"], fitted.conformal.interval(inputs, prediction, threads, coverage)
    else:
        names = [f"in_set_{label}" for label in fitted.target.classes]
        bounds = fitted.conformal.sets(prediction, coverage)
    return {name: pl.Series(column) for name, column in zip(names, bounds.T, strict=True)}


def warn_of_time(fitted: Fitted) -> None:
    """Under a split in time, say what a coverage is worth."""
    if caveat := fitted.conformal.caveat:
        logger.warning("%s", caveat)


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` or `foldwise fit` wrote. The file holds data only: no code from it runs."""
    return Model(load_fitted(path))
