"""Microaggregation of out-of-fold rows: groups that are large enough to describe no single row, and few enough to save.

Classes are grouped by the decision, the runner-up and the probability, so that the confusion matrix survives. Values
are grouped by the prediction and then the error, so that the spread of the errors does.
"""

import numpy as np

from foldwise.decision.calibration_set import least_entries, spaced
from foldwise.fitted.pooled import PooledOutOfFold, fingerprint
from foldwise.fitted.record import constant_scores, validated_outcome
from foldwise.fitted.results import OutOfFold
from foldwise.models.pipeline import FittedPipeline
from foldwise.objectives.outcome import Outcome
from foldwise.table.dataset import Dataset

MAX_GROUPS, MAX_PROBABILITIES = 1_000, 40_000  # roughly, since each stratum may add a group
_MAX_STRIPS, _GROUPS_PER_STRIP = 24, 6  # a strip is a regression's stratum: a range of predictions


def pool(record: OutOfFold, pipeline: FittedPipeline, training: Dataset) -> PooledOutOfFold:
    """Each group has entries of at least `training.min_count` distinct rows, if there are that many."""
    outcome, classes = validated_outcome(record, pipeline), pipeline.target.n_classes
    rows, appearances = np.unique(record.rows, return_counts=True)
    least = least_entries(training.min_count, appearances)
    most = min(MAX_GROUPS, MAX_PROBABILITIES // max(classes, 1))
    strata, keys, emphasis = _by_decision(outcome, least, most) if classes else _by_prediction(outcome, least)
    groups = _grouped(strata, keys, emphasis, least, most)

    weight = record.weight / record.weight.max()
    weight = np.maximum(weight / weight.mean(), np.finfo(np.float64).tiny)
    shares = weight / np.bincount(groups, weight)[groups]
    columns = record.prediction.reshape(len(groups), -1).T
    means = np.column_stack([np.bincount(groups, shares * column) for column in columns])
    codes = groups * classes + record.y if classes else groups
    distinct, cells, counts = np.unique(codes, return_inverse=True, return_counts=True)
    owners, y = np.divmod(distinct, classes) if classes else (distinct, np.bincount(groups, shares * record.y))
    gaps = np.diff(rows, prepend=0)
    return PooledOutOfFold(
        means if classes else means[:, 0],
        owners,
        y,
        counts,
        np.bincount(cells, weight) / counts,
        gaps.astype(np.min_scalar_type(gaps.max())),
        fingerprint(training.inputs, training.positions_of(rows)),
        pipeline.scores(outcome),
        constant_scores(outcome),
    )


def _by_decision(outcome: Outcome, least: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Strata, the order within them, and where groups should be small: around the rows of rare classes."""
    decided, others = outcome.decisions, outcome.prediction.copy()
    entries, classes = np.arange(len(decided)), others.shape[1]
    others[entries, decided] = -1
    pairs = decided * classes + others.argmax(axis=1)
    is_common = np.bincount(pairs)[pairs] >= max(least, len(pairs) / most)
    strata = np.where(is_common, pairs, decided * classes + decided)
    return strata, outcome.prediction[entries, decided], 1 / np.bincount(outcome.y)[outcome.y]


def _by_prediction(outcome: Outcome, least: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_by_decision`. Groups should be small among large errors."""
    size, errors = len(outcome.y), outcome.y - outcome.prediction
    strips = int(np.clip(size // (least * _GROUPS_PER_STRIP), 1, _MAX_STRIPS))
    ranks = np.searchsorted(np.sort(outcome.prediction), outcome.prediction)
    return ranks * strips // size, errors, np.abs(errors)


def _grouped(strata: np.ndarray, keys: np.ndarray, emphasis: np.ndarray, least: int, most: int) -> np.ndarray:
    """Each entry's group. Equal keys stay together, since their order may follow the target."""
    order, size = np.lexsort((keys, strata)), len(keys)
    is_end = np.append(np.diff(strata[order]) != 0, True)
    cuts = 1 + np.flatnonzero(is_end | np.append(np.diff(keys[order]) != 0, True))
    mass = np.append(0, np.cumsum(1 / size + emphasis[order] / (emphasis.sum() or 1)))
    start, ends = 0, []
    for stop in spaced(1 + np.flatnonzero(is_end), least):
        while start < stop:
            wanted = max(start + least, mass.searchsorted(mass[start] + mass[-1] / most))
            cut = cuts[cuts.searchsorted(min(wanted, stop))]
            ends.append(start := cut if stop - cut >= least else stop)
    groups = np.empty(size, np.int64)
    groups[order] = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    return groups
