"""Findings that change nothing, but bear on how to read the scores. They see training rows alone."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.auditing.statistics import ranks, standardised
from foldwise.models.finding import Finding, dropping, listed
from foldwise.table.fields import Field
from foldwise.table.target import Target

SMALL_ROWS = 400
RARE_SHARE = 0.3  # of what a class would have if all were equal
COLLINEAR = 0.95
_MAX_COMPARED, _MAX_SOLVED, _MAX_SETS = 2_000, 300, 10
_MIN_ROWS_COMPARED = 30


def about_size(rows: int, training_rows: int, features: int) -> Iterator[Finding]:
    if rows < SMALL_ROWS:
        message = f"With {rows:,} rows, scores move a lot from one split to another. Mind the standard errors."
        yield Finding("small", (), "none", message)
    if 2 * features > training_rows:
        message = (
            f"There are {features:,} features for {training_rows:,} training rows, so some will fit by chance. "
            "Trust the held-out scores, and no single feature's importance."
        )
        yield Finding("wide", (), "none", message)


def about_classes(target: Target, y: np.ndarray, folds: int, task_was_inferred: bool) -> Iterator[Finding]:
    if target.is_regression:
        return
    labels, counts = target.classes.tolist(), np.bincount(y, minlength=len(target.classes))
    if task_was_inferred and target.is_multiclass and target.classes.dtype.kind != "U":
        message = f"{target.name!r} has only {len(labels)} whole numbers, so they are classes."
        yield Finding("task", (target.name,), "none", message, "task='regression'")
    spellings = Counter(str(label).casefold() for label in labels)
    if twins := [label for label in labels if spellings[str(label).casefold()] > 1]:
        message = (
            f"Classes that differ only in letter case are kept apart: {listed(twins)}. Respell them if they are one."
        )
        yield Finding("spelling", (target.name,), "none", message)
    rare = [labels[code] for code in np.argsort(counts, kind="stable") if counts[code] < 2 * folds]
    if rare or counts.min() < RARE_SHARE * counts.mean():
        message = (
            f"The rarest class, {labels[counts.argmin()]!r}, has {counts.min():,} training rows "
            f"({counts.min() / len(y):.1%}). Always answering {labels[counts.argmax()]!r} is "
            f"{counts.max() / len(y):.1%} accurate, so judge by the other scores too."
        )
        if rare:
            message += f" Too rare to score well in {folds} folds, but trained on: {listed(rare)}."
        yield Finding("imbalance", (target.name,), "kept", message, "costs, or metric='balanced_accuracy'")


def about_collinearity(fields: Sequence[Field]) -> Iterator[Finding]:
    """From a sample of rows: numbers that move together, and numbers that add up to each other."""
    numbers = [field for field in fields if field.kind == "number"][:_MAX_COMPARED]
    if len(numbers) < 2 or len(numbers[0].values) < _MIN_ROWS_COMPARED:
        return
    # A column that is nearly always one value agrees with another through a row or two.
    ranked = np.array([standardised(ranks(field.values)) for field in numbers], np.float32)
    ranked[(ranked**2).max(axis=1) > 0.2] = 0
    found = [
        (members, f"have rank correlations of {COLLINEAR} or more")
        for members in _connected_components(np.abs(ranked @ ranked.T) >= COLLINEAR)
    ]
    if len(numbers) <= min(_MAX_SOLVED, ranked.shape[1] / 2):
        complete = np.mean([~np.isfinite(field.values) for field in numbers], axis=1) == 0
        scores = np.array([standardised(field.values) for field in numbers]) * (complete & ranked.any(axis=1))[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(scores @ scores.T)
        null = eigenvectors[:, eigenvalues < 1e-10]
        exact = [members for members in _connected_components(np.abs(null @ null.T) > 1e-5) if len(members) > 2]
        found = [(members, "are exactly linear in each other") for members in exact] + [
            (members, why) for members, why in found if not any({*members} <= {*others} for others in exact)
        ]
    if len(found) > _MAX_SETS:
        rest = sorted({member for members, _ in found[_MAX_SETS - 1 :] for member in members})
        found[_MAX_SETS - 1 :] = [(rest, f"form {len(found) - _MAX_SETS + 1:,} more such sets")]
    for members, why in found:
        columns = tuple(numbers[member].name for member in members)
        message = f"{listed(columns)} {why}. That does not harm predictions, but they share their importance."
        yield Finding("collinear", columns, "kept", message, dropping(columns[-1]))


def _connected_components(adjacent: np.ndarray) -> list[list[int]]:
    """Those of two or more, from a symmetric adjacency matrix. Importing SciPy's would take a tenth of a second."""
    sets, left = [], np.count_nonzero(adjacent, axis=1) > 1
    while left.any():
        members = newest = np.arange(len(left)) == left.argmax()
        while (newest := adjacent[newest].any(axis=0) & ~members).any():
            members = members | newest
        sets.append(np.flatnonzero(members).tolist())
        left &= ~members
    return sets
