"""Each family of the leaderboard, refitted on one or two features of a sample of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.explain.axes import CELLS, Feature, choose_features
from foldwise.explain.density import density_of, gathered
from foldwise.explain.grid import dots_of, grid_of, level_axis, number_axis, painted
from foldwise.explain.lessons import lesson_of, parts_of
from foldwise.explain.losses import weights_of
from foldwise.explain.study import Study
from foldwise.explain.words import output_names
from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Family, Problem, Sample, Settings
from foldwise.features.fitting import fit_encoder
from foldwise.fitted.leaderboard import Failure, LeaderboardRow
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import MAX_CLASSES, PlotAxis, PlotPanel, PlotPoints, Regions
from foldwise.folds import Split
from foldwise.models.decision.rule import DecisionRule
from foldwise.objectives.metrics import Outcome
from foldwise.objectives.objective import Objective
from foldwise.objectives.tasks import task_for
from foldwise.runtime.threads import map_tasks
from foldwise.table.dataset import Dataset
from foldwise.table.fields import inputs_of
from foldwise.table.inputs import Inputs
from foldwise.table.target import Target

MAX_ROWS = 1_000
_SURVEYED_ROWS = 5_000
_LEAST_ROWS = 20  # a picture of fewer would tell of single rows
_VALIDATION_SHARE = 0.3
# A class gets at least this much of an equal share of a sample, or no boundary would show around a rare one.
_LEAST_SHARE = 1 / 3


@dataclass(frozen=True)
class _Survey:
    """Rows of the commonest classes. A few are fitted, and more choose the axes and give the density."""

    rows: Dataset  # whose classes are those of `target`
    target: Target
    codes: np.ndarray  # each class's code in the model
    fitted: np.ndarray  # positions in `rows`
    counted: np.ndarray  # positions, at the table's own rates of the classes
    thinning: np.ndarray  # for each class, how many of the table's rows a fitted one stands for
    rebalanced: bool = False


@dataclass(frozen=True)
class _PlotData:
    """What the families share."""

    rows: Dataset  # the fitted ones
    features: list[Feature]  # with their values
    split: Split
    outcome: PlotAxis
    objective: Objective
    seed: int
    table_columns: int
    # Of classes only:
    factors: np.ndarray  # which take each from its rate in `rows` to that in use
    gains: np.ndarray | None  # from `gains_of`
    costs: np.ndarray | None

    @property
    def axes(self) -> tuple[PlotAxis, ...]:
        return tuple(one.axis for one in self.features)

    @property
    def values(self) -> np.ndarray:
        return np.array([one.values for one in self.features])

    def inputs(self, values: np.ndarray) -> Inputs:
        return inputs_of([one.field(along) for one, along in zip(self.features, values, strict=True)], values.shape[1])

    def votes(self, prediction: np.ndarray) -> np.ndarray:
        return prediction if self.gains is None else _as_shares(prediction @ self.gains)

    def judged(self, prediction: np.ndarray) -> Outcome:
        """From the prediction for `rows`."""
        y, target, weight = self.rows.y, self.objective.target, weights_of(self.rows)
        if target.is_regression:
            return Outcome(target, y, prediction, weight)
        return Outcome(target, y, prediction, weight * self.factors[y], self.votes(prediction).argmax(axis=1))


def draw_regions(fitted: Fitted, study: Study) -> Regions | None:
    """None if the rows are very few, no feature can be an axis, or no family can be drawn."""
    entries, survey = _best_of_each_family(fitted), _surveyed(study.rows, fitted.target, study.seed)
    if not entries or survey is None or (study.rows.min_count > 1 and len(survey.fitted) < _LEAST_ROWS):
        return None
    rows, outcome = survey.rows.take(survey.fitted), _outcome_axis(survey)
    split = rows.layout.hold_out(_VALIDATION_SHARE, study.seed)
    learning = np.setdiff1d(np.arange(len(survey.rows)), survey.fitted[split.held_out])
    if not (surveyed := choose_features(fitted, survey.rows, outcome, learning)):
        return None
    notes = [one.note for one in surveyed if one.note]
    if rows.time is not None and any(one.is_cycle for one in surveyed) and not notes:
        # The earlier rows may not have been round the cycle, and the rest of the picture would be a guess.
        rows = replace(rows, time=None)
        split = rows.layout.hold_out(_VALIDATION_SHARE, study.seed)
        notes.append("The validation rows here are from all times, which is easier than predicting later ones.")
    rule, codes = fitted.decision.rule, survey.codes
    shift = np.ones(len(codes)) if fitted.decision.shift is None else fitted.decision.shift[codes]
    gains, costs = (None if one is None else one[np.ix_(codes, codes)] for one in (gains_of(rule), rule.costs))
    features = [replace(one, values=one.values[survey.fitted]) for one in surveyed]
    objective, columns = replace(fitted.objective, target=survey.target), study.rows.inputs.columns
    factors = survey.thinning * shift
    plot = _PlotData(rows, features, split, outcome, objective, study.seed, columns, factors, gains, costs)
    has_all_columns = {axis.column for axis in plot.axes} == {column.name for column in fitted.schema.columns}
    if not (pictures := _pictures(plot, entries, has_all_columns and len(rows) == len(study.rows), study.threads)):
        return None
    y, weight = survey.rows.y[survey.counted], weights_of(survey.rows)[survey.counted]
    counted = np.array([one.values[survey.counted] for one in surveyed])
    density = density_of(plot.axes, outcome, counted, y, weight * shift[y] if outcome.levels else weight)
    dots, sizes = _dots(plot) if rows.min_count == 1 else None, (len(split.training), len(split.held_out))
    return Regions(plot.axes, outcome, pictures, dots, *sizes, survey.rebalanced, density, rule.threshold, (*notes,))


def gains_of(rule: DecisionRule) -> np.ndarray | None:
    """(true class, decided class), none below 0. The rule takes the most expected gain, or with None the likeliest."""
    if rule.threshold is not None:
        return np.diag([rule.threshold, 1 - rule.threshold][:: 1 if rule.positive else -1])
    if rule.scales is not None:
        return np.diag(rule.scales)
    return None if rule.costs is None else rule.costs.max(axis=1, keepdims=True) - rule.costs


def _as_shares(scores: np.ndarray) -> np.ndarray:
    return scores / np.maximum(scores.sum(axis=1, keepdims=True), np.finfo(float).tiny)


def _pictures(plot: _PlotData, entries: list[LeaderboardRow], is_whole: bool, threads: int) -> tuple[PlotPanel, ...]:
    """If the rows and features are the whole table, each entry keeps its own settings."""
    (grid, query_of_cell), split, parts = grid_of(plot.axes), plot.split, parts_of(plot.features)
    queries, values = plot.inputs(np.hstack([plot.values, grid])), plot.values[:, split.training]
    exact = replace(plot.rows.take(split.training), inputs=plot.inputs(values))
    # A model that keeps its rows would draw an island around each.
    vague = replace(exact, inputs=plot.inputs(gathered(plot.axes, values, exact.min_count)))
    problem = Problem(plot.objective, len(exact), len(plot.axes), "quick")

    def draw(entry: LeaderboardRow) -> PlotPanel | Failure:
        family = FAMILIES[entry.family]
        try:
            settings = entry.settings if is_whole else family.picture_settings(entry.settings, problem)
            prediction = _fit_and_predict(family, settings, vague if family.keeps_rows else exact, queries, plot)
        except Exception as error:
            return Failure.of(entry.family, error)
        outcome, at_grid = plot.judged(prediction[: len(plot.rows)]), prediction[len(plot.rows) :]
        training, validation = (_scores(plot, outcome.take(part)) for part in (split.training, split.held_out))
        shades = painted(at_grid, query_of_cell, plot.outcome)
        votes = None if plot.gains is None else painted(plot.votes(at_grid), query_of_cell, plot.outcome)
        lesson = lesson_of(outcome, parts, split, plot.objective.loss)
        return PlotPanel(entry.family, shades, training, validation, votes, lesson)

    return tuple(one for one in map_tasks(draw, entries, threads) if isinstance(one, PlotPanel))


def _dots(plot: _PlotData) -> PlotPoints:
    used = np.append(plot.split.training, plot.split.held_out)
    held_out = np.arange(len(used)) >= len(plot.split.training)
    return dots_of(plot.axes, plot.outcome, plot.values[:, used], plot.rows.y[used], held_out, plot.seed)


def _outcome_axis(survey: _Survey) -> PlotAxis:
    target, rows = survey.target, survey.rows
    if target.is_regression:
        return number_axis(target.name, rows.y, CELLS[1], rows.min_count)
    return level_axis(target.name, output_names(target), CELLS[1])


def _best_of_each_family(fitted: Fitted) -> list[LeaderboardRow]:
    best: dict[str, LeaderboardRow] = {}
    for entry in fitted.results.ranking.leaderboard:
        if entry.family in FAMILIES and entry.family != BASELINE:
            best.setdefault(entry.family, entry)
    return list(best.values())


def _surveyed(rows: Dataset, target: Target, seed: int) -> _Survey | None:
    """None with one class."""
    random = np.random.default_rng(seed)
    if target.is_regression:
        counted, none = random.choice(len(rows), min(len(rows), _SURVEYED_ROWS), False), np.empty(0, np.int64)
        used = np.sort(counted)
        return _Survey(
            rows.take(used), target, none, np.sort(used.searchsorted(counted[:MAX_ROWS])), np.arange(len(used)), none
        )
    counts = np.bincount(rows.y, minlength=len(target.classes))
    codes = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_CLASSES, np.count_nonzero(counts))])
    if len(codes) < 2:
        return None
    codes = codes[::-1] if target.positive == 0 else codes
    fair = np.ceil(counts[codes] * min(1, MAX_ROWS / counts[codes].sum())).astype(int)
    quotas = np.minimum(counts[codes], np.maximum(fair, int(_LEAST_SHARE * MAX_ROWS / len(codes))))
    drawn = np.concatenate(
        [random.choice(np.flatnonzero(rows.y == c), n, False) for c, n in zip(codes, quotas, strict=True)]
    )
    shown = np.flatnonzero(np.isin(rows.y, codes))
    counted = random.choice(shown, min(len(shown), _SURVEYED_ROWS), False)
    sample = rows.take(used := np.union1d(drawn, counted))
    sample = replace(sample, y=(sample.y[:, None] == codes).argmax(axis=1))
    own = (
        Target(target.name, task_for(2), target.classes[codes], 1)
        if len(codes) == 2
        else replace(target, classes=target.classes[codes])
    )
    positions = np.sort(used.searchsorted(drawn)), used.searchsorted(counted)
    return _Survey(sample, own, codes, *positions, counts[codes] / quotas, bool((quotas > fair).any()))


def _fit_and_predict(family: Family, settings: Settings, rows: Dataset, asked: Inputs, plot: _PlotData) -> np.ndarray:
    """For classes, at the base rates in use."""
    encoder, matrix = fit_encoder(family.encoder, rows, plot.seed)
    queries = encoder.transform(asked)
    # Columns of zeros keep the fit on the kernels that the search compiled.
    if matrix.shape[1] < family.wide_kernel_columns <= plot.table_columns:
        padding = (0, 0), (0, family.wide_kernel_columns - matrix.shape[1])
        matrix, queries = np.pad(matrix, padding), np.pad(queries, padding)
    sample = Sample.of(rows, encoder, matrix, plot.objective.target.n_classes)
    prediction = family.try_out(sample, [settings], queries, plot.seed, 1)[0].prediction
    if not np.isfinite(prediction).all():
        raise ValueError("some of its predictions are not finite")
    return prediction if plot.objective.target.is_regression else _as_shares(prediction * plot.factors)


def _scores(plot: _PlotData, outcome: Outcome) -> dict[str, float | None]:
    metrics, has_rows = (plot.objective.familiar_metric, plot.objective.metric), len(outcome.y) > 0
    scores = {one.name: one.score(outcome) if has_rows else None for one in metrics}
    if plot.costs is None:
        return scores
    return {"cost": outcome.mean(plot.costs[outcome.y, outcome.decisions]) if has_rows else None} | scores
