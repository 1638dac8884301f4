"""The root of a model file: the pipeline that predicts, and beside it what its run measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.errors import InputError
from foldwise.fitted.insights import Insights
from foldwise.fitted.pooled import PooledOutOfFold, fingerprint
from foldwise.fitted.regions import Regions
from foldwise.fitted.results import OutOfFold, Results
from foldwise.models.blend import Blend
from foldwise.models.decision.record import Decision
from foldwise.models.finding import Finding
from foldwise.models.pipeline import FittedPipeline
from foldwise.objectives.metrics import METRICS, score_all
from foldwise.objectives.objective import Objective
from foldwise.objectives.outcome import Outcome
from foldwise.store.records import fields_of, record
from foldwise.table.dataset import Dataset
from foldwise.table.schema import Schema
from foldwise.table.target import Target


@record("model")
class Fitted:
    """Code that only predicts takes the `pipeline`. Code that explains or reports takes all of this."""

    pipeline: FittedPipeline
    weight_column: str | None
    results: Results
    insights: Insights | None = None  # None if the run had no time left for them
    regions: Regions | None = None
    pooled: PooledOutOfFold | None = None  # if there is one, it is saved in place of `results.out_of_fold`

    def __post_init__(self) -> None:
        classes = self.target.n_classes
        if self.results.setup.metric not in METRICS:
            raise ValueError("the results do not fit the task")
        if self.results.baseline_class not in (None, *range(classes)):
            raise ValueError("the baseline's class does not fit the task")
        parts: list[OutOfFold | PooledOutOfFold] = [part for part in (self.results.out_of_fold, self.pooled) if part]
        if not parts:
            raise ValueError("it has neither out-of-fold rows nor their totals")
        for part in parts:
            if part.prediction.shape[1:] != self.target.prediction_shape:
                raise ValueError("the out-of-fold predictions do not fit the task")
            if part.y.dtype != self.target.dtype or (classes and not np.isin(part.y, range(classes)).all()):
                raise ValueError("the out-of-fold labels do not fit the task")

    @property
    def schema(self) -> Schema:
        return self.pipeline.schema

    @property
    def target(self) -> Target:
        return self.pipeline.target

    @property
    def objective(self) -> Objective:
        return Objective(self.target, METRICS[self.results.setup.metric])

    @property
    def blend(self) -> Blend:
        return self.pipeline.blend

    @property
    def decision(self) -> Decision:
        return self.pipeline.decision

    @property
    def out_of_fold(self) -> OutOfFold:
        """The rows themselves, which a model has until it is saved. For any model, see `validated`."""
        if self.results.out_of_fold is None:
            raise InputError(
                "This model's file keeps no out-of-fold predictions, since they hold each row's target. "
                "Read them before saving, or fit with store_rows=True."
            )
        return self.results.out_of_fold

    @property
    def keeps_rows(self) -> bool:
        """Whether its file holds the out-of-fold rows, so that its report may show them."""
        return self.pooled is None

    @property
    def validated(self) -> OutOfFold:
        """The out-of-fold rows as its file holds them: unless it `keeps_rows`, each has its group's means."""
        return self.out_of_fold if self.pooled is None else self.pooled.expanded

    @property
    def validated_scores(self) -> dict[str, float | None]:
        """Every score of the out-of-fold rows themselves, under the decision in use."""
        if self.pooled is not None:
            return self.pooled.scores
        return self.pipeline.scores(validated_outcome(self.out_of_fold, self.pipeline))

    @property
    def validated_constant_scores(self) -> dict[str, float | None]:
        """In a regression, those of always answering their mean. For classes, see `decision.expected`."""
        if self.pooled is not None:
            return self.pooled.constant_scores
        return constant_scores(validated_outcome(self.out_of_fold, self.pipeline))

    def is_fitted_table(self, rows: Dataset) -> bool:
        """By the features, or else the labels, at the positions that the model validated."""
        if self.pooled is not None:
            return fingerprint(rows.inputs, rows.positions_of(self.pooled.rows)) == self.pooled.fingerprint
        _, given, known = np.intersect1d(rows.rows, self.out_of_fold.rows, return_indices=True)
        labels = self.out_of_fold.y[known]
        return len(np.unique(labels)) > 1 and np.array_equal(rows.y[given], labels)

    def as_saved(self) -> Self:
        return self if self.keeps_rows else self.with_results(out_of_fold=None)

    def with_pipeline(self, **parts: object) -> Self:
        return replace(self, pipeline=_replaced(self.pipeline, parts))

    def with_results(self, **parts: object) -> Self:
        return replace(self, results=_replaced(self.results, parts))

    def with_setup(self, **parts: object) -> Self:
        return self.with_results(setup=_replaced(self.results.setup, parts))

    def with_finding(self, finding: Finding) -> Self:
        """With one more, ahead of the others."""
        return self.with_setup(findings=(finding, *self.results.setup.findings))


def validated_outcome(record: OutOfFold, pipeline: FittedPipeline) -> Outcome:
    """Out-of-fold predictions as users would see them, weighted to the base rates in use."""
    return pipeline.outcome(record.y, pipeline.decision.adjust(record.prediction), record.weight / record.weight.max())


def constant_scores(outcome: Outcome) -> dict[str, float | None]:
    """Of a regression's mean; none for classes."""
    if not outcome.target.is_regression:
        return {}
    return score_all(replace(outcome, prediction=np.full(len(outcome.y), outcome.mean(outcome.y))))


def _replaced[T](part: T, changes: dict[str, object]) -> T:
    make: Callable[..., T] = type(part)
    return make(**fields_of(part) | changes)
