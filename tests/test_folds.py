import numpy as np
import pytest

from foldwise.folds import Layout

STRATA = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [500, 92, 7, 1]))


def test_every_row_is_held_out_once_and_classes_are_spread_evenly():
    folds = Layout(STRATA).folds(5, seed=0)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(len(STRATA)))
    counts = np.array([np.bincount(STRATA[fold.held_out], minlength=4) for fold in folds])
    assert np.ptp(counts, axis=0).max() <= 1
    for fold in folds:
        assert sorted([*fold.training, *fold.held_out]) == list(range(len(STRATA)))


@pytest.mark.parametrize("share", [0.01, 0.2, 0.5, 0.99])
def test_hold_out_takes_its_share_of_each_class_and_leaves_every_class_to_train(share):
    split = Layout(STRATA).hold_out(share, seed=0)
    held = np.bincount(STRATA[split.held_out], minlength=4)
    assert np.abs(held - share * np.bincount(STRATA)).max() <= 1
    assert set(STRATA[split.training]) == {0, 1, 2, 3}


def test_the_seed_decides_the_split():
    first, again, other = (Layout(STRATA).hold_out(0.2, seed).held_out.tolist() for seed in (1, 1, 2))
    assert first == again != other


def splits(layout):
    return [layout.hold_out(0.2, seed=0), *layout.folds(5, seed=0)]


def test_groups_stay_together_with_their_classes_spread():
    groups = np.random.default_rng(0).integers(0, 200, 2000)
    y = (groups < 20).astype(np.int64)
    for split in splits(Layout(y, groups)):
        assert not set(groups[split.training]) & set(groups[split.held_out])
        assert len(set(groups[split.held_out][y[split.held_out] == 1])) == 4
        assert len(split.held_out) == pytest.approx(400, rel=0.1)


@pytest.mark.parametrize("grouped", [False, True])
def test_time_goes_forward_by_value(grouped):
    random = np.random.default_rng(0)
    time, groups = random.integers(0, 50, 2000).astype(float), random.integers(0, 40, 2000)
    found = splits(Layout(time, groups if grouped else None, time))
    assert len(found) == 6
    for split in found:
        assert time[split.training].max() < time[split.held_out].min()
        assert bool(set(groups[split.training]) & set(groups[split.held_out])) != grouped


def test_rows_that_cannot_be_parted_give_no_split():
    for layout in (Layout(np.zeros(9), groups=np.zeros(9, int)), Layout(np.zeros(9), time=np.zeros(9))):
        assert layout.folds(3, seed=0) == []
        assert len(layout.hold_out(0.5, seed=0).training) == 9


def test_a_subset_has_every_class():
    subset = Layout(STRATA).subset(50, seed=0)
    assert set(STRATA[subset]) == {0, 1, 2, 3}
    assert 50 <= len(subset) <= 53
