"""`Model.explain`: the stored insights, and what can be said of the rows that are given."""

import logging
import re
from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.explain.columns import input_columns
from foldwise.explain.contributions import contribute
from foldwise.explain.dependence import has_curve, trace_dependence
from foldwise.explain.explanation import ROW_FIELDS, ExplainedRows, Explanation
from foldwise.explain.importance import by_importance, measure_importances
from foldwise.explain.keywords import measure_keywords
from foldwise.explain.losses import RowLoss, estimate, stratified_sample
from foldwise.explain.reasons import in_words, undecided
from foldwise.fitted.insights import Importances, Insights
from foldwise.fitted.record import Fitted
from foldwise.models.finding import listed
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.new_data import labels_in, read_inputs
from foldwise.pipeline.options import column_names
from foldwise.pipeline.recipe import ExplainOptions
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset
from foldwise.table.fields import Field
from foldwise.table.inputs import Inputs
from foldwise.table.limits import require_memory
from foldwise.table.target import class_code

LEAST_LABELLED_ROWS = 30
_SIGNS = {None: None, "raises": 1, "lowers": -1}
# Microseconds of one core, by estimate. A user who asks can wait longer than every fit should.
_IMPORTANCE_WORK, _WORK_OF_CURVE, _KEYWORD_WORK = 2_000_000, 100_000, 500_000
_ROWS_SCORED, _LEAST_TEXTS = 2_000, 30
# New rows do a little better than validated ones, since the shipped model has seen more rows than those of the folds.
_LEAST_GAIN = 0.2

logger = logging.getLogger(__name__)


def explain(fitted: Fitted, options: ExplainOptions) -> Explanation:
    if fitted.target.is_regression and (options.label is not None or options.scale == "log_odds"):
        raise InputError("A regression has no classes and no odds. Leave out label and scale.")
    columns = _column_indices(fitted, column_names(options.columns))
    output = None if options.label is None else class_code(options.label, fitted.target.classes)
    for name in column_names(options.carry):
        if name in ROW_FIELDS or re.match(r"reason_\d+$|contribution_", name):
            raise InputError(f"Cannot carry {name!r}: the output uses that name. Rename it in the input.")
    if options.data is not None:
        return _explain_table(fitted, options, columns, output)
    if columns or options.carry or options.target is not None:
        raise InputError("A model keeps no rows to measure on. Give data along with columns, carry or target.")
    return Explanation(fitted.schema, fitted.target, fitted.insights or Insights(), False, None)


def _column_indices(fitted: Fitted, names: tuple[str, ...]) -> list[int]:
    known = {column.name: index for index, column in enumerate(input_columns(fitted.schema)) if has_curve(column)}
    for name in names:
        if name not in known:
            raise InputError(f"The model has no partial dependence on {name!r}. Choose from {listed(list(known))}.")
    return [known[name] for name in names]


@fork_safe
def _explain_table(fitted: Fitted, options: ExplainOptions, columns: list[int], output: int | None) -> Explanation:
    """With the partial dependence on `columns`, and the contributions to class `output`."""
    target, carry = (
        options.target if isinstance(options.target, str) else fitted.target.name,
        column_names(options.carry),
    )
    table, fields, inputs = read_inputs(
        fitted.pipeline, options.data, options.reading, target, fitted.weight_column, *carry
    )
    insights = fitted.insights or Insights()
    count = table.height if options.rows is None else min(options.rows, table.height)
    require_memory(32 * count * inputs.columns, "The contributions", "Explain fewer rows")
    carried = {name: table.column(name).values.head(count) for name in carry}
    if importances := _importances(fitted, table, fields, inputs, options):
        insights = replace(insights, importances=importances)
    if inputs.texts and insights.keywords is None and len(inputs) >= _LEAST_TEXTS:
        every, order = [(np.arange(len(inputs)), fitted.blend)], by_importance(fitted, insights.importances)
        keywords = measure_keywords(fitted, inputs, every, order, _KEYWORD_WORK, ("given rows", "the shipped model"))
        insights = replace(insights, keywords=keywords)
    if columns:
        work, seed = _WORK_OF_CURVE * len(columns), fitted.results.setup.seed
        curves = trace_dependence(fitted, inputs, np.ones(len(inputs)), columns, work, seed, options.n_threads)
        insights = replace(insights, dependence=curves)
    explained = _explain_rows(fitted, inputs.take(np.arange(count)), options, output, carried) if count else None
    return Explanation(fitted.schema, fitted.target, insights, importances is not None, explained)


def _importances(
    fitted: Fitted, table: Table, fields: list[Field], inputs: Inputs, options: ExplainOptions
) -> Importances | None:
    """None if the table has too few labelled rows that are new to the model."""
    if options.target is None and fitted.target.name not in table.columns:
        return None
    try:
        rows = Dataset.of(inputs, labels_in(table, fields, options.target, fitted.target, fitted.weight_column))
    except InputError as error:
        if options.target is not None:
            raise
        logger.warning("The importances are the stored ones, since the table's labels cannot be used: %s", error)
        return None
    if len(rows) < LEAST_LABELLED_ROWS:
        return None
    if fitted.is_fitted_table(rows):
        rows = _in_place_of_training_rows(fitted, rows)
    elif _seem_memorised(fitted, rows, options.n_threads):
        logger.warning(
            "Importances are not measured on these rows: they are predicted so much better than in validation "
            "that they seem to be training rows. Give new labelled rows."
        )
        return None
    if len(rows) < LEAST_LABELLED_ROWS:
        return None
    held_out = [(np.arange(len(rows)), fitted.blend)]
    return measure_importances(fitted, rows, held_out, _IMPORTANCE_WORK, fitted.results.setup.seed, options.n_threads)


def _in_place_of_training_rows(fitted: Fitted, rows: Dataset) -> Dataset:
    """On those, a column that was only memorised would look important. The test rows serve if nothing is stored."""
    results, none = fitted.results, rows.take(np.arange(0))
    if fitted.insights and fitted.insights.importances:
        return none
    validated = np.unique(fitted.validated.rows)
    others = np.flatnonzero(~np.isin(rows.rows, validated))
    if results.refit == "train" and len(validated) == results.setup.training_rows and len(others):
        return rows.take(others)
    logger.warning("There are no importances, since the model was trained on these rows. Give new labelled rows.")
    return none


def _explain_rows(
    fitted: Fitted, inputs: Inputs, options: ExplainOptions, output: int | None, carried: dict[str, pl.Series]
) -> ExplainedRows:
    logger.info("Explaining %s rows", f"{len(inputs):,}")
    found = contribute(fitted, inputs, options.n_threads, output, options.scale == "log_odds", int(options.samples))
    notes = undecided(fitted, inputs, found.prediction, options.n_threads)
    reasons = in_words(fitted, inputs, found, notes, options.reasons, options.n_threads, _SIGNS[options.direction])
    return ExplainedRows(
        found, fitted.pipeline.decide(found.prediction), [note is not None for note in notes], reasons, carried
    )


def _seem_memorised(fitted: Fitted, rows: Dataset, threads: int) -> bool:
    """In any order: the model does better on its training rows than on others, and far better on these too."""
    choice, record, loss = fitted.results.ranking.choice, fitted.validated, RowLoss.of(fitted)
    if choice.train_score is not None and abs(choice.train_score - choice.cv_mean) <= 2 * choice.cv_se:
        return False
    positions, weight = stratified_sample(rows, np.arange(len(rows)), _ROWS_SCORED, np.random.default_rng(0))
    prediction = fitted.blend.predict(rows.inputs.take(positions), threads)
    given = np.average(loss(rows.y[positions], prediction), weights=weight)
    usual, error = estimate(loss(record.y, record.prediction), record.weight)
    # By the spread of the validated losses: a few rows without a mistake have almost none of their own.
    chance = error * np.sqrt(len(record.rows) / len(positions))
    return bool(usual - given > max(3 * chance, _LEAST_GAIN * usual))
