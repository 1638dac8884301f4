"""A learning curve, from fits on samples. A member of the model adds a last point, which the folds have fitted.

It is scored on as many folds as the work allows. Folds can differ twofold, above all in time, so those are taken on
which the model scores most nearly as it does on the leaderboard.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.explain.losses import Estimate, RowLoss, estimate, stratified_sample
from foldwise.explain.study import Study, best_of, dense_width, encoding_cost, fit_alone, words_in_row
from foldwise.explain.words import roughly
from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Problem
from foldwise.fitted.insights import LearningCurve
from foldwise.fitted.leaderboard import LeaderboardRow
from foldwise.fitted.record import Fitted
from foldwise.folds import Split
from foldwise.models.blend import Blend
from foldwise.objectives.metrics import METRICS
from foldwise.table.dataset import Dataset

_LEAST_ROWS, _LEAST_ROWS_OF_CLASS = 20, 3
_MEMBER_STEPS, _NON_MEMBER_STEPS = (2, 4, 8, 16), (1, 2, 4, 8)  # from the largest sample to all rows
_SCORED_ROWS, _LEAST_SCORED_ROWS, _TRAINING_ROWS_SCORED = 4_000, 300, 400
# Loss above its floor falls as rows^-decay: with a decay of 1 for a linear model, and about 1/2 for a flexible one.
_DECAYS = 1.0, 0.5
_MOST_FOLDS = 20
_TYPICAL = 0.1  # how far the score on the curve's folds may be from that on all, as a share
_MOST_SHORTFALL = 0.15  # of the chosen model's gain over the baseline


@dataclass(frozen=True)
class LearningTrend:
    curve: LearningCurve
    # The share of the validation score that twice the table's rows would take off, by each of the decays.
    least_gain: Estimate
    most_gain: Estimate


@dataclass(frozen=True)
class _Folds:
    """Those of one repeat, in an order in which each brings the chosen model's mean score nearest to that on all."""

    indices: list[int]  # in `Study.splits`
    scores: list[float]  # the mean on the first, on the first two, and so on
    overall: float

    @property
    def needed(self) -> int:
        """The fewest that stand for all."""
        is_near = np.abs(np.array(self.scores) - self.overall) <= _TYPICAL * self.overall
        return int(is_near.argmax()) + 1


def learning_curve_of(fitted: Fitted, study: Study, work: float) -> LearningTrend | None:
    """For the first of the leading candidates that `work` can afford on typical folds, or failing that on one."""
    folds = _ordered_folds(fitted, study)
    splits = [study.splits[index] for index in folds.indices]
    for needed in dict.fromkeys((folds.needed, 1)):
        for entry, sizes, scored, cost in _plans(fitted, study, splits, work):
            if (affordable := min(int(work / cost), len(splits))) >= needed:
                gaps = np.abs(np.array(folds.scores[:affordable]) - folds.overall)
                count = 1 + np.flatnonzero(gaps <= max(gaps.min(), _TYPICAL * folds.overall))[-1]
                return _measure_curve(fitted, study, folds, int(count), entry, sizes, scored)
    return None


def _ordered_folds(fitted: Fitted, study: Study) -> _Folds:
    record, loss = fitted.out_of_fold, RowLoss.of(fitted)
    weight = record.weight / record.weight.max()
    totals, weights = (np.bincount(record.folds, one) for one in (weight * loss(record.y, record.prediction), weight))
    by_fold = np.array([*map(loss.score, totals / weights)])
    is_ranked = loss.metric == fitted.results.setup.metric
    overall = fitted.results.ranking.choice.cv_mean if is_ranked else float(by_fold.mean())
    others = [index for index, split in enumerate(study.splits) if split.repeat == study.splits[0].repeat]
    others, chosen = others[:: -(-len(others) // _MOST_FOLDS)], list[int]()
    while others:
        chosen.append(others.pop(np.abs(by_fold[others] - overall + (by_fold[chosen] - overall).sum()).argmin()))
    return _Folds(chosen, (by_fold[chosen].cumsum() / np.arange(1, len(chosen) + 1)).tolist(), overall)


def _plans(
    fitted: Fitted, study: Study, splits: Sequence[Split], work: float
) -> Iterator[tuple[LeaderboardRow, list[int], int, float]]:
    """From the most wanted: a candidate, its samples' sizes, the rows to score, and the cost for one fold."""
    rows = min(len(split.training) for split in splits)
    least = max(_LEAST_ROWS, _LEAST_ROWS_OF_CLASS * fitted.target.n_classes)
    for entry in _leading(fitted):
        each = entry.prediction_cost + encoding_cost(study.rows.inputs)
        scored = min(max(int(work / 16 / each), _LEAST_SCORED_ROWS), _SCORED_ROWS)
        scoring = (min(scored, len(splits[0].held_out)) + min(rows, _TRAINING_ROWS_SCORED)) * each
        for sizes in _size_grids(rows, least, is_member=entry.name in study.predictions):
            settings = FAMILIES[entry.family].subsample_settings(entry.settings, sizes[-1] / rows)
            sampled = replace(entry, settings=settings)
            yield sampled, sizes, scored, sum(_fit_cost(fitted, sampled, study.rows, size) + scoring for size in sizes)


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


def _measure_curve(
    fitted: Fitted, study: Study, folds: _Folds, count: int, entry: LeaderboardRow, sizes: list[int], scored: int
) -> LearningTrend:
    rows, loss, random = study.rows, RowLoss.of(fitted), np.random.default_rng(study.seed)

    def training_loss(model: Blend, used: np.ndarray) -> float:
        positions, weight = stratified_sample(rows, used, _TRAINING_ROWS_SCORED, random)
        return estimate(loss(rows.y[positions], model.predict(rows.inputs.take(positions), 1)), weight).mean

    # Not every fold keeps its model, so the last stands for all on the training rows.
    last_split, blend = study.folds[-1]
    members = [member for member in blend.members if member.name == entry.name][:1]
    on_all = training_loss(blend.restricted_to(members), last_split.training) if members else None
    by_fold, weights = [], []
    for index in sorted(folds.indices[:count]):
        split, points = study.splits[index], []
        held, weight = stratified_sample(rows, split.held_out, scored, random)
        for size in sizes:
            used = split.training[rows.layout.take(split.training).subset(size, study.seed)]
            model = fit_alone(fitted, entry.family, entry.settings, rows.take(used), study.seed)
            losses = loss(rows.y[held], model.predict(rows.inputs.take(held), 1))
            points.append(np.append([len(used), training_loss(model, used)], losses))
        if on_all is not None:
            order = np.argsort(split.held_out)
            prediction = study.predictions[entry.name][index][order[split.held_out[order].searchsorted(held)]]
            points.append(np.append([len(split.training), on_all], loss(rows.y[held], prediction.astype(float))))
        by_fold.append(np.array(points))
        weights.append(weight / weight.sum())
    counts, training = np.mean([points[:, :2] for points in by_fold], axis=0).T
    losses, weight = np.hstack([points[:, 2:] for points in by_fold]), np.concatenate(weights)
    # The leaderboard has the mean of the folds' scores, which is below the score of their mean loss.
    by_size = np.transpose([points[:, 2:] @ own for points, own in zip(by_fold, weights, strict=True)])
    scores = tuple(map(loss.score, training)), tuple(float(np.mean([*map(loss.score, line)])) for line in by_size)
    source = _source(fitted, folds, count, entry, len(weight))
    curve = LearningCurve(entry.name, loss.metric, tuple(map(round, counts.tolist())), *scores, source)
    whole = np.mean([len(study.splits[index].training) for index in folds.indices[:count]])
    mean, gains = estimate(losses[-1], weight).mean, []
    last = loss.score(mean)
    for decay in _DECAYS:
        fall = _fall_on_doubling(counts[-3:] / whole, losses[-3:], weight, decay)
        gain, error = last - loss.score(max(mean - fall.mean, 0)), loss.score(mean + fall.error) - last
        gains.append(Estimate(gain / (last or 1.0), error / (last or 1.0)))
    return LearningTrend(curve, *sorted(gains))


def _source(fitted: Fitted, folds: _Folds, count: int, entry: LeaderboardRow, rows: int) -> str:
    setup, ranking, metric = fitted.results.setup, fitted.results.ranking, METRICS[RowLoss.of(fitted).metric]
    share = ranking.shares(ranking.chosen).get(entry.name, 0)
    role = f"which is {share:.0%} of" if share else "a quicker stand-in for"
    whose = "the shipped model" if share == 1 else f"{role} the shipped model"
    which = "all" if count == setup.folds else f"{count} of the"
    sentences = [f"The curve is of {entry.name}, {whose}, on {rows:,} held-out rows from {which} {setup.folds} folds."]
    if abs((there := folds.scores[count - 1]) - folds.overall) > _TYPICAL * folds.overall:
        sentences.append(
            f"They are {'easier' if there < folds.overall else 'harder'} than most: the shipped model's "
            f"{metric.label} is {roughly(there)} there, and {roughly(folds.overall)} on all folds."
        )
    if metric.name == setup.metric:
        sentences.append(f"The leaderboard, with all rows and folds, gives it {roughly(entry.cv_mean)}.")
    else:
        sentences.append(f"The leaderboard has another score, {fitted.objective.metric.label}.")
    if setup.split == "time":
        sentences.append("The samples are of the same period, so it cannot tell what a longer history would do.")
    return " ".join(sentences)


def _fall_on_doubling(shares: np.ndarray, losses: np.ndarray, weight: np.ndarray, decay: float) -> Estimate:
    """Of a line through each row's losses against `shares`^-decay. It is linear in them, and so has an error."""
    centred = shares**-decay - (shares**-decay).mean()
    return estimate((1 - 2**-decay) * (centred @ losses) / (centred @ centred), weight)
