import numpy as np
import pytest

from foldwise.folds import Layout
from foldwise.selection.regrouping import Deal, regrouped_hold_out
from foldwise.selection.validation import capped, make_folds


def split_and_folds(y, groups, seed):
    """With no `groups`, those that are dealt."""
    alone, layout = Layout(y), Layout(y, groups)
    dealt = alone.hold_out(0.2, seed)
    split = dealt if groups is None else regrouped_hold_out(layout, dealt)
    deal = None if groups is None else Deal.of(alone, dealt, split)
    return split, make_folds(layout.take(split.training), split.training, 5, None, seed, deal)


SIZES = {
    "pairs": np.full(500, 2),
    "large groups": np.full(100, 40),
    "uneven groups": 1 + 150 // np.arange(1, 1500),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", SIZES)
def test_groups_stay_whole_and_every_side_has_its_share_of_each_class(name, seed):
    groups = np.random.default_rng(seed).permutation(np.arange(len(SIZES[name])).repeat(SIZES[name]))
    y = (groups % 4 == 3).astype(np.int64)
    split, folds = split_and_folds(y, groups, seed)
    sides = [split.held_out, *(split.training[fold.held_out] for fold in folds)]
    assert sorted(np.concatenate(sides)) == list(range(len(y)))
    assert sum(len(set(groups[side])) for side in sides) == len(SIZES[name])
    assert np.bincount(y[split.held_out]) == pytest.approx(0.2 * np.bincount(y), rel=0.05)
    # No row that is alone moves, so the fold that takes the largest of the uneven groups stays too large.
    most = 0.15 if name == "uneven groups" else 0.05
    for side in sides[1:]:
        assert np.bincount(y[side]) == pytest.approx(0.2 * np.bincount(y[split.training]), rel=most)


@pytest.mark.parametrize("seed", range(10))
def test_a_huge_group_and_a_class_of_one_group_train(seed):
    groups = np.r_[np.zeros(200, int), 1, 1, 1, 2:800]
    y = np.where(groups == 1, 2, groups % 2)
    assert {0, 1} <= set(groups[split_and_folds(y, groups, seed)[0].training])


@pytest.mark.parametrize("seed", range(10))
def test_a_few_pairs_still_fill_the_test_rows_and_every_fold(seed):
    split, folds = split_and_folds(np.arange(24) // 12, np.arange(24) // 2, seed)
    assert len(split.held_out) == 4 and len(folds) == 5


def test_the_sample_of_a_capped_fold_stays_put():
    rows = np.arange(100_000)
    y, groups = (rows // 2 % 3 == 0).astype(np.int64), rows - (rows % 20 == 1)

    def sample(groups):
        split, folds = split_and_folds(y, groups, 0)
        [fold] = capped(folds, Layout(y, groups).take(split.training), "quick", 2_000, True, 0)
        return split.training[fold.training], split.training[fold.held_out]

    training, held_out = together = sample(groups)
    assert not set(groups[training]) & set(groups[held_out])
    for regrouped, dealt in zip(together, sample(None), strict=True):
        assert len(regrouped) == pytest.approx(6_000, rel=0.02)
        assert np.array_equal(regrouped[regrouped % 20 > 1], dealt[dealt % 20 > 1])
