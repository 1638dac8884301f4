"""Where a regression errs more: a small booster of its absolute out-of-fold errors, for normalised conformal."""

from dataclasses import replace

import numpy as np

from foldwise.decision.calibration_set import CalibrationSet
from foldwise.engines.trees.boosting import BoostingSettings, fit_small
from foldwise.features.fitting import fit_encoder
from foldwise.folds import Layout, Split
from foldwise.models.blend import Blend, Member
from foldwise.models.decision.conformal import ResidualScale, scale_inputs
from foldwise.models.encoders import TreeEncoder
from foldwise.models.trees.boosted import BoostedTrees
from foldwise.runtime.threads import share_threads
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

FOLDS = 3
MIN_ROWS = 60
MAX_ROWS, MAX_CELLS, MIN_SAMPLED_ROWS = 9_000, 150_000, 1_500
STAGES = (4, 10, 20, 40)  # numbers of rounds to choose from
MIN_Z_SCORE = 1.0  # standard errors by which the model must beat one size for all rows
# Errors are clipped to this range, in units of their mean: the gamma loss needs no zeros, and no outlier may rule it.
MIN_SCALE, TOP_QUANTILE = 0.05, 0.99


def fit_residual_scale(
    cal_set: CalibrationSet, inputs: Inputs, positions: np.ndarray, seed: int, threads: int, min_count: int
) -> tuple[ResidualScale, np.ndarray, np.ndarray] | None:
    """The model, some entries of `cal_set`, and their sizes by models that did not see them; None if it is no help.

    `positions` are those of the entries' rows in `inputs`.
    """
    most_rows = min(MAX_ROWS, max(MIN_SAMPLED_ROWS, MAX_CELLS // (inputs.columns + 1)))
    entries = Layout(cal_set.y).subset(most_rows, seed)
    sample = cal_set.take(entries)
    errors = np.abs(sample.y - sample.prediction)
    errors = np.minimum(errors, np.quantile(errors, TOP_QUANTILE))
    if sample.distinct_rows < MIN_ROWS or not errors.any() or not (folds := sample.folds(FOLDS, seed)):
        return None
    features = scale_inputs(replace(inputs, texts=()).take(positions[entries]), sample.prediction)
    sizes, weight = np.maximum(errors / errors.mean(), MIN_SCALE), sample.weight if np.ptp(sample.weight) else None
    rows = Dataset(features, sizes, weight, sample.rows, sample.units, sample.time, min_count)

    def staged_sizes(fold: Split, threads: int) -> np.ndarray:
        encoder, booster = _fit(rows.take(fold.training), STAGES[-1], seed, threads)
        matrix = encoder.transform(features.take(fold.held_out))
        return np.maximum([booster.first(rounds).predict(matrix, threads) for rounds in (0, *STAGES)], MIN_SCALE)

    held_out = np.concatenate([fold.held_out for fold in folds])
    staged, tested = np.hstack(share_threads(staged_sizes, folds, threads)), sample.take(held_out)
    losses = np.log(staged) + sizes[held_out] / staged
    best = int(np.average(losses, axis=1, weights=tested.weight).argmin())
    if not best or tested.z_score(losses[0] - losses[best]) < MIN_Z_SCORE:
        return None
    encoder, booster = _fit(rows, STAGES[best - 1], seed, threads)
    blend = Blend((encoder,), (Member("spread", "boosting", 1.0, 0, booster),))
    return ResidualScale(blend, MIN_SCALE), entries[held_out], staged[best]


def _fit(rows: Dataset, rounds: int, seed: int, threads: int) -> tuple[TreeEncoder, BoostedTrees]:
    encoder, matrix = fit_encoder(TreeEncoder, rows, seed)
    leaf_rows = max(10, len(rows) // 50)
    settings = BoostingSettings(rounds, learning_rate=0.15, max_leaves=5, min_leaf_rows=leaf_rows, l2=5.0, seed=seed)
    categorical = encoder.categorical(matrix.shape[1])
    weight = None if rows.weight is None else rows.weight / rows.weight.mean()
    return encoder, fit_small(matrix, categorical, rows.y, weight, settings, loss="gamma", threads=threads).model
