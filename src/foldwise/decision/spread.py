"""Where a regression errs more: a small booster of the size of its out-of-fold errors."""

from dataclasses import replace

import numpy as np

from foldwise.decision.evidence import Evidence
from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostedTrees, BoostingSettings, boost
from foldwise.engines.trees.losses import BoostingLoss
from foldwise.families.base import share_threads
from foldwise.features import TreeEncoder
from foldwise.folds import Layout, Split
from foldwise.models.blend import Blend, Member
from foldwise.models.decision.conformal import Spread, spread_inputs
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

FOLDS = 3
MIN_ROWS = 60
MAX_ROWS, MAX_CELLS, MIN_SAMPLED_ROWS = 9_000, 150_000, 1_500
STAGES = (4, 10, 20, 40)  # numbers of rounds to choose from
MIN_SURENESS = 1.0  # standard errors by which the model must beat one size for all rows
# Errors are clipped to this range, in units of their mean: the gamma loss needs no zeros, and no outlier may rule it.
LEAST_SIZE, TOP_QUANTILE = 0.05, 0.99


def fit_spread(
    evidence: Evidence, inputs: Inputs, positions: np.ndarray, seed: int, threads: int
) -> tuple[Spread, np.ndarray, np.ndarray] | None:
    """The model, some entries of `evidence`, and their sizes by models that did not see them; None if it is no help.

    `positions` are those of the entries' rows in `inputs`.
    """
    most_rows = min(MAX_ROWS, max(MIN_SAMPLED_ROWS, MAX_CELLS // (inputs.columns + 1)))
    entries = Layout(evidence.y).subset(most_rows, seed)
    sample = evidence.take(entries)
    errors = np.abs(sample.y - sample.prediction)
    errors = np.minimum(errors, np.quantile(errors, TOP_QUANTILE))
    if sample.distinct_rows < MIN_ROWS or not errors.any() or not (folds := sample.folds(FOLDS, seed)):
        return None
    features = spread_inputs(replace(inputs, texts=()).take(positions[entries]), sample.prediction)
    sizes, weight = np.maximum(errors / errors.mean(), LEAST_SIZE), sample.weight if np.ptp(sample.weight) else None
    rows = Dataset(features, sizes, weight, sample.rows, sample.units, sample.time)

    def staged_sizes(fold: Split, threads: int) -> np.ndarray:
        encoder, booster = _fit(rows.take(fold.training), STAGES[-1], seed, threads)
        matrix = encoder.encode(features.take(fold.held_out))
        return np.maximum([booster.first(rounds).predict(matrix, threads) for rounds in (0, *STAGES)], LEAST_SIZE)

    held_out = np.concatenate([fold.held_out for fold in folds])
    staged, tested = np.hstack(share_threads(staged_sizes, folds, threads)), sample.take(held_out)
    losses = np.log(staged) + sizes[held_out] / staged
    best = int(np.average(losses, axis=1, weights=tested.weight).argmin())
    if not best or tested.sureness(losses[0] - losses[best]) < MIN_SURENESS:
        return None
    encoder, booster = _fit(rows, STAGES[best - 1], seed, threads)
    blend = Blend((encoder,), (Member("spread", "boosting", 1.0, 0, booster),))
    return Spread(blend, LEAST_SIZE), entries[held_out], staged[best]


def _fit(rows: Dataset, rounds: int, seed: int, threads: int) -> tuple[TreeEncoder, BoostedTrees]:
    encoder, matrix = TreeEncoder.learn(rows, seed)
    table = bin_table(matrix, encoder.categorical(matrix.shape[1]), max_bins=63, seed=seed, threads=threads)
    leaf_rows = max(10, len(rows) // 50)
    settings = BoostingSettings(rounds, learning_rate=0.15, max_leaves=5, min_leaf_rows=leaf_rows, l2=5.0, seed=seed)
    weight = None if rows.weight is None else rows.weight / rows.weight.mean()
    return encoder, boost(table, rows.y, weight, BoostingLoss("gamma"), settings, threads).model
