"""What the model relies on, and what is wrong with it. Names, values and units are the user's own.

An *output* is what a curve, a coefficient or a rule speaks of: a regression's target, a binary task's positive class,
or one of many classes. Outputs are named as text. Any part may be empty or None, where the run gave nothing to show.
"""

import math
from dataclasses import asdict, dataclass, fields
from typing import Literal

import numpy as np

from foldwise.store.checks import require, require_array
from foldwise.store.records import Json, record

DiagnosisKind = Literal[
    "overfitting", "underfitting", "more_rows", "enough_rows", "enough_trees", "support_vectors", "overconfident",
    "weak_segment",
]  # fmt: skip


@dataclass(frozen=True)
class _Finite:
    """A record whose numbers are all finite, so that JSON and charts can hold them."""

    def __post_init__(self) -> None:
        for field in fields(self):
            require(self, field.name, _is_finite(getattr(self, field.name)))


def _is_finite(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


@record("importance")
class Importance(_Finite):
    """How much worse the score gets when one column is permuted. Above 0 is worse, whichever way the metric runs."""

    column: str
    mean: float
    spread: float  # the standard error of `mean`, over the rows and the permutations


@record("importances")
class Importances(_Finite):
    metric: str
    rows: int  # the held-out rows that were used
    columns: tuple[Importance, ...]  # most important first
    unmeasured: int  # further columns, which a screen found less promising


@record("partial_dependence")
class PartialDependence(_Finite):
    """The mean prediction, as users see it, when every row is given each of some values of one column."""

    column: str
    labels: tuple[str, ...]  # each value, as text
    positions: tuple[float, ...]  # each value, ascending, if the column holds numbers; else empty, and bars suit it
    outputs: tuple[str, ...]
    responses: tuple[tuple[float, ...], ...]  # for each output, at each value

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "positions", len(self.positions) in (0, len(self.labels)))
        require(self, "responses", [len(line) for line in self.responses] == [len(self.labels)] * len(self.outputs))


@record("coefficient")
class Coefficient(_Finite):
    """The change in the target, or in the log odds, for one unit more of a term."""

    column: str
    term: str  # such as "age", "age is missing" or "city = Oslo (against Rome)"
    output: str
    value: float
    standardised: float  # for one standard deviation more, which makes terms comparable
    odds_ratio: float | None  # None for a regression, or if it is too large for a float
    vif: float | None  # the variance inflation factor of a number; None for other terms, or if it is infinite
    note: str  # empty, or why the sign or the size should not be taken at face value


@record("coefficients")
class Coefficients(_Finite):
    model: str  # its name on the leaderboard
    weight: float  # its share of the shipped model; 0 if it is no part of it
    source: str  # a sentence that says whose coefficients these are
    held_fixed: str  # a sentence that says how to read one
    terms: tuple[Coefficient, ...]  # the largest `standardised` first
    omitted: int  # smaller terms


@record("tree_rule")
class TreeRule(_Finite):
    """One leaf of a shallow tree."""

    conditions: tuple[str, ...]  # all of which hold, such as "age > 40"
    output: str  # the leaf's likeliest class, or the target
    value: float  # that class's probability in the leaf, or the target's mean
    share: float  # of the rows


@record("tree_rules")
class TreeRules(_Finite):
    source: str  # a sentence that says whose rules these are, and how good they are
    leaves: tuple[TreeRule, ...]


@record("learning_curve")
class LearningCurve(_Finite):
    """One candidate, fitted on more and more rows, and scored on those and on the same held-out rows."""

    model: str
    metric: str
    rows: tuple[int, ...]
    training: tuple[float, ...]
    validation: tuple[float, ...]
    source: str = ""  # sentences that say which rows it is scored on, and how that compares with the leaderboard

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "rows", len(self.rows) == len(self.training) == len(self.validation))


@record("keyword")
class Keyword(_Finite):
    """A word of a text that moves the prediction."""

    column: str
    word: str
    output: str
    effect: float  # the mean prediction with the word, less that without it
    rows: int  # that have it


@record("keywords")
class Keywords(_Finite):
    source: str  # sentences that say how the effects were measured
    rows: int  # that were searched for words
    words: tuple[Keyword, ...]  # by column, then by output or sign, and the strongest first


@record("segment")
class Segment(_Finite):
    """Rows whose out-of-fold predictions are worse than the others', by more than chance."""

    column: str
    condition: str  # such as "age > 70"
    rows: int
    metric: str  # log_loss or rmse, which every row has a part in
    score: float
    others: float  # the score of all other rows


@record("diagnosis")
class Diagnosis(_Finite):
    kind: DiagnosisKind
    is_worry: bool  # false for a plain fact, such as that more trees cannot help
    headline: str
    evidence: str
    remedies: tuple[str, ...]  # the most promising first


@record("background")
class Background:
    """Typical values of each column taken alone, which stand in for it in sampled contributions. It holds no row."""

    quantiles: np.ndarray  # (numbers, dates and lengths of texts; steps) float64, with NaN for the missing share
    date_leaders: np.ndarray  # (dates,) int64: dates with the same one keep close to each other

    def __post_init__(self) -> None:
        require_array(self, "quantiles", np.float64, None, None)
        require(self, "quantiles", self.quantiles.shape[1])
        require_array(self, "date_leaders", np.int64, None, below=self.date_leaders.size)


@record("insights")
class Insights:
    importances: Importances | None = None
    dependence: tuple[PartialDependence, ...] = ()  # of the most important columns
    coefficients: Coefficients | None = None
    rules: TreeRules | None = None
    learning_curve: LearningCurve | None = None
    segments: tuple[Segment, ...] = ()  # the worst first
    diagnoses: tuple[Diagnosis, ...] = ()  # worries first
    background: Background | None = None
    keywords: Keywords | None = None

    def summary(self) -> dict[str, Json]:
        """Plain values under the fields' names, with lists for tuples."""
        return {field.name: plain(getattr(self, field.name)) for field in fields(self) if field.name != "background"}


def plain(part: object) -> Json:
    """A record, or a tuple of them, as dicts and lists."""
    if isinstance(part, _Finite):
        part = asdict(part)
    if isinstance(part, dict):
        return {name: plain(value) for name, value in part.items()}
    return [plain(item) for item in part] if isinstance(part, tuple) else part
