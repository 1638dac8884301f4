"""Cross-conformal intervals and sets (Vovk, 2015): out-of-fold nonconformity scores bound those of new rows.

Intervals are normalised by a model of the residuals' scale, and sets are class-conditional (Mondrian).
"""

from dataclasses import replace
from numbers import Real

import numpy as np

from foldwise.errors import InputError
from foldwise.models.blend import Blend
from foldwise.store.checks import require, require_array
from foldwise.store.records import Json, record
from foldwise.table.inputs import Inputs

USUAL_COVERAGE = 0.9


@record("residual_scale", eq=False)
class ResidualScale:
    """A model of the size of a regression's errors, from the features and the prediction."""

    blend: Blend
    least: float

    def __post_init__(self) -> None:
        require(self, "least", 0 < self.least < np.inf)

    def size(self, inputs: Inputs, predictions: np.ndarray, threads: int) -> np.ndarray:
        return np.maximum(self.blend.predict(scale_inputs(inputs, predictions), threads), self.least)


def scale_inputs(inputs: Inputs, predictions: np.ndarray) -> Inputs:
    """The prediction stands in for free text, whose vocabulary would take longer than all the rest."""
    return replace(inputs, numbers=np.vstack([inputs.numbers, predictions]), texts=())


@record("conformal", eq=False)
class Conformal:
    """A new row's score is at most `scores[i]` with a probability of at least `coverages[i]`.

    A value's score is its distance from the prediction, over `spread` if there is one. A class's is `class_scores`.
    """

    scores: np.ndarray  # ascending
    coverages: np.ndarray  # ascending, below 1
    rows: int  # how many distinct rows gave the scores
    in_time: bool = False  # whether the split was by time, so that nothing is guaranteed
    later_coverage: float | None = None  # in time: what 90% bounds from earlier folds covered in the next one
    spread: ResidualScale | None = None
    by_class: "tuple[Conformal | None, ...]" = ()  # from each class's own rows, if it has any; or empty, to share all

    def __post_init__(self) -> None:
        require_array(self, "scores", np.float64, None)
        require(self, "scores", len(self.scores) > 0 and np.isfinite(self.scores).all())
        require_array(self, "coverages", np.float64, len(self.scores))
        require(self, "coverages", (np.diff(self.coverages, prepend=0, append=1) >= 0).all())

    def index(self, coverage: float) -> int:
        """Of the first score that vouches for `coverage`; past the end if none does."""
        return int(self.coverages.searchsorted(float(coverage) - 1e-12))

    def bound(self, coverage: float) -> float:
        """The score that a share `coverage` of new rows stay within."""
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise InputError(f"The coverage is {coverage!r:.60}. Give a share between 0 and 1, such as 0.9.")
        index = self.index(coverage)
        if index == len(self.scores):
            most = np.floor(self.coverages[-1] * 1e6) / 1e6
            raise InputError(
                f"{self.rows:,} validated rows cannot vouch for a coverage of {coverage}. "
                f"Ask for at most {most:g}, or fit on more rows."
            )
        return float(self.scores[index])

    def class_bounds(self, coverage: float) -> np.ndarray:
        """For each class, or one for all, the score that a share `coverage` of its new rows stay within."""
        shared = self.bound(coverage)

        def bound(own: Conformal | None) -> float:
            if own is None:
                return shared
            index = own.index(coverage)
            # With too few rows, never below their highest score: else a higher coverage could drop the class.
            return float(own.scores[index]) if index < len(own.scores) else max(shared, float(own.scores[-1]))

        return np.array([*map(bound, self.by_class)] or [shared])

    def interval(self, inputs: Inputs, predictions: np.ndarray, threads: int, coverage: float) -> np.ndarray:
        """(rows, 2): low and high."""
        reach = self.bound(coverage) * (1 if self.spread is None else self.spread.size(inputs, predictions, threads))
        return np.column_stack([predictions - reach, predictions + reach])

    def sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """(rows, classes): whether each class is in the row's set."""
        return class_scores(probabilities) <= self.class_bounds(coverage)

    @property
    def caveat(self) -> str | None:
        """What the guarantee is worth, where it is worth less than usual."""
        if not self.in_time:
            return None
        said = "The split is by time, so coverage is not guaranteed: it holds only while errors stay as they were."
        if self.later_coverage is None:
            return said
        return f"{said} In validation, {USUAL_COVERAGE:.0%} bounds covered {self.later_coverage:.1%} of later rows."

    def summary(self) -> dict[str, Json]:
        return {
            "rows": self.rows,
            "max_coverage": float(self.coverages[-1]),
            "varies": self.spread is not None,
            "later_coverage": self.later_coverage,
            "caveat": self.caveat,
        }


def class_scores(probabilities: np.ndarray) -> np.ndarray:
    """-p, and -1 - p for the likeliest class, which so enters a set first."""
    scores = -probabilities
    scores[np.arange(len(scores)), probabilities.argmax(axis=1)] -= 1
    return scores
