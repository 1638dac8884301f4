"""The frozen record of a run: all that is needed to predict, and all that was measured."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.auditing.arrangement import SplitKind
from foldwise.auditing.finding import Finding
from foldwise.families import FAMILIES
from foldwise.families.base import Predictor
from foldwise.features import ENCODER_TYPES, Encoder
from foldwise.runtime.threads import spans
from foldwise.selection.metrics import METRICS
from foldwise.selection.plan import Failure
from foldwise.selection.ranking import Ranking, Standing
from foldwise.store.archive import damaged, load_record
from foldwise.store.output import PathLike
from foldwise.table.inputs import Inputs
from foldwise.table.kinds import Kind
from foldwise.table.schema import Column, Schema
from foldwise.table.target import Target

# Encoded rows can be a hundred times wider than they came.
ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Comparison:
    """One quick model's score on a sample of the training rows, under different splits."""

    rows: int
    random: float | None  # with shuffled rows, and with the raw time and the entity as features
    honest: float | None  # with the split that was chosen
    unseen: float | None  # in time, and only on entities that it was not trained on


@dataclass(frozen=True)
class Setup:
    """What the audit found and decided."""

    metric: str
    types: dict[str, Kind]  # of every column that could have been a feature
    split: SplitKind
    group: str | None
    time: str | None
    folds: int
    seed: int
    training_rows: int
    test_rows: int
    comparison: Comparison | None
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class OutOfFold:
    """The chosen candidate's validation predictions. In time, the earliest rows have none."""

    rows: np.ndarray  # positions in the fitted table
    folds: np.ndarray
    truth: np.ndarray
    response: np.ndarray

    def __post_init__(self) -> None:
        if {array.shape for array in (self.rows, self.folds, self.truth)} != {self.response.shape[:1]}:
            raise ValueError("the out-of-fold arrays differ in length")
        if self.rows.dtype != np.int64 or self.folds.dtype != np.int64 or self.response.dtype.kind != "f":
            raise ValueError("an out-of-fold array has a wrong type")


@dataclass(frozen=True)
class Results:
    """How the model was chosen, and how it scored."""

    setup: Setup
    refit: Literal["train", "all"]
    fits: int
    ranking: Ranking
    out_of_fold: OutOfFold
    test: dict[str, float | None] | None


@dataclass(frozen=True)
class Fitted:
    """Everything in a model file."""

    schema: Schema
    target: Target
    weight_column: str | None
    encoder: Encoder
    predictor: Predictor
    results: Results

    def __post_init__(self) -> None:
        out_of_fold, classes = self.results.out_of_fold, len(self.target.classes)
        truth = out_of_fold.truth
        if self.results.setup.metric not in METRICS or out_of_fold.response.shape[1:] != self.response_shape:
            raise ValueError("the results do not fit the task")
        if truth.dtype != (np.int64 if classes else np.float64) or (
            classes and not np.isin(truth, range(classes)).all()
        ):
            raise ValueError("the out-of-fold truth does not fit the task")

    @property
    def response_shape(self) -> tuple[int, ...]:
        """The shape of one row's response."""
        return () if self.target.task == "regression" else self.target.classes.shape

    def respond(self, inputs: Inputs, threads: int) -> np.ndarray:
        """Probabilities or values for rows that conform to the schema."""
        return respond(self.encoder, self.predictor, inputs, threads)


def respond(encoder: Encoder, predictor: Predictor, inputs: Inputs, threads: int) -> np.ndarray:
    if len(inputs) <= ROWS_AT_ONCE:
        return predictor.predict(encoder.encode(inputs), threads)
    parts = (inputs.take(np.arange(*span)) for span in spans(len(inputs), ROWS_AT_ONCE))
    return np.concatenate([respond(encoder, predictor, part, threads) for part in parts])


def load_fitted(path: PathLike) -> Fitted:
    """Read a model file. Each part has validated itself; one blank row shows that the parts fit together."""
    parts = [Column, Schema, Target, Finding, Comparison, Setup, OutOfFold, Results, Ranking, Standing, Failure]
    parts += ENCODER_TYPES
    fitted = load_record(path, Fitted, parts + [part for family in FAMILIES.values() for part in family.record_types])
    try:
        response = fitted.respond(fitted.schema.blank_row(), threads=1)
    except ValueError as error:
        raise damaged(path, str(error).rstrip(".")) from error
    if response.shape[1:] != fitted.response_shape:
        raise damaged(path, "its predictor does not fit its classes")
    return fitted
