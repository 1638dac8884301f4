"""`Model` and `Audit`: thin fronts on the frozen records. Whatever trains, explains or reports is imported on use."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np
import polars as pl

from foldwise.annotations import ColumnLike, TableLike
from foldwise.choices import Device
from foldwise.errors import InputError
from foldwise.fitted.file import load_fitted, save_fitted
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Setup, describe_settings
from foldwise.models.decision.conformal import USUAL_COVERAGE
from foldwise.models.finding import Finding
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.new_data import Method, apply_to, labels_in, read_inputs
from foldwise.pipeline.notebook import audit_html, model_html, model_line
from foldwise.pipeline.options import method_takes
from foldwise.pipeline.recipe import BaseRates, ExplainOptions
from foldwise.pipeline.summary import audit_summary, run_summary
from foldwise.runtime.threads import thread_count
from foldwise.store.output import PathLike
from foldwise.store.records import Json
from foldwise.table.dataset import Dataset
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.schema import Schema
from foldwise.table.target import Target

if TYPE_CHECKING:
    from foldwise.explain.explanation import Explanation
    from foldwise.report import Page

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Audit:
    """What `foldwise.audit` found, and what `fit` would do about it.

    Attributes:
        target: The target's name, task and classes.
        schema: The columns that would be features, with their types.
        setup: The metric, the split and the counts of rows.

    Examples:
        >>> import foldwise as fw
        >>> import polars as pl
        >>> table = pl.DataFrame({"id": range(100), "size": [7 * row % 11 for row in range(100)], "y": [0, 1] * 50})
        >>> finding = fw.audit(table, "y").findings[0]
        >>> finding.kind, finding.columns, finding.action
        ('identifier', ('id',), 'dropped')
    """

    target: Target
    schema: Schema
    setup: Setup

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each has a `kind`, its `columns`, the `action` taken, a `message` and the option to `overrule` it."""
        return self.setup.findings

    def summary(self) -> dict[str, Json]:
        """The audit as plain values: what `foldwise audit --json` prints."""
        return audit_summary(self.target, self.schema, self.setup)

    def __repr__(self) -> str:
        lines = [f"  {finding.kind} ({finding.action}): {finding.message}" for finding in self.findings]
        return "\n".join([f"<foldwise.Audit of {self.target.name!r}: {self.setup.split} split>", *lines])

    def _repr_html_(self) -> str:
        return audit_html(self.target, self.setup)


class Model:
    """A fitted and tested model, from `foldwise.fit` or `foldwise.load`.

    Methods that take `data` accept whatever `fit` does. Columns are found by name, and those of a plain array by
    position.

    Attributes:
        fitted: The frozen record that `save` writes.

    Examples:
        >>> import foldwise as fw
        >>> import polars as pl
        >>> table = pl.DataFrame({"hours": [row * 37 % 101 / 10 for row in range(100)]})
        >>> table = table.with_columns(passed=pl.col("hours") > 5)
        >>> model = fw.fit(table, "passed", keep="hours", models="linear", effort="quick", diagnostics=False)
        >>> model.classes.tolist()
        [False, True]
        >>> model.predict([{"hours": 1.5}, {"hours": 9.0}]).tolist()
        [False, True]
        >>> model.predict_proba({"hours": 9.0}).round(1).tolist()
        [[0.0, 1.0]]
        >>> model.predict_frame(table).columns
        ['prediction', 'proba_False', 'proba_True']
        >>> model.evaluate(table)["accuracy"] > 0.9
        True
        >>> model.refit(table).summary()["rows"]
        {'train': 100, 'test': 0}
    """

    def __init__(self, fitted: Fitted, files: Mapping[str, str] | None = None) -> None:
        self.fitted = fitted
        self._files = dict(files or {})  # that the tables came from: the report names them, and no model file does
        self._has_warned = False

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of the columns of `predict_proba`; None for a regression."""
        target = self.fitted.target
        return None if target.is_regression else target.classes.copy()

    @property
    def leaderboard(self) -> pl.DataFrame:
        """Every candidate, best first, with the settings that its refit would use."""
        rows = self.fitted.results.ranking.summary()["leaderboard"]
        return pl.DataFrame([row | {"settings": describe_settings(row["settings"])} for row in rows])

    @property
    def oof(self) -> pl.DataFrame:
        """The chosen candidate's prediction for each validated row, made by the fold that did not train on it.

        It holds each row's target, so a loaded model has it only if it was fitted with `store_rows=True`.
        """
        record, pipeline, classes = self.fitted.out_of_fold, self.fitted.pipeline, self.classes
        y = record.y if classes is None else classes[record.y]
        known = {"row": record.rows, "fold": record.folds, "repeat": record.repeats, "truth": y}
        return pl.DataFrame(known | prediction_columns(pipeline, pipeline.decision.adjust(record.prediction)))

    def predict(self, data: TableLike, *, threads: int | None = None, **reading: Unpack[ReadOptions]) -> np.ndarray:
        """A value for each row, or the label that the decision rule gives it.

        Args:
            data: A table, a path, a dict for one row, or a list of dicts.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        pipeline = self.fitted.pipeline
        return pipeline.decide(apply_to(pipeline, FittedPipeline.predict, data, threads, reading))

    def predict_proba(
        self, data: TableLike, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """For each row, the calibrated probability of each of `classes`.

        Args:
            data: A table, a path, a dict for one row, or a list of dicts.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        if self.fitted.target.is_regression:
            raise InputError("A regression has no class probabilities. Use predict, or fit with a classification task.")
        return apply_to(self.fitted.pipeline, FittedPipeline.predict, data, threads, reading)

    def predict_frame(
        self, data: TableLike, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> pl.DataFrame:
        """The columns of `foldwise predict`: `prediction`, then `proba_<label>` for each class.

        Args:
            data: A table, a path, a dict for one row, or a list of dicts.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        prediction = apply_to(self.fitted.pipeline, FittedPipeline.predict, data, threads, reading)
        return pl.DataFrame(prediction_columns(self.fitted.pipeline, prediction))

    def predict_interval(
        self,
        data: TableLike,
        coverage: float = USUAL_COVERAGE,
        *,
        threads: int | None = None,
        **reading: Unpack[ReadOptions],
    ) -> np.ndarray:
        """A regression's conformal intervals, as (rows, 2) low and high ends.

        Args:
            data: A table, a path, a dict for one row, or a list of dicts.
            coverage: The share of rows whose interval is to hold the true value.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        return self._cover(partial(FittedPipeline.interval, coverage=coverage), data, threads, reading)

    def predict_set(
        self,
        data: TableLike,
        coverage: float = USUAL_COVERAGE,
        *,
        threads: int | None = None,
        **reading: Unpack[ReadOptions],
    ) -> np.ndarray:
        """A classifier's conformal sets, as (rows, classes) booleans in the order of `classes`.

        Args:
            data: A table, a path, a dict for one row, or a list of dicts.
            coverage: The share of each class's rows whose set is to hold that class.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        return self._cover(partial(FittedPipeline.sets, coverage=coverage), data, threads, reading)

    def with_prevalence(self, prevalence: BaseRates) -> "Model":
        """A copy for rows with other base rates.

        Probabilities, the rule, its expected confusion matrix and the sets follow. The copy has no test scores.

        Args:
            prevalence: The positive class's share, or every class's, in order or by label. None returns to the rates
                of the training rows.
        """
        from foldwise.pipeline.finishing import at_prevalence

        return Model(at_prevalence(self.fitted, prevalence), self._files)

    def evaluate(
        self, data: TableLike, target: ColumnLike = None, *, threads: int | None = None, **reading: Unpack[ReadOptions]
    ) -> dict[str, float | None]:
        """Every metric of the task, and with costs the mean `cost` of a row. A score that is undefined is None.

        Args:
            data: Labelled rows. They are weighted if they have the model's weight column.
            target: A column's name or one value for each row, if `data` lacks the fitted target column.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        return _evaluate(self.fitted, data, target, Reading.of(reading), thread_count(threads))

    def summary(self) -> dict[str, Json]:
        """The run as plain values: what `foldwise fit --json` prints."""
        return run_summary(self.fitted)

    def save(self, path: PathLike) -> None:
        """Write the model file. Logs a warning if a member holds training rows, as k-NN does.

        Args:
            path: Where to write. An earlier model there is replaced atomically.
        """
        from foldwise.families.kept_rows import describe_kept_rows, rows_kept_by

        save_fitted(self.fitted, path)
        if members := rows_kept_by(self.fitted):
            logger.warning("%s", describe_kept_rows(members))

    def refit(
        self,
        data: TableLike,
        candidate: str | None = None,
        *,
        target: ColumnLike = None,
        group: ColumnLike = None,
        time: ColumnLike = None,
        weight: ColumnLike = None,
        device: Device | None = None,
        store_rows: bool | None = None,
        threads: int | None = None,
        **reading: Unpack[ReadOptions],
    ) -> "Model":
        """A new model with the same schema, settings, folds and decision options. It has no search and no test score.

        Args:
            data: The rows to train on.
            candidate: A name on the leaderboard; the chosen one by default.
            target: As for `fit`, if `data` lacks the model's column for it.
            group: Likewise.
            time: Likewise.
            weight: Likewise.
            device: "cpu" or "cuda"; that of the fit by default.
            store_rows: As for `fit`; that of the fit by default.
            threads: Every allowed core by default.
            **reading: How to read a file, as for `fit`: `sheet`, `separator`, `encoding` and so on.
        """
        from foldwise.pipeline.refitting import refit
        from foldwise.report.reproduce import file_names

        Reading.of(reading)  # any other keyword is a mistake
        given = {"target": target, "group": group, "time": time, "weight": weight, "device": device, "threads": threads}
        files = {name: file for name, file in self._files.items() if name != "rows"} | file_names(rows=data)
        return Model(refit(self.fitted, data, candidate, {**given, "store_rows": store_rows, **reading}), files)

    @method_takes(ExplainOptions)
    def explain(self, options: ExplainOptions) -> "Explanation":
        """What the model relies on, and with `data` the reasons for each row's prediction.

        Returns:
            Importances, partial dependence and diagnoses, and for rows their Shapley values and reasons.
        """
        from foldwise.pipeline.explaining import explain

        return explain(self.fitted, options)

    def report(self, path: PathLike | None = None, *, rows: bool = True) -> "Page | None":
        """Write the report, one HTML file that works offline.

        Args:
            path: Where to write. With None the page is returned, for a notebook to show.
            rows: Whether the page may show a sample of single rows.
        """
        from foldwise.report import report_page

        page = report_page(self.fitted, rows, self._files)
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
        """Write the whole model, from raw columns to the decision, as ONNX or as one SQL query.

        Args:
            path: A file that ends in .onnx or .sql.
            dialect: For SQL: duckdb, sqlite or postgres.
            table: For SQL: the table or view to read, or (schema, table).
            carry: For SQL: columns to copy into the result, such as a key.
            coverage: Adds intervals, or sets of classes, that cover this share of rows.
        """
        from foldwise.export import export

        export(self.fitted, path, dialect, table, carry, coverage)
        if coverage is not None:
            warn_of_time(self.fitted.pipeline)

    def __repr__(self) -> str:
        return model_line(self.fitted)

    def _repr_html_(self) -> str:
        return model_html(self.fitted)

    def _cover(self, method: Method, data: TableLike, threads: int | None, reading: ReadOptions) -> np.ndarray:
        bounds = apply_to(self.fitted.pipeline, method, data, threads, reading)
        if not self._has_warned:
            self._has_warned = True
            warn_of_time(self.fitted.pipeline)
        return bounds


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` or `foldwise fit` wrote. The file holds data only: no code from it runs.

    Args:
        path: A model file of this release or an earlier one.

    Raises:
        InputError: If the file is missing, damaged or from a later release.

    Examples:
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> fw.fit(X, y, models="linear", effort="quick", diagnostics=False).save("wine.fw")
        >>> fw.load("wine.fw").predict(X[:2]).tolist()
        [0, 0]
    """
    return Model(load_fitted(path))


@fork_safe
def _evaluate(
    fitted: Fitted, data: TableLike, target: ColumnLike, reading: Reading, threads: int
) -> dict[str, float | None]:
    pipeline, name = fitted.pipeline, target if isinstance(target, str) else fitted.target.name
    table, fields, inputs = read_inputs(pipeline, data, reading, name, fitted.weight_column)
    labels = labels_in(table, fields, target, fitted.target, fitted.weight_column)
    rows = Dataset.of(inputs, labels)
    outcome = pipeline.outcome(rows.y, pipeline.predict(rows.inputs, threads), rows.weight)
    return pipeline.scores(replace(outcome, weight=rows.weight))  # at the rows' own base rates


def prediction_columns(pipeline: FittedPipeline, prediction: np.ndarray) -> dict[str, pl.Series]:
    """The columns of `foldwise predict`."""
    decisions, classes = pipeline.decide(prediction), pipeline.target.classes
    columns = {"prediction": pl.Series(decisions.tolist() if decisions.dtype.kind == "U" else decisions)}
    return columns | {f"proba_{label}": pl.Series(prediction[:, code]) for code, label in enumerate(classes)}


def warn_of_time(pipeline: FittedPipeline) -> None:
    """Under a split in time, say what a coverage is worth."""
    if caveat := pipeline.conformal.caveat:
        logger.warning("%s", caveat)
