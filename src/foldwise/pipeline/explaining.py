"""`Model.explain`: the stored insights, and what can be said of the rows that are given."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, Unpack

import numpy as np

from foldwise.errors import InputError
from foldwise.explain.columns import placed_columns
from foldwise.explain.contributions import WALKS, contribute
from foldwise.explain.dependence import has_curve, trace_dependence
from foldwise.explain.explanation import ROW_FIELDS, ExplainedRows, Explanation
from foldwise.explain.importance import measure_importances
from foldwise.explain.reasons import in_words, undecided
from foldwise.fitted.insights import Importances, Insights
from foldwise.fitted.record import Fitted
from foldwise.models.finding import listed
from foldwise.pipeline.familiar import is_fitted_table, seem_memorised
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.later import labels_in
from foldwise.pipeline.novelties import UnseenCategories
from foldwise.pipeline.options import check_choice, column_names
from foldwise.runtime.threads import thread_count
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs
from foldwise.table.limits import require_memory
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.schema import Field, inputs_of, read_fields, spelled
from foldwise.table.sources import read_table
from foldwise.table.target import class_code

LEAST_LABELLED_ROWS = 30
MAX_SAMPLES = 1_024
_SIGNS = {None: None, "raises": 1, "lowers": -1}
# Microseconds of one core, by estimate. A user who asks can wait longer than every fit should.
_IMPORTANCE_WORK, _WORK_OF_CURVE = 2_000_000, 100_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Wishes:
    target: Any
    rows: int | None
    reasons: int
    sign: int | None
    carry: tuple[str, ...]
    output: int | None
    log_odds: bool
    places: list[int]
    samples: int
    threads: int
    reading: Reading


def explain(
    fitted: Fitted,
    data: Any = None,
    *,
    target: Any = None,
    rows: int | None = None,
    reasons: int = 3,
    direction: Literal["raises", "lowers"] | None = None,
    carry: str | Iterable[str] = (),
    label: Any = None,
    scale: Literal["prediction", "log_odds"] = "prediction",
    columns: str | Iterable[str] = (),
    samples: int = WALKS,
    threads: int | None = None,
    **reading: Unpack[ReadOptions],
) -> Explanation:
    """What the model relies on and, for the rows of `data`, why it predicts what it does.

    Args:
        target: A column's name or one value for each row, if `data` lacks the fitted target column.
        rows: Explain only this many of the first rows. Importances and partial dependence still read them all.
        reasons: The most sentences for each row.
        direction: Give only the reasons that move the explained class or value this way.
        carry: Columns of `data` to copy into `predictions`, such as a key.
        label: The class to explain: by default the positive one, or with more classes each row's prediction.
        scale: "prediction" is a probability or the target's unit; classes may also have "log_odds".
        columns: Trace the partial dependence of these on `data`, in place of the stored curves.
        samples: Random orders of the columns, for members that are neither trees nor linear.
    """
    check_choice("scale", scale, ("prediction", "log_odds"))
    check_choice("direction", direction, tuple(_SIGNS))
    for name, value, least in (
        ("rows", 0 if rows is None else rows, 0),
        ("reasons", reasons, 0),
        ("samples", samples, 1),
    ):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} is {value!r}. Give a whole number from {least}.")
    if samples > MAX_SAMPLES:
        raise InputError(f"samples is {samples:,}. Give at most {MAX_SAMPLES:,}.")
    if fitted.target.task == "regression" and (label is not None or scale == "log_odds"):
        raise InputError("A regression has no classes and no odds. Leave out label and scale.")
    places, output = _places(fitted, column_names(columns)), _output(fitted, label)
    wishes = _Wishes(
        target,
        rows,
        reasons,
        _SIGNS[direction],
        _carried(carry),
        output,
        scale == "log_odds",
        places,
        int(samples),
        thread_count(threads),
        Reading.of(reading),
    )
    if data is not None:
        return _explain_rows(fitted, data, wishes)
    if places or wishes.carry or target is not None:
        raise InputError("A model keeps no rows to measure on. Give data along with columns, carry or target.")
    return Explanation(fitted.schema, fitted.target, fitted.insights or Insights(), False, None)


def _carried(carry: str | Iterable[str]) -> tuple[str, ...]:
    for name in (names := column_names(carry)):
        if name in ROW_FIELDS or re.match(r"reason_\d+$|contribution_", name):
            raise InputError(f"Cannot carry {name!r}: the output uses that name. Rename it in the input.")
    return names


def _places(fitted: Fitted, names: tuple[str, ...]) -> list[int]:
    known = {column.name: place for place, column in enumerate(placed_columns(fitted.schema)) if has_curve(column)}
    for name in names:
        if name not in known:
            raise InputError(f"The model has no partial dependence on {name!r}. Choose from {listed(list(known))}.")
    return [known[name] for name in names]


def _output(fitted: Fitted, label: Any) -> int | None:
    return None if label is None else class_code(label, fitted.target.classes)


@fork_safe
def _explain_rows(fitted: Fitted, data: Any, wishes: _Wishes) -> Explanation:
    named, seed = wishes.target if isinstance(wishes.target, str) else fitted.target.name, fitted.results.setup.seed
    table = read_table(data, wishes.reading, fitted.schema.expected(named, fitted.weight_column, *wishes.carry))
    fields = read_fields(table, spelled(table, fitted.schema.columns))
    novelties = UnseenCategories(fitted)
    novelties.count(table, fields)
    novelties.warn()
    inputs, insights = inputs_of(fields, table.height), fitted.insights or Insights()
    count = table.height if wishes.rows is None else min(wishes.rows, table.height)
    require_memory(32 * count * inputs.columns, "The contributions", "Explain fewer rows")
    carried = {name: table.column(name).values.head(count) for name in wishes.carry}
    if importances := _importances(fitted, table, fields, inputs, wishes):
        insights = replace(insights, importances=importances)
    if wishes.places:
        work = _WORK_OF_CURVE * len(wishes.places)
        curves = trace_dependence(fitted, inputs, np.ones(len(inputs)), wishes.places, work, seed, wishes.threads)
        insights = replace(insights, dependence=curves)
    explained = _explained(fitted, inputs.take(np.arange(count)), wishes, carried) if count else None
    return Explanation(fitted.schema, fitted.target, insights, importances is not None, explained)


def _importances(
    fitted: Fitted, table: Table, fields: list[Field], inputs: Inputs, wishes: _Wishes
) -> Importances | None:
    """None if the table has too few labelled rows that are new to the model."""
    if wishes.target is None and fitted.target.name not in table.columns:
        return None
    try:
        rows = Dataset.of(inputs, labels_in(table, fields, wishes.target, fitted.target, fitted.weight_column))
    except InputError as error:
        if wishes.target is not None:
            raise
        logger.warning("The importances are the stored ones, since the table's labels cannot be used: %s", error)
        return None
    if len(rows) < LEAST_LABELLED_ROWS:
        return None
    if is_fitted_table(fitted, rows):
        rows = _in_place_of_training_rows(fitted, rows)
    elif seem_memorised(fitted, rows, wishes.threads):
        logger.warning(
            "Importances are not measured on these rows: they are predicted so much better than in validation "
            "that they seem to be training rows. Give new labelled rows."
        )
        return None
    if len(rows) < LEAST_LABELLED_ROWS:
        return None
    held_out = [(np.arange(len(rows)), fitted.blend)]
    return measure_importances(fitted, rows, held_out, _IMPORTANCE_WORK, fitted.results.setup.seed, wishes.threads)


def _in_place_of_training_rows(fitted: Fitted, rows: Dataset) -> Dataset:
    """On those, a column that was only memorised would look important. The test rows serve if nothing is stored."""
    results, none = fitted.results, rows.take(np.arange(0))
    if fitted.insights and fitted.insights.importances:
        return none
    validated = np.unique(fitted.out_of_fold.rows)
    if results.refit == "train" and len(validated) == results.setup.training_rows:
        return rows.take(np.flatnonzero(~np.isin(rows.rows, validated)))
    logger.warning("There are no importances, since the model was trained on these rows. Give new labelled rows.")
    return none


def _explained(fitted: Fitted, inputs: Inputs, wishes: _Wishes, carried: dict[str, Any]) -> ExplainedRows:
    logger.info("Explaining %s rows", f"{len(inputs):,}")
    found = contribute(fitted, inputs, wishes.threads, wishes.output, wishes.log_odds, wishes.samples)
    notes = undecided(fitted, inputs, found.prediction, wishes.threads)
    reasons = in_words(fitted, inputs, found, notes, wishes.reasons, wishes.threads, wishes.sign)
    return ExplainedRows(found, fitted.decide(found.prediction), [note is not None for note in notes], reasons, carried)
