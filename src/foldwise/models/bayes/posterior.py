"""From likelihoods and priors to each row's class, or its probabilities, all in log space."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.models.bayes.blocks import BlockedRows
from foldwise.models.bayes.likelihoods import CategoricalLikelihood, LogLikelihood
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks
from foldwise.runtime.vectors import lane, load, maximum, select, splat, store

JOINT, CHOICE, LOG_PROBABILITY, PROBABILITY = range(4)
_LEAST_EXPONENT = -700.0


@kernel(inline=True)
def _add_priors(scores: np.ndarray, row: int, constants: np.ndarray, priors: np.ndarray, output: int) -> Vector:
    """For eight rows; gives their largest scores. A row that every class finds impossible keeps the priors."""
    classes, stride = scores.shape
    largest = splat(-np.inf, 8)
    for label in range(classes):
        score = load(scores, label * stride + row, 8) + (get(constants, label) + get(priors, label))
        store(scores, label * stride + row, score)
        largest = maximum(score, largest)
    if output == JOINT:
        return largest
    fallback = -np.inf
    for label in range(classes):
        score = select(largest > -np.inf, load(scores, label * stride + row, 8), get(priors, label))
        store(scores, label * stride + row, score)
        fallback = max(fallback, get(priors, label))
    return select(largest > -np.inf, largest, fallback)


@kernel(inline=True)
def _normalise(scores: np.ndarray, row: int, largest: Vector, output: int) -> None:
    classes, stride = scores.shape
    sums = splat(0.0, 8)
    for label in range(classes):
        gap = load(scores, label * stride + row, 8) - largest
        odds = select(gap > _LEAST_EXPONENT, exp(gap), 0.0)
        store(scores, label * stride + row, odds if output == PROBABILITY else gap)
        sums += odds
    factor, term = (1.0 / sums, splat(0.0, 8)) if output == PROBABILITY else (splat(1.0, 8), log(sums))
    for label in range(classes):
        store(scores, label * stride + row, load(scores, label * stride + row, 8) * factor - term)


@kernel
def _posterior(
    scores: np.ndarray, constants: np.ndarray, priors: np.ndarray, output: int, out: np.ndarray, choices: np.ndarray
) -> None:
    """`scores` is (classes, padded rows). CHOICE fills `choices`, and the other outputs (rows, classes) `out`."""
    (classes, stride), rows = scores.shape, max(len(out), len(choices))
    for row in range(0, rows, 8):
        largest = _add_priors(scores, row, constants, priors, output)
        if output == CHOICE:
            best = splat(0, 8)
            for label in range(classes - 1, -1, -1):
                best = select(load(scores, label * stride + row, 8) == largest, label, best)
            for index in range(min(8, rows - row)):
                put(choices, row + index, lane(best, index))
            continue
        if output != JOINT:
            _normalise(scores, row, largest, output)
        for position in range(row, min(row + 8, rows)):
            for label in range(classes):
                put(out, position * classes + label, get(scores, label * stride + position))


def posterior(
    table: BlockedRows, likelihood: LogLikelihood, log_priors: np.ndarray, output: int, threads: int
) -> np.ndarray:
    """(rows,) class numbers for CHOICE, the first where they tie; otherwise (rows, classes)."""
    classes, is_sparse, priors = len(log_priors), isinstance(table.source, CsrRows), as_input(log_priors, np.float64)
    out = np.empty((0 if output == CHOICE else table.rows, classes))
    choices = np.empty(table.rows if output == CHOICE else 0, np.int64)
    width = 2 * likelihood.width(is_sparse)
    dtype = np.int64 if isinstance(likelihood, CategoricalLikelihood) else np.float64

    def work(span: tuple[int, int]) -> None:
        scores = None
        for rows, block in table.blocks(span, width, dtype):
            # An odd number of cache lines spreads the classes over the cache's sets.
            scores = np.zeros((classes, (-(-(rows.stop - rows.start) // 8) | 1) * 8)) if scores is None else scores
            _posterior(scores, as_input(likelihood.score(block, scores)), priors, output, out[rows], choices[rows])

    map_tasks(work, table.tasks((table.cells + 16 * table.rows) * (1 + classes // 4)), threads)
    return choices if output == CHOICE else out
