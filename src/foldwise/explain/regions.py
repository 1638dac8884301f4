"""Each family of the leaderboard, refitted on one or two features of a sample of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.explain.columns import input_columns, values_at
from foldwise.explain.grid import dots_of, grid_of, level_axis, number_axis, painted
from foldwise.explain.study import Study
from foldwise.explain.words import output_names
from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Family, Problem, Sample, Settings
from foldwise.features.fitting import fit_encoder
from foldwise.features.preprocessing import fit_levels
from foldwise.fitted.leaderboard import Failure, LeaderboardRow
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import MAX_CLASSES, PlotAxis, PlotPanel, Regions, drawable
from foldwise.folds import Split
from foldwise.objectives.metrics import Outcome
from foldwise.objectives.objective import Objective
from foldwise.objectives.tasks import task_for
from foldwise.runtime.threads import map_tasks
from foldwise.table.dataset import Dataset
from foldwise.table.fields import inputs_of
from foldwise.table.inputs import Coded, Inputs
from foldwise.table.schema import Column, Field
from foldwise.table.target import Target

MAX_ROWS = 1_000
MAX_LEVELS = 8
_VALIDATION_SHARE = 0.3
_CELLS = {1: 256, 2: 80}  # along each axis, by the number of axes
# A class gets at least this much of an equal share of a sample, or no boundary would show around a rare one.
_LEAST_SHARE = 1 / 3


@dataclass(frozen=True)
class _PlotData:
    """What the families share."""

    rows: Dataset
    split: Split
    queries: Inputs  # the rows, then the grid
    objective: Objective
    seed: int
    table_columns: int


def draw_regions(fitted: Fitted, study: Study) -> Regions | None:
    """None if no feature can be an axis, or no family can be drawn."""
    columns, entries = _leading_columns(fitted), _best_of_each_family(fitted)
    if not columns or not entries:
        return None
    rows, target, rebalanced = _sampled(study.rows, fitted.target, study.seed)
    if target is None:
        return None
    placed = input_columns(fitted.schema)
    fields = [Field(column, values_at(rows.inputs, placed.index(column))) for column in columns]
    axes, values = zip(*(_axis_of(field, _CELLS[len(fields)]) for field in fields), strict=True)
    grid, query_of_cell = grid_of(axes)
    rows = replace(rows, inputs=inputs_of(fields, len(rows)))
    queries = rows.inputs.followed_by(inputs_of([*map(_field_at, columns, axes, grid)], grid.shape[1]))
    split = rows.layout.hold_out(_VALIDATION_SHARE, study.seed)
    objective = replace(fitted.objective, target=target)
    problem = Problem(objective, len(split.training), rows.inputs.columns, "quick")
    plot = _PlotData(rows, split, queries, objective, study.seed, study.rows.inputs.columns)
    outcome = _outcome_axis(target, rows.y)
    is_whole = len(columns) == len(fitted.schema.columns) and len(rows) == len(study.rows)

    def draw(entry: LeaderboardRow) -> PlotPanel | Failure:
        family = FAMILIES[entry.family]
        try:
            settings = entry.settings if is_whole else family.picture_settings(entry.settings, problem)
            prediction = _fit_and_predict(family, settings, plot)
        except Exception as error:
            return Failure.of(entry.family, error)
        scores = (_scores(plot, prediction, part) for part in (split.training, split.held_out))
        return PlotPanel(entry.family, painted(prediction[len(rows) :], query_of_cell, outcome), *scores)

    pictures = tuple(one for one in map_tasks(draw, entries, study.threads) if isinstance(one, PlotPanel))
    used = np.append(split.training, split.held_out)
    held_out = np.arange(len(used)) >= len(split.training)
    dots = dots_of(axes, outcome, np.array(values)[:, used], rows.y[used], held_out, study.seed)
    sizes = len(split.training), len(split.held_out)
    return Regions(axes, outcome, pictures, dots, *sizes, rebalanced) if pictures else None


def _outcome_axis(target: Target, y: np.ndarray) -> PlotAxis:
    if target.is_regression:
        return number_axis(target.name, y, _CELLS[1])
    return level_axis(target.name, output_names(target), _CELLS[1])


def _leading_columns(fitted: Fitted) -> list[Column]:
    columns, importances = drawable(fitted.schema), fitted.insights and fitted.insights.importances
    if len(columns) > 2 and importances:
        ranks = {one.column: rank for rank, one in enumerate(importances.columns)}
        columns.sort(key=lambda column: ranks.get(column.name, len(ranks)))
    return columns[:2]


def _best_of_each_family(fitted: Fitted) -> list[LeaderboardRow]:
    best: dict[str, LeaderboardRow] = {}
    for entry in fitted.results.ranking.leaderboard:
        if entry.family in FAMILIES and entry.family != BASELINE:
            best.setdefault(entry.family, entry)
    return list(best.values())


def _sampled(rows: Dataset, target: Target, seed: int) -> tuple[Dataset, Target | None, bool]:
    """Rows of the commonest classes, the target that they make (None with one class), and whether the mix changed."""
    if target.is_regression:
        return rows.take(rows.layout.subset(MAX_ROWS, seed)), target, False
    counts = np.bincount(rows.y, minlength=len(target.classes))
    codes = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_CLASSES, np.count_nonzero(counts))])
    if len(codes) < 2:
        return rows, None, False
    codes = codes[::-1] if target.positive == 0 else codes
    fair = np.ceil(counts[codes] * min(1, MAX_ROWS / counts[codes].sum())).astype(int)
    quotas = np.minimum(counts[codes], np.maximum(fair, int(_LEAST_SHARE * MAX_ROWS / len(codes))))
    random = np.random.default_rng(seed)
    drawn = [random.choice(np.flatnonzero(rows.y == c), n, False) for c, n in zip(codes, quotas, strict=True)]
    sample = rows.take(np.sort(np.concatenate(drawn)))
    sample = replace(sample, y=(sample.y[:, None] == codes).argmax(axis=1))
    if len(codes) == 2:
        return sample, Target(target.name, task_for(2), target.classes[codes], 1), bool((quotas > fair).any())
    return sample, replace(target, classes=target.classes[codes]), bool((quotas > fair).any())


def _axis_of(field: Field, cells: int) -> tuple[PlotAxis, np.ndarray]:
    """The axis, and each row's value on it."""
    if field.kind == "category":
        levels = fit_levels(field.values, max_levels=MAX_LEVELS)
        slots = levels.slots(field.values)
        values = np.where(slots == levels.missing, np.nan, slots)
        return level_axis(field.name, list(levels.values) or [""], cells, bool(levels.counts[-1])), values
    if field.kind == "boolean":
        return level_axis(field.name, ["false", "true"], cells, bool(np.isnan(field.values).any())), field.values
    axis = number_axis(field.name, field.values, cells)
    return replace(axis, kind="date") if field.kind == "date" else axis, field.values


def _field_at(column: Column, axis: PlotAxis, values: np.ndarray) -> Field:
    if column.kind == "category":
        return Field(column, Coded(np.nan_to_num(values, nan=-1).astype(np.int32), np.array(axis.levels, object)))
    return Field(column, values)


def _fit_and_predict(family: Family, settings: Settings, plot: _PlotData) -> np.ndarray:
    rows = plot.rows.take(plot.split.training)
    encoder, matrix = fit_encoder(family.encoder, rows, plot.seed)
    queries = encoder.transform(plot.queries)
    # Columns of zeros keep the fit on the kernels that the search compiled.
    if matrix.shape[1] < family.wide_kernel_columns <= plot.table_columns:
        padding = (0, 0), (0, family.wide_kernel_columns - matrix.shape[1])
        matrix, queries = np.pad(matrix, padding), np.pad(queries, padding)
    sample = Sample.of(rows, encoder, matrix, plot.objective.target.n_classes)
    prediction = family.try_out(sample, [settings], queries, plot.seed, 1)[0].prediction
    if not np.isfinite(prediction).all():
        raise ValueError("some of its predictions are not finite")
    return prediction


def _scores(plot: _PlotData, prediction: np.ndarray, positions: np.ndarray) -> dict[str, float | None]:
    rows, objective = plot.rows.take(positions), plot.objective
    outcome = Outcome(objective.target, rows.y, prediction[positions], rows.weight)
    return {
        one.name: one.score(outcome) if len(rows) else None for one in (objective.familiar_metric, objective.metric)
    }
