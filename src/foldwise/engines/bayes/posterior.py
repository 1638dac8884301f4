"""From evidence and priors to each row's class, or its probabilities, all in log space."""

from typing import Any

import numpy as np

from foldwise.engines.bayes.blocks import Table
from foldwise.engines.bayes.categories import CategoryEvidence
from foldwise.engines.bayes.evidence import Evidence, Vetoed
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks
from foldwise.runtime.vectors import lane, load, maximum, select, splat, store

JOINT, CHOICE, LOG_PROBABILITY, PROBABILITY = range(4)
_LEAST_EXPONENT = -700.0

AnyEvidence = Evidence | Vetoed | CategoryEvidence


@kernel(inline=True)
def _add_priors(scores: np.ndarray, row: int, constants: np.ndarray, priors: np.ndarray, answer: int) -> Any:
    """For eight rows; gives their largest scores. A row that every class finds impossible keeps the priors."""
    classes, stride = scores.shape
    largest = splat(-np.inf, 8)
    for label in range(classes):
        score = load(scores, label * stride + row, 8) + (get(constants, label) + get(priors, label))
        store(scores, label * stride + row, score)
        largest = maximum(score, largest)
    if answer == JOINT:
        return largest
    fallback = -np.inf
    for label in range(classes):
        score = select(largest > -np.inf, load(scores, label * stride + row, 8), get(priors, label))
        store(scores, label * stride + row, score)
        fallback = max(fallback, get(priors, label))
    return select(largest > -np.inf, largest, fallback)


@kernel(inline=True)
def _normalise(scores: np.ndarray, row: int, largest: Any, answer: int) -> None:
    classes, stride = scores.shape
    sums = splat(0.0, 8)
    for label in range(classes):
        gap = load(scores, label * stride + row, 8) - largest
        odds = select(gap > _LEAST_EXPONENT, exp(gap), 0.0)
        store(scores, label * stride + row, odds if answer == PROBABILITY else gap)
        sums += odds
    factor, term = (1.0 / sums, splat(0.0, 8)) if answer == PROBABILITY else (splat(1.0, 8), log(sums))
    for label in range(classes):
        store(scores, label * stride + row, load(scores, label * stride + row, 8) * factor - term)


@kernel
def _conclude(
    scores: np.ndarray, constants: np.ndarray, priors: np.ndarray, answer: int, out: np.ndarray, choices: np.ndarray
) -> None:
    """`scores` is (classes, padded rows). CHOICE fills `choices`, and the other answers (rows, classes) `out`."""
    (classes, stride), rows = scores.shape, max(len(out), len(choices))
    for row in range(0, rows, 8):
        largest = _add_priors(scores, row, constants, priors, answer)
        if answer == CHOICE:
            best = splat(0, 8)
            for label in range(classes - 1, -1, -1):
                best = select(load(scores, label * stride + row, 8) == largest, label, best)
            for index in range(min(8, rows - row)):
                put(choices, row + index, lane(best, index))
            continue
        if answer != JOINT:
            _normalise(scores, row, largest, answer)
        for place in range(row, min(row + 8, rows)):
            for label in range(classes):
                put(out, place * classes + label, get(scores, label * stride + place))


def conclude(table: Table, evidence: AnyEvidence, log_priors: np.ndarray, answer: int, threads: int) -> np.ndarray:
    """(rows,) class numbers for CHOICE, the first where they tie; otherwise (rows, classes)."""
    classes, is_sparse, priors = len(log_priors), isinstance(table.source, CsrRows), as_input(log_priors, np.float64)
    out = np.empty((0 if answer == CHOICE else table.rows, classes))
    choices = np.empty(table.rows if answer == CHOICE else 0, np.int64)
    width, dtype = 2 * evidence.width(is_sparse), np.int64 if isinstance(evidence, CategoryEvidence) else np.float64

    def work(span: tuple[int, int]) -> None:
        scores = None
        for rows, block in table.blocks(span, width, dtype):
            # An odd number of cache lines spreads the classes over the cache's sets.
            scores = np.zeros((classes, (-(-(rows.stop - rows.start) // 8) | 1) * 8)) if scores is None else scores
            _conclude(scores, as_input(evidence.score(block, scores)), priors, answer, out[rows], choices[rows])

    map_tasks(work, table.tasks((table.cells + 16 * table.rows) * (1 + classes // 4)), threads)
    return choices if answer == CHOICE else out
