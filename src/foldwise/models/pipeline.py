"""The whole predictor, from typed columns to a decision. It holds nothing that a run measured."""

from functools import cached_property

import numpy as np

from foldwise.errors import InputError
from foldwise.models.blend import Blend
from foldwise.models.decision.conformal import USUAL_COVERAGE, Conformal
from foldwise.models.decision.record import Decision
from foldwise.models.profile import Profile, RowScreen
from foldwise.objectives.metrics import Outcome, score_all
from foldwise.store.records import record
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Schema
from foldwise.table.target import Target


@record("pipeline")
class FittedPipeline:
    """`schema` reads the columns, `blend` encodes them and predicts, and `decision` calibrates and picks a class.

    `profile` is what later rows are checked against.
    """

    schema: Schema
    target: Target
    blend: Blend
    decision: Decision
    profile: Profile | None = None  # None in a file of format 1

    def __post_init__(self) -> None:
        decision, target = self.decision, self.target
        if not decision.fits(target.n_classes) or decision.rule.positive not in (None, target.positive):
            raise ValueError("the decision does not fit the task")
        if self.profile is not None and not self.profile.fits(self.schema):
            raise ValueError("the profile does not fit the columns")

    @cached_property
    def reference(self) -> Profile:
        """The profile, or what little the schema says in its place."""
        return self.profile or Profile.of_schema(self.schema)

    @cached_property
    def row_screen(self) -> RowScreen:
        return RowScreen(self.schema.row_reader, self.blend.known_levels, self.reference)

    @property
    def conformal(self) -> Conformal:
        if self.decision.conformal is None:
            raise InputError("This model has no validated rows to set a coverage by. Fit it with foldwise.fit.")
        return self.decision.conformal

    def predict(self, inputs: Inputs, threads: int) -> np.ndarray:
        """Calibrated probabilities, or values, for rows that conform to the schema."""
        return self.decision.adjust(self.blend.predict(inputs, threads))

    def decide(self, prediction: np.ndarray) -> np.ndarray:
        """The label that the rule gives each row of `predict`; a regression's values as they are."""
        return prediction if self.target.is_regression else self.target.classes[self.decision.decide(prediction)]

    def interval(self, inputs: Inputs, threads: int, coverage: float = USUAL_COVERAGE) -> np.ndarray:
        """(rows, 2): the ends of a regression's conformal intervals."""
        if not self.target.is_regression:
            raise InputError("A classifier has no intervals. Use predict_set.")
        return self.conformal.interval(inputs, self.predict(inputs, threads), threads, coverage)

    def sets(self, inputs: Inputs, threads: int, coverage: float = USUAL_COVERAGE) -> np.ndarray:
        """(rows, classes): whether each class is in the row's conformal set."""
        if self.target.is_regression:
            raise InputError("A regression has no sets of classes. Use predict_interval.")
        return self.conformal.sets(self.predict(inputs, threads), coverage)

    def outcome(self, y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None) -> Outcome:
        """Labels beside their predictions and decisions, weighted to the prevalence if one was stated."""
        prevalence = self.decision.prevalence
        if prevalence is not None and prevalence.real is not None:
            weight = prevalence.weights(y, np.ones(len(y)) if weight is None else weight)
        decided = None if self.target.is_regression else self.decision.decide(prediction)
        return Outcome(self.target, y, prediction, weight, decided)

    def scores(self, outcome: Outcome) -> dict[str, float | None]:
        """Every metric of the task, and the mean cost of a row if the rule has costs."""
        scores, costs = score_all(outcome), self.decision.rule.costs
        return scores if costs is None else scores | {"cost": outcome.mean(costs[outcome.y, outcome.decisions])}
