from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks.honesty_cases import context_of, least_squares
from foldwise.errors import InputError
from foldwise.objectives.metrics import metrics_for
from foldwise.selection.context import CVResult
from foldwise.selection.ensemble import MAX_MEMBERS, greedy_shares
from foldwise.selection.plan import Candidate
from foldwise.selection.ranking import rank
from foldwise.selection.scores import mean_score
from foldwise.table.target import Target

pytestmark = pytest.mark.filterwarnings("error")

SCHEMES = ["5 folds", "repeated", "overlapping", "leave-one-out", "one fold", "groups", "time"]


def entered(context, cost=None, **predictions):
    """Candidates that give each row the same prediction in every fold. A name starts with the family's."""
    return [
        CVResult(
            Candidate(name, name.partition("_")[0], {}),
            [prediction[fold.held_out] for fold in context.folds],
            prediction[:40],
            np.arange(len(prediction[:40])),
            {},
            (cost or {}).get(name, 1.0),
        )
        for name, prediction in predictions.items()
    ]


def noisy(rows=400, seed=0):
    """A signal, its noisy target, and a function that blurs the signal."""
    random = np.random.default_rng(seed)
    signal = 2 * random.normal(size=rows)
    return signal, signal + random.normal(size=rows), lambda by: signal + by * random.normal(size=rows)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_every_metric_ranks_under_every_split(scheme, classes):
    random, rows = np.random.default_rng(0), 48 if scheme == "leave-one-out" else 400
    signal = 4 * random.normal(size=(rows, classes) if classes else rows)
    y = (signal + random.gumbel(size=signal.shape)).argmax(axis=1) if classes else signal + random.normal(size=rows)
    blurred = {"baseline": 0 * signal} | {f"tree_{by}": signal + by * random.normal(size=signal.shape) for by in (1, 6)}
    predictions = {name: softmax(one / 2, axis=1) if classes else one for name, one in blurred.items()}
    for metric in metrics_for(Target.unnamed(classes)):
        context = context_of(y, metric, scheme, weight=random.uniform(0.5, 2, rows))
        results = entered(context, **predictions)
        ranking = rank(results, [], context)
        board = {row.name: row for row in ranking.leaderboard}
        assert ranking.chosen in ("tree_1", "ensemble"), metric
        assert [mean_score(result, context) for result in results] == [board[name].cv_mean for name in predictions]
        assert 0 < board["tree_6"].cv_se < 2
        assert ranking.cv_corrected == pytest.approx(ranking.choice.cv_mean, abs=0.2)


def test_the_mean_is_over_folds_and_weighted():
    signal, target, _ = noisy()
    y, weight = (target > 0).astype(np.int64), np.random.default_rng(1).exponential(size=400)
    context = context_of(y, "roc_auc", weight=weight)
    (result,) = entered(context, linear=softmax(np.column_stack([0 * signal, signal]), axis=1))
    held = [fold.held_out for fold in context.folds]
    expected = [roc_auc_score(y[rows], signal[rows], sample_weight=weight[rows]) for rows in held]
    assert mean_score(result, context) == pytest.approx(np.mean(expected))


def test_tiny_folds_are_pooled_and_the_baseline_stays_at_chance():
    signal, target, _ = noisy(40)
    context = context_of(target, "rmse", "leave-one-out")
    assert mean_score(entered(context, linear=signal)[0], context) == pytest.approx(
        np.mean((target - signal) ** 2) ** 0.5
    )
    for metric in ("roc_auc", "accuracy", "balanced_accuracy"):
        context = context_of(np.arange(40) % 2, metric, "leave-one-out")
        assert mean_score(least_squares([signal[:, None]], context)[0], context) == pytest.approx(0.5)


@pytest.mark.parametrize("scheme", ["one fold", "repeated"])
def test_the_standard_error_counts_each_row_once(scheme):
    signal, target, _ = noisy(2000)
    context = context_of(target, "mae", scheme)
    errors = np.abs(target - signal)[np.unique(context.positions)]
    found = rank(entered(context, linear=signal), [], context).choice.cv_se
    assert 0.99 <= found / (errors.std() / np.sqrt(len(errors))) < 1.3


def test_a_rule_is_tuned_for_a_metric_that_needs_one():
    signal, _, _ = noisy()
    y, timid = (signal > 2).astype(np.int64), 0.4 * softmax(np.column_stack([0 * signal, signal]), axis=1)[:, 1]
    context = context_of(y, "f1")
    choice = rank(entered(context, linear=np.column_stack([1 - timid, timid])), [], context).choice
    assert choice.cv_mean > 0.95
    assert choice.train_score == 1


def test_the_ensemble_finds_the_best_mix_and_leaves_out_the_useless():
    signal, target, blurred = noisy(5000)
    context = context_of(target, "rmse")
    predictions = {"tree": blurred(1), "knn": blurred(2), "svm": -signal, "bayes": 1e120 + signal}
    results = entered(context, cost={"tree": 2.0, "knn": 5.0}, **predictions)
    ranking = rank(results, [], context)
    assert ranking.chosen == "ensemble"
    assert ranking.shares("ensemble") == greedy_shares(results, context)
    assert ranking.ensemble.keys() <= {"tree", "knn", "svm"}
    assert ranking.ensemble["tree"] == pytest.approx(0.75, abs=0.07)
    mixed = sum(share * predictions[name] for name, share in ranking.ensemble.items())
    assert ranking.choice.cv_mean == pytest.approx(mean_score(entered(context, mix=mixed)[0], context))
    assert ranking.choice.prediction_cost >= 7


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_the_ensemble_is_small_and_takes_no_near_copies(metric):
    _, target, blurred = noisy()
    context = context_of(target, metric)
    many = entered(context, **{f"tree_{number}": blurred(1) for number in range(150)})
    assert len(greedy_shares(many, context)) == MAX_MEMBERS
    copies = entered(context, **{f"tree_{number}": blurred(0.003) for number in range(10)})
    assert len(greedy_shares(copies, context)) == 1
    assert "ensemble" not in [row.name for row in rank(copies, [], context).leaderboard]


def test_the_ensemble_follows_the_weights():
    _, target, _ = noisy()
    heavy = np.arange(400) % 2 == 0
    for weight, expected in ((heavy + 1e-6, "tree"), (~heavy + 1e-6, "knn")):
        context = context_of(target, "rmse", weight=weight)
        assert greedy_shares(entered(context, tree=target * heavy, knn=target * ~heavy), context) == {expected: 1}


def test_an_ensemble_that_gains_only_on_its_own_rows_leaves_the_baseline_tied():
    noise = np.random.default_rng(0).normal(size=(200, 151))
    context = context_of(noise[:, 0], "rmse")
    ranking = rank(least_squares(np.hsplit(noise[:, 1:], 150), context), [], context)
    baseline = next(row for row in ranking.leaderboard if row.name == "baseline")
    assert ranking.leaderboard[0].cv_mean < baseline.cv_mean < ranking.cv_corrected
    assert not ranking.summary()["beats_baseline"]
    assert ranking.verdict.startswith("No model beats the baseline")


@pytest.mark.parametrize(("prefer", "chosen"), [("accuracy", "boosting"), ("simple", "linear"), ("fast", "tree")])
def test_prefer_chooses_among_the_tied(prefer, chosen):
    signal, target, blurred = noisy()
    context = context_of(target, "rmse", prefer=prefer, ensembles=False)
    predictions = {"baseline": 0 * signal, "linear": blurred(0.2), "tree": blurred(0.2), "boosting": signal}
    ranking = rank(entered(context, {"baseline": 0.0, "tree": 0.5}, **predictions), [], context)
    assert (ranking.chosen, set(ranking.tied)) == (chosen, {"linear", "tree", "boosting"})
    assert ranking.verdict.startswith("The data cannot separate boosting, ")
    assert ranking.choice.cv_mean <= ranking.cv_corrected < 1.03 * ranking.choice.cv_mean


def test_a_clear_winner_keeps_its_score_and_one_wild_prediction_is_no_tie():
    signal, target, _ = noisy()
    context = context_of(target, "rmse", prefer="simple", ensembles=False)
    wild = signal + 1e4 * (np.arange(400) == 7)
    ranking = rank(entered(context, baseline=0 * signal, linear=wild, tree=signal), [], context)
    assert ranking.tied == [ranking.chosen] == ["tree"]
    assert ranking.verdict.startswith("The best model is tree")
    assert ranking.cv_corrected == pytest.approx(ranking.choice.cv_mean, rel=0.02)


def test_candidates_that_cannot_be_scored_are_listed():
    signal, target, _ = noisy()
    context = context_of(target, "rmse")
    results = entered(context, baseline=0 * signal, linear=signal * np.nan, tree=signal * 1e200)
    ranking = rank(results, [], context)
    assert [failure.name for failure in ranking.failed] == ["linear", "tree"]
    assert [mean_score(result, context) for result in results[1:]] == [None, None]
    assert greedy_shares(results, context) == {"baseline": 1}
    with pytest.raises(InputError, match="not even the baseline"):
        rank(results[:1], [], context_of(0 * target, "r2"))


def test_a_damaged_ranking_is_refused():
    _, target, blurred = noisy()
    context = context_of(target, "rmse")
    ranking = rank(entered(context, tree=blurred(1), knn=blurred(1)), [], context)
    for damage, cause in [
        ({"chosen": "svm"}, "choice does not fit"),
        ({"leaderboard": ()}, "no best model"),
        ({"ensemble": {"tree": 0.5}}, "not shares"),
        ({"prefer": "cheap"}, "choice does not fit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            replace(ranking, **damage)
