"""The engine's entry: one pass for the statistics, and from them a likelihood for each amount of smoothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from foldwise.engines.bayes.statistics import (
    CategoryCounts,
    ClassLabels,
    ClassMoments,
    ClassSums,
    category_counts,
    class_moments,
    class_sums,
)
from foldwise.models.bayes.blocks import ANY_AMOUNT, COUNTS, MEASUREMENTS, BlockedRows, CellRule
from foldwise.models.bayes.likelihoods import (
    AdditiveLikelihood,
    CategoricalLikelihood,
    LogLikelihood,
    linear_likelihood,
)

type Smoothing = float | np.ndarray  # an array has a value for each column

# A variance of 0 has no density. It counts as this share of the largest.
_LEAST_VARIANCE_SHARE = 1e-18
_LEAST_STANDARD_VARIANCE = 1e-3


class NaiveBayesFit[Statistics](NamedTuple):
    statistics: Statistics
    parameters: np.ndarray  # (classes, columns): log probabilities, unless the distribution names others
    likelihood: LogLikelihood
    epsilon: Smoothing = 0.0  # what `Gaussian` added to each variance


class Distribution[Statistics](Protocol):
    """That of a column within a class."""

    def summarise(self, table: BlockedRows, labels: ClassLabels, threads: int) -> Statistics: ...
    def estimate(self, statistics: Statistics, smoothing: Smoothing, /) -> NaiveBayesFit[Statistics]: ...


def fit_many[Statistics: (ClassSums, ClassMoments, CategoryCounts)](
    distribution: Distribution[Statistics],
    table: BlockedRows,
    labels: ClassLabels,
    smoothings: Sequence[Smoothing],
    threads: int,
    earlier: Statistics | None = None,
) -> list[NaiveBayesFit[Statistics]]:
    """A fit for each of `smoothings`, on these rows and those whose statistics are `earlier`."""
    statistics = distribution.summarise(table, labels, threads)
    if earlier is not None:
        statistics = earlier.merge(statistics)
    return [distribution.estimate(statistics, smoothing) for smoothing in smoothings]


def log_share(part: np.ndarray, whole: float | np.ndarray) -> np.ndarray:
    """Overwrites `part`. A share of nothing counts as 0."""
    part /= np.where(whole > 0, whole, np.inf)
    with np.errstate(divide="ignore"):
        return np.log(part, out=part)


class Gaussian:
    """Its parameters are variances, to which smoothing adds that share of the largest column's."""

    summarise = staticmethod(class_moments)

    def estimate(self, moments: ClassMoments, share: Smoothing) -> NaiveBayesFit[ClassMoments]:
        epsilon = share * moments.overall_variances().max()
        used = variances = moments.variances + epsilon
        if variances.min() <= 0:
            used = np.where(variances > 0, variances, _LEAST_VARIANCE_SHARE * variances.max() or 1.0)
        constants = -np.log(2 * np.pi * used).sum(axis=1) / 2
        likelihood = AdditiveLikelihood(MEASUREMENTS, constants, -0.5 / used, moments.means)
        return NaiveBayesFit(moments, variances, likelihood, epsilon)


class _FromSums:
    rule: CellRule

    def summarise(self, table: BlockedRows, labels: ClassLabels, threads: int) -> ClassSums:
        return class_sums(table, labels, self.rule, threads)


class GaussianOfPowers(_FromSums):
    """For `powers_of` standard scores. Smoothing adds rows of a standard normal; the parameters are the slopes."""

    rule = ANY_AMOUNT

    def estimate(self, counts: ClassSums, alpha: Smoothing) -> NaiveBayesFit[ClassSums]:
        weights, sums, squares = np.split(counts.sums, 3, axis=1)
        means = sums / (weights + alpha)
        variances = np.maximum((squares + alpha) / (weights + alpha) - means**2, _LEAST_STANDARD_VARIANCE)
        by_power = np.array([-np.log(variances) - means**2 / variances, 2 * means / variances, -1 / variances]) / 2
        # A column that was constant scores 0 in every row, and would otherwise favour the larger classes.
        slopes = np.hstack(list(by_power * squares.any(axis=0)))
        return NaiveBayesFit(counts, slopes, AdditiveLikelihood(ANY_AMOUNT, np.zeros(len(slopes)), slopes))


class Multinomial(_FromSums):
    rule = COUNTS

    def estimate(self, counts: ClassSums, alpha: Smoothing) -> NaiveBayesFit[ClassSums]:
        smoothed = counts.sums + alpha
        logs = log_share(smoothed, smoothed.sum(axis=1, keepdims=True))
        return NaiveBayesFit(counts, logs, linear_likelihood(COUNTS, logs, terms=lambda on: (np.zeros(len(on)), on)))


@dataclass
class Bernoulli(_FromSums):
    rule: CellRule

    def estimate(self, counts: ClassSums, alpha: Smoothing) -> NaiveBayesFit[ClassSums]:
        weights = counts.weights[:, None]
        whole, unset = weights + 2 * alpha, np.maximum(weights - counts.sums, 0)
        unset += alpha
        present, absent = log_share(counts.sums + alpha, whole), log_share(unset, whole)
        likelihood = linear_likelihood(self.rule, present, absent, terms=lambda on, off: (off.sum(axis=1), on - off))
        return NaiveBayesFit(counts, present, likelihood)


def _category_logs(sums: np.ndarray, edges: np.ndarray, alpha: Smoothing) -> np.ndarray:
    smoothed = sums + alpha
    return log_share(smoothed, np.add.reduceat(smoothed, edges[:-1], axis=1).repeat(np.diff(edges), axis=1))


class Categorical(NamedTuple):
    min_categories: int | np.ndarray = 1
    zero_is_unknown: bool = False  # then it is no evidence for any class

    def summarise(self, table: BlockedRows, labels: ClassLabels, threads: int) -> CategoryCounts:
        return category_counts(table, labels, self.min_categories, threads)

    def estimate(self, counts: CategoryCounts, alpha: Smoothing) -> NaiveBayesFit[CategoryCounts]:
        _, sums, edges = counts
        if self.zero_is_unknown:
            logs, is_known = np.zeros_like(sums), ~np.isin(np.arange(edges[-1]), edges)
            if is_known.any():
                logs[:, is_known] = _category_logs(sums[:, is_known], edges - np.arange(len(edges)), alpha)
        else:
            logs = _category_logs(sums, edges, alpha)
        return NaiveBayesFit(counts, logs, CategoricalLikelihood(logs, edges))
