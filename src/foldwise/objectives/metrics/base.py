"""What every metric has, with defaults that need nothing but its score.

A row's *influence* is the derivative of the score by the logarithm of its weight: the empirical influence function.
Influences sum to zero, and to first order a resample that counts row i c[i] times scores
`score + sum(c[i] * influence[i])`. So standard errors, paired tests and bootstraps are sums and matrix products,
whatever the metric.
"""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from foldwise.choices import Task
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.intervals import ScoreSample, beta_interval, student_interval, with_unseen_outliers
from foldwise.objectives.losses import Loss, Surrogate, default_loss
from foldwise.objectives.outcome import Outcome
from foldwise.table.target import Target

_JACKKNIFE_CELLS = 128  # each costs one score
_JACKKNIFE_STRATA = 10  # of a regression's `y`


class Metric(ABC):
    """One way to score predictions. A subclass must give `name`, `tasks`, `higher_is_better` and `compute`."""

    name: str  # in options, summaries and files
    tasks: tuple[Task, ...]
    higher_is_better: bool
    # What it reads of the predictions: their values, only their order, or only the classes that are decided.
    reads: Literal["values", "ranks", "decisions"] = "values"
    bounds: tuple[float, float] = (-np.inf, np.inf)
    pseudo_count = 0.5  # see `objectives.intervals`
    tunes_rule = False  # whether the decision rule is tuned for it, in place of taking the likeliest class
    is_percentage = False  # in the report
    title: str | None = None  # in sentences, if not the name with spaces

    @abstractmethod
    def compute(self, outcome: Outcome) -> float:
        """The score, never negated, or NaN where the rows leave it undefined."""

    @property
    def label(self) -> str:
        return self.title or self.name.replace("_", " ")

    @property
    def direction(self) -> str:
        return "higher is better" if self.higher_is_better else "lower is better"

    @property
    def sign(self) -> int:
        """`sign * score` is higher for the better model."""
        return 1 if self.higher_is_better else -1

    @property
    def perfect(self) -> float:
        """The score of a model that is always right. Infinite if the metric states no bounds."""
        return self.bounds[self.higher_is_better]

    @property
    def measures_error(self) -> bool:
        """Whether it is like a loss, where the others only rank or decide."""
        return self.reads == "values"

    @np.errstate(all="ignore")
    def score(self, outcome: Outcome) -> float | None:
        """None where the rows leave it undefined, as with the ROC AUC of one class."""
        value = float(self.compute(outcome))
        return value if np.isfinite(value) else None

    def score_with_influence(self, outcome: Outcome) -> tuple[float, np.ndarray] | None:
        if (score := self.score(outcome)) is None:
            return None
        gradient = self.gradient(outcome, score)
        return score, (gradient - outcome.mean(gradient)) * outcome.shares

    def gradient(self, outcome: Outcome, score: float) -> np.ndarray:
        """The score's derivative by each row's share of the weight, up to a constant.

        By default from a grouped jackknife. Rows with like labels and errors have like influences, so they are left
        out together, and share the change.
        """
        cells = _jackknife_cells(outcome)
        shares = np.bincount(cells, outcome.shares)
        changes = np.zeros(len(shares))
        for cell in np.flatnonzero(np.bincount(cells) < len(cells)):
            if (without := self.score(outcome.take(cells != cell))) is not None:
                changes[cell] = score - without
        return np.divide(changes * (1 - shares), shares, out=changes, where=shares > 0)[cells]

    @np.errstate(all="ignore")
    def interval(
        self, outcome: Outcome, dependence: Dependence, validated: Outcome | None = None
    ) -> tuple[float, float] | None:
        """The ends of a 95% confidence interval, or None if the rows cannot give one.

        One row can move an unbounded score by any amount, so its interval allows for the outliers among `validated`.
        """
        if len(dependence.units) < 2 or (scored := self.score_with_influence(outcome)) is None:
            return None
        sample = ScoreSample(outcome, dependence, *scored, 0 if validated is None else len(validated.y))
        bounds = self.bounds_for(outcome.target)
        ends = np.clip(self.interval_ends(sample), *bounds)
        if not np.isfinite(ends).all():
            return None
        scores = [*ends, sample.score]
        if validated is not None and np.isinf(bounds).any():
            joined = with_unseen_outliers(outcome, validated, self.score_with_influence)
            scores += [score for score in map(self.score, joined) if score is not None]
        return float(min(scores)), float(max(scores))

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        """By default a beta interval between two bounds, and otherwise Student's."""
        low, high = self.bounds_for(sample.outcome.target)
        if np.isinf(high - low):
            return student_interval(sample)
        return beta_interval(sample, low, high - low, np.full(2, self.pull(sample.outcome)), self.pseudo_count)

    def bounds_for(self, target: Target) -> tuple[float, float]:
        return self.bounds

    def pull(self, outcome: Outcome) -> float:
        """The share of a bounded score that rests on one row."""
        return float(np.square(outcome.shares).sum())

    def loss(self, target: Target) -> Loss:
        """The training loss that suits it best."""
        return default_loss(target.n_classes)

    def surrogate(self, target: Target, y: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> Surrogate:
        """What an ensemble is selected on. The arrays are those of `Loss.surrogate`."""
        return self.loss(target).surrogate(y, predictions, shares)

    def threshold_merits(self, true_positives: np.ndarray, flagged: np.ndarray) -> np.ndarray | None:
        """For `tunes_rule`: what rises with a binary score, from shares of the weight at each threshold.

        The last threshold flags every row. With None, a grid of thresholds is scored instead.
        """
        return None


class MeanMetric(Metric):
    """A weighted mean of one value for each row. A subclass gives `row_values` in place of `compute`."""

    @abstractmethod
    def row_values(self, outcome: Outcome) -> np.ndarray: ...

    def compute(self, outcome: Outcome) -> float:
        return outcome.mean(self.row_values(outcome))

    def score_with_influence(self, outcome: Outcome) -> tuple[float, np.ndarray] | None:
        values = self.row_values(outcome)
        mean = outcome.mean(values)
        return (mean, (values - mean) * outcome.shares) if np.isfinite(mean) else None


def _jackknife_cells(outcome: Outcome) -> np.ndarray:
    """Each row's cell: a range of errors within a class and a verdict, or within a range of `y`."""
    y, rows = outcome.y, np.arange(len(outcome.y))
    if len(y) <= _JACKKNIFE_CELLS:
        return rows
    if outcome.target.is_regression:
        strata = _quantile_ranges(np.searchsorted(np.sort(y), y) / len(y), _JACKKNIFE_STRATA)
        errors = y - outcome.prediction
    else:
        strata, errors = 2 * y + (outcome.decisions == y), outcome.prediction[rows, y]
    sizes, ranks = np.bincount(strata), np.empty(len(y))
    ranks[np.lexsort((errors, strata))] = rows
    quantiles = (ranks - (np.cumsum(sizes) - sizes)[strata] + 0.5) / sizes[strata]
    ranges = max(1, _JACKKNIFE_CELLS // int(np.count_nonzero(sizes)))
    return np.unique(strata * ranges + _quantile_ranges(quantiles, ranges), return_inverse=True)[1]


def _quantile_ranges(quantiles: np.ndarray, count: int) -> np.ndarray:
    """Ranges narrow towards both tails, where influences differ most."""
    return (np.arccos(1 - 2 * quantiles) / np.pi * count).astype(np.int64)
