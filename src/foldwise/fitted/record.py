"""Everything in a model file."""

from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.decision import Decision
from foldwise.errors import InputError
from foldwise.fitted.insights import Insights
from foldwise.fitted.regions import Regions
from foldwise.fitted.results import Results
from foldwise.models.blend import Blend
from foldwise.models.decision.conformal import USUAL_COVERAGE, Conformal
from foldwise.models.finding import Finding
from foldwise.objectives.metrics import METRICS, Outcome, score_all
from foldwise.store.records import record
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Schema
from foldwise.table.target import Target


@record("model")
class Fitted:
    schema: Schema
    target: Target
    weight_column: str | None
    blend: Blend
    decision: Decision
    results: Results
    insights: Insights | None = None  # None if the run had no time left for them
    regions: Regions | None = None

    def __post_init__(self) -> None:
        out_of_fold, classes = self.results.out_of_fold, len(self.target.classes)
        y = out_of_fold.y
        if self.results.setup.metric not in METRICS or out_of_fold.prediction.shape[1:] != self.prediction_shape:
            raise ValueError("the results do not fit the task")
        if y.dtype != (np.int64 if classes else np.float64) or (classes and not np.isin(y, range(classes)).all()):
            raise ValueError("the out-of-fold truth does not fit the task")
        if not self.decision.fits(classes) or self.decision.rule.positive not in (None, self.target.positive):
            raise ValueError("the decision does not fit the task")

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        """The shape of one row's response."""
        return () if self.target.task == "regression" else self.target.classes.shape

    def noting(self, finding: Finding) -> Self:
        """With one more finding, ahead of the others."""
        setup = replace(self.results.setup, findings=(finding, *self.results.setup.findings))
        return replace(self, results=replace(self.results, setup=setup))

    def predict(self, inputs: Inputs, threads: int) -> np.ndarray:
        """Probabilities or values for rows that conform to the schema."""
        return self.decision.adjust(self.blend.predict(inputs, threads))

    def decide(self, prediction: np.ndarray) -> np.ndarray:
        """The label that the rule gives each row of `predict`; a regression's values as they are."""
        return prediction if self.target.task == "regression" else self.target.classes[self.decision.decide(prediction)]

    @property
    def conformal(self) -> Conformal:
        if self.decision.conformal is None:
            raise InputError("This model has no validated rows to set a coverage by. Fit it with foldwise.fit.")
        return self.decision.conformal

    def interval(self, inputs: Inputs, threads: int, coverage: float = USUAL_COVERAGE) -> np.ndarray:
        """(rows, 2): the ends of a regression's intervals."""
        if self.target.task != "regression":
            raise InputError("A classifier has no intervals. Use predict_set.")
        return self.conformal.interval(inputs, self.predict(inputs, threads), threads, coverage)

    def sets(self, inputs: Inputs, threads: int, coverage: float = USUAL_COVERAGE) -> np.ndarray:
        """(rows, classes): whether each class is in the row's set."""
        if self.target.task == "regression":
            raise InputError("A regression has no sets of classes. Use predict_interval.")
        return self.conformal.sets(self.predict(inputs, threads), coverage)

    def outcome(self, rows: Dataset, threads: int) -> Outcome:
        """Labelled rows beside what the model says of them, weighted to the prevalence if one was stated."""
        return self.outcome_of(rows.y, self.predict(rows.inputs, threads), rows.weight)

    def outcome_of(self, y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None) -> Outcome:
        prevalence = self.decision.prevalence
        if prevalence is not None and prevalence.real is not None:
            weight = prevalence.weights(y, np.ones(len(y)) if weight is None else weight)
        decided = None if self.target.task == "regression" else self.decision.decide(prediction)
        return Outcome(self.target, y, prediction, weight, decided)

    def scores(self, outcome: Outcome) -> dict[str, float | None]:
        """Every metric of the task, and the mean cost of a row if the rule has costs."""
        scores, costs = score_all(outcome), self.decision.rule.costs
        return scores if costs is None else scores | {"cost": outcome.mean(costs[outcome.y, outcome.decisions])}
