from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.honesty_cases import OUTLIERS, POPULATIONS, layout_of
from foldwise.folds import Layout
from foldwise.objectives.metrics import Outcome, score_all, score_intervals
from foldwise.table.target import Target

pytestmark = pytest.mark.filterwarnings("error")


def _intervals(outcome, kind="rows"):
    return score_intervals(outcome, layout_of(outcome.y, kind))


def _right_but_for(mistakes, rows):
    y = np.arange(rows) % 2
    positive = np.where((y == 1) != (np.arange(rows) < mistakes), 0.9, 0.1)
    return Outcome(Target.unnamed(2), y, np.column_stack([1 - positive, positive]), None)


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 12])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_intervals_of_tiny_and_degenerate_sets_hold_their_scores(rows, classes):
    random = np.random.default_rng(rows)
    for turn in range(12):
        y = random.integers(0, classes, rows) if classes else random.integers(0, 2, rows) * 1.0
        guess = y if turn % 3 == 0 else y[::-1] if turn % 3 == 1 else y * 0
        weight = None if turn % 2 else 10 ** random.uniform(-6, 6, rows)
        outcome = Outcome(Target.unnamed(classes), y, np.eye(classes)[guess] if classes else guess, weight)
        scores = score_all(outcome)
        for metric, ends in _intervals(outcome, "time" if turn > 5 else "rows").items():
            if rows == 1 or scores[metric] is None:
                assert ends is None
            elif weight is None or ends is not None:
                assert ends[0] <= scores[metric] <= ends[1], metric
                assert type(ends[0]) is float


@pytest.mark.parametrize(("mistakes", "rows"), [(0, 50), (2, 200), (30, 100)])
def test_accuracy_is_close_to_jeffreys_interval(mistakes, rows):
    low, high = stats.beta.interval(0.95, rows - mistakes + 0.5, mistakes + 0.5)
    assert _intervals(_right_but_for(mistakes, rows))["accuracy"] == pytest.approx((low, high), abs=0.3 * (high - low))


def test_a_perfect_score_on_few_rows_is_not_certain():
    intervals = _intervals(_right_but_for(0, 30))
    assert all(high - low > 0.01 for low, high in intervals.values())


def test_copies_of_a_row_in_one_group_do_not_narrow_an_interval():
    outcome = POPULATIONS["normal errors"].sample(100, np.random.default_rng(0))
    copies = Outcome(outcome.target, outcome.y.repeat(9), outcome.prediction.repeat(9), None)
    grouped = score_intervals(copies, Layout(copies.y, np.arange(100).repeat(9)))
    for metric, ends in _intervals(outcome).items():
        assert grouped[metric] == pytest.approx(ends)
        assert np.ptp(_intervals(copies)[metric]) < np.ptp(ends) / 2


def test_a_heavier_tail_reaches_further_with_the_same_worst_error():
    def reach(*leading):
        errors = np.r_[10, leading, np.ones(99 - len(leading))]
        outcome = Outcome(Target.unnamed(0), errors, np.zeros(100), None)
        return _intervals(outcome)["rmse"][1] / score_all(outcome)["rmse"]

    assert reach(7, 5, 4, 3, 2) > 1.2 * reach()


@pytest.mark.parametrize(
    ("name", "metrics"),
    [("1% of errors 10 times as large", ["rmse", "mae", "r2"]), ("1% of labels flipped", ["log_loss"])],
)
def test_intervals_cover_the_truth_under_rare_outliers(name, metrics):
    case, random = OUTLIERS[name], np.random.default_rng(0)
    truth, covered = score_all(case.sample(200_000, random)), []
    for _ in range(500):
        outcome = case.sample(case.rows, random)
        found = score_intervals(outcome, Layout(outcome.y), case.validated(random))
        covered.append([found[metric][0] <= truth[metric] <= found[metric][1] for metric in metrics])
    assert np.mean(covered, axis=0).min() >= 0.9


def test_training_rows_widen_an_interval_only_if_they_hold_an_outlier():
    case, random = POPULATIONS["normal errors"], np.random.default_rng(0)
    outcome, validated = case.sample(case.rows, random), case.validated(random)
    plain = score_intervals(outcome, Layout(outcome.y), validated)
    assert all(np.ptp(plain[metric]) <= np.ptp(ends) for metric, ends in _intervals(outcome).items())
    widened = score_intervals(outcome, Layout(outcome.y), replace(validated, y=np.r_[30, validated.y[1:]]))
    assert widened["rmse"][0] == plain["rmse"][0] and widened["rmse"][1] > 2 * plain["rmse"][1]
    assert widened["r2"][0] < 0.5 < plain["r2"][0]


def test_one_outlier_does_not_make_a_poor_r2_certain():
    outcome = POPULATIONS["normal errors"].sample(200, np.random.default_rng(0))
    assert _intervals(replace(outcome, y=np.r_[1e4, outcome.y[1:]]))["r2"][1] > 0.7


def test_recall_over_many_classes_has_the_interval_of_balanced_accuracy():
    intervals = _intervals(POPULATIONS["5 classes"].sample(150, np.random.default_rng(0)))
    assert intervals["recall"] == intervals["balanced_accuracy"]


def test_a_rare_class_that_is_always_missed_leaves_room_for_the_others_to_fall():
    y = np.r_[np.arange(200) % 2, 2]
    decided = np.where(np.arange(201) % 5, y % 2, 1 - y % 2)
    outcome = Outcome(Target.unnamed(3), y, np.eye(3)[decided], None)
    low, high = np.array(_intervals(outcome)["balanced_accuracy"]) - score_all(outcome)["balanced_accuracy"]
    assert low < -2 * np.sqrt(2 * 0.8 * 0.2 / 100) / 3 and high > 0.2
