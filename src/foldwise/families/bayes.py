"""Naive Bayes over mixed columns: normal numbers, categorical codes and multinomial words, from shared tallies.

A missing number and an unknown level say nothing. So that a missing number can drop out, a normal log density is
written as a sum over whether the number is there, its value and its square.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.engines.bayes import likelihoods, posterior, reading
from foldwise.engines.bayes.blocks import table_of
from foldwise.engines.bayes.categories import CategoryEvidence, count_categories, edges_of
from foldwise.engines.bayes.evidence import Evidence
from foldwise.engines.bayes.tallies import Labels, Sums, sums_of
from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.families.parameters import POSITIVE, SHARE, Parameter
from foldwise.features import BayesEncoder, Parts
from foldwise.objectives.links import softmax
from foldwise.store.checks import require, require_array
from foldwise.store.records import record
from foldwise.table.target import Task

_ANY_AMOUNT = reading.Reading(reading.AMOUNT)
# Columns that repeat each other are counted as independent evidence; `trust` scales all the evidence down.
_CANDIDATES: tuple[Settings, ...] = (
    {"alpha": 1.0},
    {"alpha": 1.0, "trust": 0.4},
    {"alpha": 0.1},
    {"alpha": 1.0, "trust": 0.1},
    {"alpha": 0.1, "trust": 0.6},
    {"alpha": 10.0},
)
_COUNTS = {"quick": 1, "standard": 3, "thorough": len(_CANDIDATES)}
_LEAST_VARIANCE = 1e-3  # of standard scores
_PRIOR_ROWS = 1e-3  # so that a class with no row in this fold is not impossible


def _powers(parts: Parts) -> np.ndarray:
    is_there = ~np.isnan(parts.numbers)
    values = np.where(is_there, parts.numbers, 0)
    return np.hstack([is_there, values, values * values])


@record("naive_bayes")
class MixedBayes:
    """Each table has a line for each class."""

    log_priors: np.ndarray
    number_slopes: np.ndarray  # of `_powers`
    level_logs: np.ndarray  # each code column's unknown level, then its known ones
    edges: np.ndarray
    term_logs: np.ndarray

    def __post_init__(self) -> None:
        require_array(self, "log_priors", np.float64, None)
        require_array(self, "edges", np.int64, None)
        require(self, "edges", len(self.edges) and self.edges[0] == 0 and (self.edges[1:] > self.edges[:-1]).all())
        require(self, "log_priors", len(self.log_priors) and np.isfinite(self.log_priors).all())
        for name, width in (("number_slopes", None), ("level_logs", self.edges[-1]), ("term_logs", None)):
            require_array(self, name, np.float64, len(self.log_priors), width)
            require(self, name, np.isfinite(getattr(self, name)).all())

    def predict(self, features: Parts, threads: int = 1) -> np.ndarray:
        joint, zeros = np.tile(self.log_priors, (features.shape[0], 1)), np.zeros(len(self.log_priors))
        parts: list[tuple[np.ndarray, int, posterior.AnyEvidence]] = [
            (_powers(features), self.number_slopes.shape[1], Evidence(_ANY_AMOUNT, zeros, self.number_slopes)),
            (features.codes + 1, len(self.edges) - 1, CategoryEvidence(self.level_logs, self.edges)),
            (features.terms, self.term_logs.shape[1], Evidence(reading.COUNTS, zeros, self.term_logs)),
        ]
        for matrix, width, evidence in parts:
            if width != (0 if matrix is None else matrix.shape[1]):
                raise ValueError("the features do not fit the Naive Bayes model")
            if width and len(joint):
                joint += posterior.conclude(table_of(matrix, threads), evidence, zeros, posterior.JOINT, threads)
        return softmax(joint)


def _number_slopes(tally: Sums, alpha: float) -> np.ndarray:
    """Each class also gets `alpha` rows of a standard normal."""
    weights, sums, squares = np.split(tally.sums, 3, axis=1)
    means = sums / (weights + alpha)
    variances = np.maximum((squares + alpha) / (weights + alpha) - means**2, _LEAST_VARIANCE)
    # A column that was constant scores 0 in every row, and would otherwise favour the larger classes.
    slopes = np.array([-np.log(variances) - means**2 / variances, 2 * means / variances, -1 / variances]) / 2
    return np.hstack(list(slopes * squares.any(axis=0)))


def _level_logs(tally: Sums, edges: np.ndarray, alpha: float) -> np.ndarray:
    logs, is_known = np.zeros_like(tally.sums), ~np.isin(np.arange(edges[-1]), edges)
    if is_known.any():
        known = Sums(tally.weights, tally.sums[:, is_known])
        logs[:, is_known] = likelihoods.category_logs(known, edges - np.arange(len(edges)), alpha)
    return logs


class Bayes(Family):
    tasks = ("binary", "multiclass")
    encoder = BayesEncoder

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [dict(settings) for settings in _CANDIDATES[: _COUNTS[problem.effort]]]

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return {
            "alpha": POSITIVE,
            "trust": SHARE,
        }

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        parts: Parts = sample.features
        labels = Labels(
            sample.y, sample.classes, None if sample.weight is None else sample.weight / sample.weight.mean()
        )
        weights, edges = (
            np.bincount(labels.codes, labels.weight, labels.classes),
            edges_of(parts.levels + 1, labels.classes),
        )
        numbers = levels = terms = Sums(weights, np.empty((labels.classes, 0)))
        if parts.numbers.shape[1]:
            numbers = sums_of(table_of(_powers(parts), threads), labels, _ANY_AMOUNT, threads)
        if parts.codes.shape[1]:
            levels = count_categories(table_of(parts.codes + 1, threads), labels, edges, threads)
        if parts.terms is not None:
            terms = sums_of(table_of(parts.terms, threads), labels, reading.COUNTS, threads)
        log_priors, fits = np.log((weights + _PRIOR_ROWS) / (weights + _PRIOR_ROWS).sum()), []
        for settings in candidates:
            alpha, trust = float(settings.get("alpha") or 1), float(settings.get("trust") or 1)
            tables = _number_slopes(numbers, alpha), _level_logs(levels, edges, alpha)
            model = MixedBayes(
                log_priors,
                trust * tables[0],
                trust * tables[1],
                edges,
                trust * likelihoods.multinomial_logs(terms, alpha),
            )
            fits.append(Fit(model, settings))
        return fits


FAMILY = Bayes()
