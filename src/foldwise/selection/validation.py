"""The folds of a run: counted, repeated, leave-one-out, or the user's own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from foldwise.errors import InputError
from foldwise.folds import Layout, Split
from foldwise.objectives.tasks import has_classes
from foldwise.selection.regrouping import Deal, RegroupedFold

# The user's `folds`: a count, "loo", a splitter of scikit-learn's or pairs of row positions, or None.
type FoldsLike = Any

FOLDS, MAX_FOLDS = 5, 1_000
# On fewer training rows, much of a score is the noise of one partition.
SMALL_ROWS, REPEATS = 500, 3
# By default, folds stop once they have held out this many rows, and train on no more than a multiple of it.
_VALIDATED_ROWS = {"quick": 8_000, "standard": 12_000, "thorough": 60_000}
_ALL_FOLDS_ROWS, _FEWEST_SAMPLED_ROWS = 5_000, 50_000
_LARGEST_HELD_OUT, _LARGEST_TRAINING = 3, 20


def make_folds(
    layout: Layout, rows: np.ndarray, folds: FoldsLike, repeats: int | None, seed: int, deal: Deal | None = None
) -> list[Split]:
    """`rows` are the positions in the user's table that `layout` describes. Counted folds follow any `deal`."""
    if repeats not in (None, 1) and (layout.time is not None or not isinstance(folds, Integral | None)):
        raise InputError("Only a count of shuffled folds can be repeated. Leave out repeats.")
    if isinstance(folds, str):
        return _leave_one_out(layout)
    if not isinstance(folds, Integral | None):
        return _own_folds(layout, rows, folds)
    count = FOLDS if folds is None else int(folds)
    if len(rows) < count:
        raise InputError(f"There are {len(rows)} training rows for {count} folds. Add rows, or use fewer folds.")
    folds_of = layout.folds if deal is None else partial(deal.folds, layout)
    if len(made := folds_of(count, seed)) < 2:
        units = "groups" if layout.time is None else "distinct times"
        raise InputError(f"The training rows have too few {units} for two folds. Add rows, or choose another split.")
    if repeats is None:
        is_small = len(rows if deal is None else deal.positions) < SMALL_ROWS
        repeats = REPEATS if folds is None and layout.time is None and is_small else 1
    if count * repeats > MAX_FOLDS:
        raise InputError(f"That makes {count * repeats:,} folds, and the limit is {MAX_FOLDS:,}. Repeat fewer times.")
    again = ((repeat, folds_of(count, seed + repeat * 2**32)) for repeat in range(1, repeats))
    return made + [replace(fold, repeat=repeat) for repeat, more in again for fold in more]


def capped(
    folds: list[Split], layout: Layout, effort: str, affordable_rows: float, is_hurried: bool, seed: int
) -> list[Split]:
    """The last folds of a large table, on samples. `affordable_rows` is for the training sets of all folds together."""
    if regrouped := [fold for fold in folds if isinstance(fold, RegroupedFold)]:
        dealt = [replace(fold.dealt, repeat=fold.repeat) for fold in regrouped]
        samples = capped(dealt, regrouped[0].deal.layout, effort, affordable_rows, is_hurried, seed)
        pairs = zip(regrouped[-len(samples) :], samples, strict=True)
        return [fold.sampled_like(sample, layout, seed) for fold, sample in pairs]
    enough, size = _VALIDATED_ROWS[effort], np.mean([len(fold.held_out) for fold in folds])
    if has_classes(layout.y):
        # A score rests on the rows outside the commonest class, so a rare outcome needs all the rows there are.
        others = 1 - np.bincount(layout.y).max() / len(layout.y)
        enough = max(enough, int(enough / 20 / max(others, 1e-9)))
    # In time, each fold is another period, and one period can mislead however many rows it has.
    is_whole = layout.time is not None or (len(layout.y) <= _ALL_FOLDS_ROWS and not is_hurried)
    needed = min(math.ceil(enough / size), max(1, int(affordable_rows / len(folds[-1].training))))
    count = max(needed, FOLDS if is_whole else 1)
    kept = folds[-(count if count < FOLDS else count - count % FOLDS) :]
    affordable = max(3 * affordable_rows, SMALL_ROWS if is_hurried else _FEWEST_SAMPLED_ROWS)
    most_training = int(max(SMALL_ROWS, min(_LARGEST_TRAINING * enough, affordable) * min(1, needed / len(kept))))
    most_held_out = min(_LARGEST_HELD_OUT * enough * min(needed, len(kept)) // len(kept), most_training)

    def sampled(positions: np.ndarray, most: int) -> np.ndarray:
        return positions[layout.take(positions).subset(most, seed)]

    return [
        Split(
            sampled(fold.training, most_training), sampled(fold.held_out, most_held_out), fold.repeat - kept[0].repeat
        )
        for fold in kept
    ]


def _leave_one_out(layout: Layout) -> list[Split]:
    if layout.time is not None:
        raise InputError("Leave-one-out would train on later rows, and this split is by time. Give a count of folds.")
    units = np.arange(len(layout.y)) if layout.groups is None else layout.groups
    distinct = np.unique(units)
    if not 2 <= len(distinct) <= MAX_FOLDS:
        raise InputError(f"Leave-one-out needs 2 to {MAX_FOLDS:,} rows or groups, not {len(distinct):,}. Give a count.")
    return [Split(np.flatnonzero(units != unit), np.flatnonzero(units == unit)) for unit in distinct]


def _own_folds(layout: Layout, rows: np.ndarray, splitter: FoldsLike) -> list[Split]:
    """A splitter sees the training rows. Listed positions are those of the user's table, less any test rows."""
    is_listed = not hasattr(splitter, "split") or hasattr(splitter, "test_fold")
    try:
        if is_listed:
            pairs = splitter.split() if hasattr(splitter, "split") else splitter
        else:
            groups = () if layout.groups is None else (layout.groups,)
            pairs = splitter.split(np.zeros((len(rows), 1)), layout.y, *groups)
        sides = [[_positions(side) for side in (first, second)] for first, second in islice(pairs, MAX_FOLDS + 1)]
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"The folds cannot be made: {cause}. Give a splitter, or pairs of row positions.") from error
    if not 0 < len(sides) <= MAX_FOLDS:
        raise InputError(f"There are {'no' if not sides else 'too many'} folds. Give 1 to {MAX_FOLDS:,}.")
    known = rows if is_listed else np.arange(len(rows))
    folds, repeat, seen = [], 0, np.zeros(len(rows), bool)
    for number, pair in enumerate(sides, start=1):
        training, held_out = (np.flatnonzero(np.isin(known, side)) for side in pair)
        if not len(training) or not len(held_out) or np.isin(held_out, training).any():
            raise InputError(f"Fold {number} has an empty side, or a row on both sides. Correct the folds.")
        if seen[held_out].any():
            repeat, seen = repeat + 1, np.zeros(len(rows), bool)
        seen[held_out] = True
        folds.append(Split(training, held_out, repeat))
    return folds


def _positions(side: ArrayLike) -> np.ndarray:
    positions = np.asarray(side)
    if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iub"):
        raise ValueError("a side is not a list of positions")
    return np.flatnonzero(positions) if positions.dtype.kind == "b" else positions


def fold_counts(folds: Sequence[Split]) -> tuple[int, int]:
    """The folds of the first repeat, and the repeats."""
    return sum(not fold.repeat for fold in folds), folds[-1].repeat + 1


def obey(folds: list[Split], layout: Layout) -> bool:
    """Whether no fold has a group on both sides, or trains on later rows than it holds out."""
    groups, time = layout.groups, layout.time
    return all(
        (groups is None or not np.isin(groups[fold.held_out], groups[fold.training]).any())
        and (time is None or time[fold.training].max() <= time[fold.held_out].min())
        for fold in folds
    )
