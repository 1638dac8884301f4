"""A learning curve. Its last point is a member that the folds have fitted already, and the others are cheap samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.explain.losses import Estimate, RowLoss, drawn, estimate
from foldwise.explain.refits import dense_width, fit_alone
from foldwise.explain.study import Study
from foldwise.explain.work import encoding_cost, words_in_row
from foldwise.families import FAMILIES
from foldwise.families.base import Problem, Settings
from foldwise.families.blend import Blend
from foldwise.fitted.insights import LearningCurve
from foldwise.fitted.record import Fitted
from foldwise.folds import Split
from foldwise.selection.ranking import Standing
from foldwise.table.dataset import Dataset

_LEAST_ROWS, _LEAST_ROWS_OF_CLASS, _POINTS = 20, 3, 3
_WIDEST_STEP = 16  # from the largest sample to all rows
_SCORED_ROWS, _LEAST_SCORED_ROWS, _TRAINING_ROWS_SCORED = 4_000, 300, 400
# Loss above its floor is taken to fall as rows^-_DECAY, between a linear model's 1 and a flexible model's 1/2 or less.
_DECAY = 0.75
_MOST_SHORTFALL = 0.25  # of the chosen model's gain over the baseline


@dataclass(frozen=True)
class Learning:
    curve: LearningCurve
    gain: Estimate  # the share of the validation score that twice the rows would take off


def trace_learning(fitted: Fitted, study: Study, folds: Sequence[tuple[Split, Blend]], work: float) -> Learning | None:
    """For the best member that `work` can afford, on as many folds as it can."""
    rows = min(len(split.training) for split, _ in folds)
    for standing in _leading_members(fitted):
        each = standing.prediction_cost + encoding_cost(study.rows.inputs)
        scored = min(max(int(work / 16 / each), _LEAST_SCORED_ROWS), _SCORED_ROWS)
        scoring = (min(scored, len(folds[0][0].held_out)) + min(rows, _TRAINING_ROWS_SCORED)) * each
        for sizes in _ladders(rows, max(_LEAST_ROWS, _LEAST_ROWS_OF_CLASS * len(fitted.target.classes))):
            cost = sum(_fit_cost(fitted, standing, study.rows, size) + scoring for size in sizes)
            if cost <= work:
                return _trace(fitted, study, folds[-int(work / cost) :], standing, sizes, scored)
    return None


def _ladders(rows: int, least: int) -> list[list[int]]:
    """Sets of sample sizes, from the dearest."""
    ladders, step = [], 2
    while step <= _WIDEST_STEP:
        sizes = [rows // step // min(step, 3) ** power for power in range(_POINTS)][::-1]
        ladders += [kept for kept in (sizes, sizes[1:]) if kept[0] >= least]
        step *= 2
    return ladders


def _leading_members(fitted: Fitted) -> Iterator[Standing]:
    """From the best. A weak member's curve would be flat whether or not the model could use more rows."""
    ranking = fitted.results.ranking
    shares, chosen = ranking.shares(ranking.chosen), ranking.choice
    baseline = next((one for one in ranking.leaderboard if one.family == "baseline"), chosen)
    for one in ranking.leaderboard:
        is_near = abs(one.cv_mean - chosen.cv_mean) <= _MOST_SHORTFALL * abs(baseline.cv_mean - chosen.cv_mean)
        if one.name in shares and one.family in FAMILIES and one.family != "baseline" and (is_near or one.tied):
            yield one


def _fit_cost(fitted: Fitted, standing: Standing, table: Dataset, rows: int) -> float:
    """Microseconds, with the encoding."""
    inputs, target, width = table.inputs, fitted.target, dense_width(fitted)
    # A sample that is wider than tall takes another solver, whose kernels the run may not have compiled.
    if standing.family == "linear" and rows <= width < len(table):
        return np.inf
    shape = rows, inputs.columns, len(target.classes), "standard", len(inputs.categories), len(inputs.texts)
    problem, words = Problem(target.task, fitted.results.setup.metric, *shape), words_in_row(inputs)  # type: ignore[arg-type]
    encoding = 1_000 + 0.02 * rows * width + (10_000 + 2 * rows * words) * bool(words)
    crossing = (10_000 + 4 * rows) * problem.outputs * bool(standing.settings.get("crosses"))
    return encoding + crossing + 1e6 * FAMILIES[standing.family].work(problem, _settings(standing))


def _alone(blend: Blend, standing: Standing) -> Blend:
    member = next(member for member in blend.members if member.name == standing.name)
    return Blend((blend.encoders[member.encoder],), (replace(member, weight=1.0, encoder=0),))


def _settings(standing: Standing) -> Settings:
    """A booster's rounds were chosen for all the rows, so each sample finds its own."""
    return {
        name: value for name, value in standing.settings.items() if (standing.family, name) != ("boosting", "rounds")
    }


def _trace(
    fitted: Fitted,
    study: Study,
    folds: Sequence[tuple[Split, Blend]],
    standing: Standing,
    sizes: list[int],
    scored: int,
) -> Learning:
    rows, loss, random = study.rows, RowLoss.of(fitted), np.random.default_rng(study.seed)
    training, validation, weights = [], [], []
    for split, blend in folds:
        held, weight = drawn(rows, split.held_out, scored, random)
        layout, own, others = rows.layout.take(split.training), [], []
        for size in (*sizes, len(split.training)):
            used = split.training[layout.subset(size, study.seed)]
            model = _alone(blend, standing)
            if size < len(split.training):
                model = fit_alone(fitted, standing.family, _settings(standing), rows.take(used), study.seed)
            probe, probe_weight = drawn(rows, used, _TRAINING_ROWS_SCORED, random)
            asked = np.append(probe, held)
            losses = loss(rows.truth[asked], model.respond(rows.inputs.take(asked), 1))
            own.append(estimate(losses[: len(probe)], probe_weight).mean)
            others.append(losses[len(probe) :])
        training.append(own)
        validation.append(others)
        weights.append(weight)
    losses, weight = np.hstack(validation), np.concatenate(weights)
    counts = (*sizes, round(np.mean([len(split.training) for split, _ in folds])))
    means = [estimate(line, weight).mean for line in losses]
    lines = (tuple(map(loss.score, line)) for line in (np.mean(training, axis=0), means))
    curve = LearningCurve(standing.name, loss.metric, counts, next(lines), next(lines))
    fall, last = _fall_on_doubling(np.array(counts[-3:]), losses[-3:], weight), curve.validation[-1] or 1.0
    gain = (curve.validation[-1] - loss.score(max(means[-1] - fall.mean, 0))) / last
    return Learning(curve, Estimate(gain, (loss.score(means[-1] + fall.error) - curve.validation[-1]) / last))


def _fall_on_doubling(counts: np.ndarray, losses: np.ndarray, weight: np.ndarray) -> Estimate:
    """A line through each row's losses against rows^-_DECAY, extended. It is linear in them, and so has an error."""
    scarcity = (counts / counts[-1]) ** -_DECAY
    centred = scarcity - scarcity.mean()
    return estimate((1 - 2**-_DECAY) * (centred @ losses) / (centred @ centred), weight)
