"""The root of a model file: the pipeline that predicts, and beside it what its run measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.errors import InputError
from foldwise.fitted.insights import Insights
from foldwise.fitted.regions import Regions
from foldwise.fitted.results import OutOfFold, Results
from foldwise.models.blend import Blend
from foldwise.models.decision.record import Decision
from foldwise.models.finding import Finding
from foldwise.models.pipeline import FittedPipeline
from foldwise.objectives.metrics import METRICS
from foldwise.objectives.objective import Objective
from foldwise.store.records import fields_of, record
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

    def __post_init__(self) -> None:
        out_of_fold, classes = self.results.out_of_fold, self.target.n_classes
        if self.results.setup.metric not in METRICS:
            raise ValueError("the results do not fit the task")
        if out_of_fold is None:
            return
        if out_of_fold.prediction.shape[1:] != self.target.prediction_shape:
            raise ValueError("the out-of-fold predictions do not fit the task")
        y = out_of_fold.y
        if y.dtype != self.target.dtype or (classes and not np.isin(y, range(classes)).all()):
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
        """For code that cannot do without them."""
        if self.results.out_of_fold is None:
            raise InputError("This model keeps no out-of-fold predictions. Refit it on labelled rows.")
        return self.results.out_of_fold

    def with_pipeline(self, **parts: object) -> Self:
        return replace(self, pipeline=_replaced(self.pipeline, parts))

    def with_results(self, **parts: object) -> Self:
        return replace(self, results=_replaced(self.results, parts))

    def with_setup(self, **parts: object) -> Self:
        return self.with_results(setup=_replaced(self.results.setup, parts))

    def with_finding(self, finding: Finding) -> Self:
        """With one more, ahead of the others."""
        return self.with_setup(findings=(finding, *self.results.setup.findings))


def _replaced[T](part: T, changes: dict[str, object]) -> T:
    make: Callable[..., T] = type(part)
    return make(**fields_of(part) | changes)
