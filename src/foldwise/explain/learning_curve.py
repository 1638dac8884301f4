"""A learning curve, from fits on samples. A member of the model adds a last point, which the folds have fitted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from foldwise.explain.losses import Estimate, RowLoss, estimate, stratified_sample
from foldwise.explain.study import FoldBlends, Study, best_of, dense_width, encoding_cost, fit_alone, words_in_row
from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Problem
from foldwise.fitted.insights import LearningCurve
from foldwise.fitted.leaderboard import LeaderboardRow
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Blend
from foldwise.table.dataset import Dataset

_LEAST_ROWS, _LEAST_ROWS_OF_CLASS = 20, 3
_MEMBER_STEPS, _NON_MEMBER_STEPS = (2, 4, 8, 16), (1, 2, 4, 8)  # from the largest sample to all rows
_SCORED_ROWS, _LEAST_SCORED_ROWS, _TRAINING_ROWS_SCORED = 4_000, 300, 400
# Loss above its floor falls as rows^-decay: with a decay of 1 for a linear model, and about 1/2 for a flexible one.
_DECAYS = 1.0, 0.5
_MOST_SHORTFALL = 0.15  # of the chosen model's gain over the baseline


@dataclass(frozen=True)
class LearningTrend:
    curve: LearningCurve
    # The share of the validation score that twice the table's rows would take off, by each of the decays.
    least_gain: Estimate
    most_gain: Estimate


def learning_curve_of(fitted: Fitted, study: Study, folds: FoldBlends, work: float) -> LearningTrend | None:
    """For the first of the leading candidates that `work` can afford, on as many folds as it can."""
    rows = min(len(split.training) for split, _ in folds)
    least = max(_LEAST_ROWS, _LEAST_ROWS_OF_CLASS * fitted.target.n_classes)
    for entry in _leading(fitted):
        each = entry.prediction_cost + encoding_cost(study.rows.inputs)
        scored = min(max(int(work / 16 / each), _LEAST_SCORED_ROWS), _SCORED_ROWS)
        scoring = (min(scored, len(folds[0][0].held_out)) + min(rows, _TRAINING_ROWS_SCORED)) * each
        for sizes in _size_grids(rows, least, is_member=_alone(folds[0][1], entry) is not None):
            settings = FAMILIES[entry.family].subsample_settings(entry.settings, sizes[-1] / rows)
            sampled = replace(entry, settings=settings)
            cost = sum(_fit_cost(fitted, sampled, study.rows, size) + scoring for size in sizes)
            if cost <= work:
                return _measure_curve(fitted, study, folds[-int(work / cost) :], sampled, sizes, scored)
    return None


def _size_grids(rows: int, least: int, is_member: bool) -> Iterator[list[int]]:
    """Sets of sample sizes, from the dearest."""
    for step in _MEMBER_STEPS if is_member else _NON_MEMBER_STEPS:
        sizes = [rows // step // min(max(step, 2), 3) ** power for power in (2, 1, 0)]
        yield from (kept for kept in (sizes, sizes[is_member:]) if kept[0] >= least)


def _leading(fitted: Fitted) -> list[LeaderboardRow]:
    """Members first. A weak candidate's curve would be flat whether or not the model could use more rows."""
    ranking = fitted.results.ranking
    shares, chosen = ranking.shares(ranking.chosen), ranking.choice
    baseline = best_of(fitted, BASELINE) or chosen
    reach = _MOST_SHORTFALL * abs(baseline.cv_mean - chosen.cv_mean)
    near = [one for one in ranking.leaderboard if one.tied or abs(one.cv_mean - chosen.cv_mean) <= reach]
    ours = [one for one in near if one.family in FAMILIES and one.family != BASELINE]
    return sorted(ours, key=lambda one: one.name not in shares)


def _fit_cost(fitted: Fitted, entry: LeaderboardRow, table: Dataset, rows: int) -> float:
    """Microseconds, with the encoding."""
    inputs, width, words = table.inputs, dense_width(fitted), words_in_row(table.inputs)
    # A sample that is wider than tall takes another solver, whose kernels the run may not have compiled.
    if FAMILIES[entry.family].has_wide_solver and rows <= width < len(table):
        return np.inf
    problem = Problem(fitted.objective, rows, inputs.columns, "standard", len(inputs.categories), len(inputs.texts))
    encoding = 1_000 + 0.02 * rows * width + (10_000 + 2 * rows * words) * bool(words)
    crossing = (10_000 + 4 * rows) * problem.outputs * bool(entry.settings.get("crosses"))
    fitting = 1e6 * FAMILIES[entry.family].work(problem, entry.settings)
    return encoding + crossing + fitting * FAMILIES[entry.family].subsample_overrun


def _alone(blend: Blend, entry: LeaderboardRow) -> Blend | None:
    members = [member for member in blend.members if member.name == entry.name]
    return blend.restricted_to(members[:1]) if members else None


def _measure_curve(
    fitted: Fitted, study: Study, folds: FoldBlends, entry: LeaderboardRow, sizes: list[int], scored: int
) -> LearningTrend:
    rows, loss, random = study.rows, RowLoss.of(fitted), np.random.default_rng(study.seed)
    by_fold, weights = [], []
    for split, blend in folds:
        (held, weight), points = stratified_sample(rows, split.held_out, scored, random), []
        subsets = [split.training[rows.layout.take(split.training).subset(size, study.seed)] for size in sizes]
        models = [fit_alone(fitted, entry.family, entry.settings, rows.take(used), study.seed) for used in subsets]
        for used, model in zip([*subsets, split.training], [*models, _alone(blend, entry)], strict=True):
            if model is None:
                continue
            train, train_weight = stratified_sample(rows, used, _TRAINING_ROWS_SCORED, random)
            scored_rows = np.append(train, held)
            losses = loss(rows.y[scored_rows], model.predict(rows.inputs.take(scored_rows), 1))
            points.append([len(used), estimate(losses[: len(train)], train_weight).mean, *losses[len(train) :]])
        by_fold.append(np.array(points))
        weights.append(weight)
    counts, training = np.mean([points[:, :2] for points in by_fold], axis=0).T
    losses, weight = np.hstack([points[:, 2:] for points in by_fold]), np.concatenate(weights)
    means = [estimate(line, weight).mean for line in losses]
    scores = tuple(map(loss.score, training)), tuple(map(loss.score, means))
    curve = LearningCurve(entry.name, loss.metric, tuple(map(round, counts.tolist())), *scores)
    shares, last, gains = counts[-3:] / len(folds[0][0].training), scores[1][-1], []
    for decay in _DECAYS:
        fall = _fall_on_doubling(shares, losses[-3:], weight, decay)
        gain, error = last - loss.score(max(means[-1] - fall.mean, 0)), loss.score(means[-1] + fall.error) - last
        gains.append(Estimate(gain / (last or 1.0), error / (last or 1.0)))
    return LearningTrend(curve, *sorted(gains))


def _fall_on_doubling(shares: np.ndarray, losses: np.ndarray, weight: np.ndarray, decay: float) -> Estimate:
    """Of a line through each row's losses against `shares`^-decay. It is linear in them, and so has an error."""
    centred = shares**-decay - (shares**-decay).mean()
    return estimate((1 - 2**-decay) * (centred @ losses) / (centred @ centred), weight)
