"""From tallies to smoothed log likelihoods, and from those to evidence. Without smoothing, some are -inf."""

from typing import Any

import numpy as np

from foldwise.engines.bayes.evidence import Evidence, Vetoed, linear_evidence
from foldwise.engines.bayes.reading import COUNTS, MEASUREMENTS, Reading
from foldwise.engines.bayes.tallies import Sums

# A variance of 0 has no density. It counts as this share of the largest.
_LEAST_VARIANCE_SHARE = 1e-18


def log_share(part: np.ndarray, whole: Any) -> np.ndarray:
    """Overwrites `part`. A share of nothing counts as 0."""
    part /= np.where(whole > 0, whole, np.inf)
    with np.errstate(divide="ignore"):
        return np.log(part, out=part)


def multinomial_logs(tally: Sums, alpha: Any) -> np.ndarray:
    smoothed = tally.sums + alpha
    return log_share(smoothed, smoothed.sum(axis=1, keepdims=True))


def multinomial_evidence(logs: np.ndarray) -> Evidence | Vetoed:
    return linear_evidence(COUNTS, logs, terms=lambda logs: (np.zeros(len(logs)), logs))


def bernoulli_logs(tally: Sums, alpha: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of each flag being set, and not."""
    weights = tally.weights[:, None]
    whole, unset = weights + 2 * alpha, np.maximum(weights - tally.sums, 0)
    unset += alpha
    return log_share(tally.sums + alpha, whole), log_share(unset, whole)


def bernoulli_evidence(reading: Reading, present: np.ndarray, absent: np.ndarray) -> Evidence | Vetoed:
    return linear_evidence(reading, present, absent, terms=lambda on, off: (off.sum(axis=1), on - off))


def category_logs(tally: Sums, edges: np.ndarray, alpha: float) -> np.ndarray:
    smoothed = tally.sums + alpha
    return log_share(smoothed, np.add.reduceat(smoothed, edges[:-1], axis=1).repeat(np.diff(edges), axis=1))


def normal_evidence(means: np.ndarray, variances: np.ndarray) -> Evidence:
    if variances.min() <= 0:
        variances = np.where(variances > 0, variances, _LEAST_VARIANCE_SHARE * variances.max() or 1.0)
    return Evidence(MEASUREMENTS, -np.log(2 * np.pi * variances).sum(axis=1) / 2, -0.5 / variances, means)
