import numpy as np
import pytest

from foldwise.folds import hold_out, make_folds

STRATA = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [500, 92, 7, 1]))


def test_every_row_is_held_out_once_and_classes_are_spread_evenly():
    folds = make_folds(STRATA, 5, seed=0)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(len(STRATA)))
    counts = np.array([np.bincount(STRATA[fold.held_out], minlength=4) for fold in folds])
    assert np.ptp(counts, axis=0).max() <= 1
    for fold in folds:
        assert sorted([*fold.training, *fold.held_out]) == list(range(len(STRATA)))


@pytest.mark.parametrize("share", [0.01, 0.2, 0.5, 0.99])
def test_hold_out_takes_its_share_of_each_class_and_leaves_every_class_to_train(share):
    split = hold_out(STRATA, share, seed=0)
    held = np.bincount(STRATA[split.held_out], minlength=4)
    assert np.abs(held - share * np.bincount(STRATA)).max() <= 1
    assert set(STRATA[split.training]) == {0, 1, 2, 3}


def test_the_seed_decides_the_split():
    first, again, other = (hold_out(STRATA, 0.2, seed).held_out.tolist() for seed in (1, 1, 2))
    assert first == again != other
