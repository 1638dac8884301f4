from dataclasses import replace

import numpy as np
import pytest

from foldwise.folds import Layout
from foldwise.objectives.dependence import TIME_BLOCKS, Dependence
from foldwise.objectives.metrics import METRICS, Outcome, metrics_for
from foldwise.table.target import Target


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_influence_is_the_derivative_by_the_logarithm_of_a_weight(classes):
    random, rows, step = np.random.default_rng(classes), 30, 1e-6
    y = random.integers(0, min(classes, 3), rows) if classes else random.normal(size=rows)
    prediction = random.multinomial(5, np.ones(classes) / classes, rows) / 5 if classes else random.normal(size=rows)
    outcome = Outcome(Target.unnamed(classes), y, prediction, random.uniform(0.2, 3, rows))
    for metric in metrics_for(outcome.target):
        score, influence = METRICS[metric].score_with_influence(outcome)
        nudged = [
            METRICS[metric].score(replace(outcome, weight=outcome.weight * (1 + step * one))) for one in np.eye(rows)
        ]
        assert score == METRICS[metric].score(outcome)
        assert influence == pytest.approx((np.array(nudged) - score) / step, abs=1e-5), metric


def test_the_variance_of_a_mean_is_the_textbook_one_by_row_and_by_group():
    values = np.random.default_rng(0).normal(size=60)
    influence, weight = (values - values.mean()) / 60, np.ones(60)
    by_row = Dependence.of(Layout(values), weight)
    by_group = Dependence.of(Layout(values, groups=np.arange(60) // 5 * 7), weight)
    assert (by_row.variance(influence), by_row.degrees_of_freedom) == pytest.approx((values.var(ddof=1) / 60, 59))
    means = values.reshape(12, 5).mean(axis=1)
    assert (by_group.variance(influence), by_group.degrees_of_freedom) == pytest.approx((means.var(ddof=1) / 12, 11))


def test_groups_and_time_add_their_variances():
    random, indices = np.random.default_rng(0), np.arange(1600)
    groups, time = indices % 20, 1.0 * indices
    values = random.normal(size=20)[groups] + random.normal(size=16)[indices // 100]
    influence, layouts = (values - values.mean()) / 1600, [(groups, time), (groups, None), (None, time)]
    both, *each = (Dependence.of(Layout(values, *layout), np.ones(1600)).variance(influence) for layout in layouts)
    assert both == pytest.approx(sum(each), rel=0.05)


@pytest.mark.parametrize(("moments", "blocks"), [(1, TIME_BLOCKS), (5, 5), (40, TIME_BLOCKS)])
def test_blocks_follow_time_and_keep_equal_times_together_where_they_can(moments, blocks):
    time = np.random.default_rng(0).permutation(200) % moments * 1.0
    units = Dependence.of(Layout(time, time=time), np.ones(200)).units
    assert len(units) == blocks
    assert (np.diff(units.codes[np.argsort(time, kind="stable")]) >= 0).all()
    assert len(set(zip(time, units.codes, strict=True))) == max(moments, blocks)
