"""`fit`: the whole job, in the order that data flows. `audit` is its first half."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, Unpack, get_args

import numpy as np

from foldwise.auditing.finding import Finding
from foldwise.families.base import Effort, Problem
from foldwise.fitted import Fitted, OutOfFold, Results, respond
from foldwise.folds import Split
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.later import labelled_rows, placed_after
from foldwise.pipeline.model import Audit, Model
from foldwise.pipeline.options import Request, SplitChoice, check_choice, column_names
from foldwise.pipeline.preparation import Prepared, prepare
from foldwise.runtime.threads import thread_count
from foldwise.selection.metrics import Outcome, score_all
from foldwise.selection.plan import Models, make_plan
from foldwise.selection.ranking import Ranking, rank, refit_best
from foldwise.selection.search import Search, Validated
from foldwise.table.dataset import Dataset
from foldwise.table.kinds import Kind
from foldwise.table.limits import require_memory
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.sources import read_table
from foldwise.table.target import Task

logger = logging.getLogger(__name__)


@fork_safe
def fit(
    data: Any,
    target: Any,
    *,
    task: Task | None = None,
    metric: str | None = None,
    positive: Any = None,
    types: Mapping[str, Kind] | None = None,
    models: Models = None,
    effort: Effort = "standard",
    split: SplitChoice = "auto",
    folds: int = 5,
    group: Any = None,
    time: Any = None,
    weight: Any = None,
    drop: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    test: Any = None,
    test_size: float = 0.2,
    refit: Literal["auto", "train", "all"] = "auto",
    seed: int = 0,
    threads: int | None = None,
    **reading: Unpack[ReadOptions],
) -> Model:
    """Audit the table, hold out test rows, cross-validate candidates on the rest, refit the best, and score it once.

    Args:
        data: A path or a glob, an array, or a pandas, Polars or Arrow table.
        target: A column's name, or one value for each row.
        task: Inferred from the target by default.
        metric: What candidates are ranked by; log_loss or rmse by default.
        positive: The positive class of a binary task: true, 1 or yes by default, or else the rarer class.
        types: Overrides of inferred types, as {column: type}: number, boolean, category, date, text or identifier.
        models: Family names, or {family: {setting: values}}. The baseline always runs.
        effort: How many candidates each family proposes, and how slowly they learn.
        split: "auto" follows the audit; "group" and "time" insist; "random" declares the rows independent.
        folds: The number of cross-validation folds.
        group: A column's name, or one value for each row. Rows with the same value stay on one side of every split.
        time: Likewise: dates or numbers, by which every split goes forward.
        weight: A column's name, or one weight for each row. Weights count in fitting and in scoring.
        drop: Columns that must not be features.
        keep: Columns that stay features whatever the audit finds.
        test: A separate test table, or (table, target values), in place of `test_size`.
        test_size: The share of rows held out; 0 trains on every row.
        refit: "train" ships the tested model; "all" then retrains it with the test rows, as "auto" does in time.
        seed: Fixes every random choice. The model does not depend on `threads`.
        threads: Every allowed core by default.
        reading: What a file leaves open: sheet, separator, encoding, header, decimal, date_order, pad_rows and
            rename_repeats.

    Raises:
        InputError: For a mistake in the data or the options.
    """
    check_choice("effort", effort, get_args(Effort))
    check_choice("refit", refit, ("auto", "train", "all"))
    request = Request(
        data, target, task, metric, positive, types or {}, split, folds, group, time, weight, column_names(drop),
        column_names(keep), test, test_size, seed, thread_count(threads), Reading.of(reading),
    )  # fmt: skip
    prepared = prepare(request)
    retrains = refit == "all" or (refit == "auto" and prepared.setup.split == "time")
    return Model(_learn(prepared, request, models, effort, retrains))


@fork_safe
def audit(
    data: Any,
    target: Any,
    *,
    task: Task | None = None,
    metric: str | None = None,
    positive: Any = None,
    types: Mapping[str, Kind] | None = None,
    split: SplitChoice = "auto",
    folds: int = 5,
    group: Any = None,
    time: Any = None,
    weight: Any = None,
    drop: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    test_size: float = 0.2,
    seed: int = 0,
    threads: int | None = None,
    **reading: Unpack[ReadOptions],
) -> Audit:
    """What `fit` would find and do with the same arguments, short of searching for a model."""
    request = Request(
        data, target, task, metric, positive, types or {}, split, folds, group, time, weight, column_names(drop),
        column_names(keep), None, test_size, seed, thread_count(threads), Reading.of(reading),
    )  # fmt: skip
    prepared = prepare(request)
    return Audit(prepared.intake.target, prepared.schema, prepared.setup)


def _learn(prepared: Prepared, request: Request, models: Models, effort: Effort, retrains: bool) -> Fitted:
    target, setup, folds = prepared.intake.target, prepared.setup, prepared.folds
    weight_column = request.weight if isinstance(request.weight, str) else None
    training = prepared.rows(prepared.test_split.training)
    test_rows = _test_rows(prepared, request, training, weight_column, retrains)

    inputs, classes = training.inputs, len(target.classes)
    shape = len(training), inputs.columns, classes, effort, len(inputs.categories), len(inputs.texts)
    plan = make_plan(models, Problem(target.task, setup.metric, *shape))
    predictions = len(training) * max(classes, 1) * len(plan.candidates)
    require_memory(8 * predictions, "The candidates' predictions", "Give fewer rows, classes or candidates")
    search = Search(classes, setup.seed, request.threads)
    validated, failed = search.cross_validate(plan.candidates, training, folds)
    ranking = rank(validated, [*plan.failed, *failed], training, folds, target, setup.metric)
    ranking, chosen, encoder, predictor = refit_best(search, ranking, validated, training)

    scores = None
    if test_rows is not None:
        response = respond(encoder, predictor, test_rows.inputs, request.threads)
        scores = score_all(Outcome(target, test_rows.truth, response, test_rows.weight))
        if retrains:
            everything = np.arange(len(prepared.layout.truth))
            rows = prepared.rows(everything) if request.test is None else training.followed_by(test_rows)
            encoder, predictor = search.refit(chosen, rows)
    retrained = retrains and test_rows is not None

    findings = (*_about_ranking(ranking), *setup.findings)
    results = Results(
        setup=replace(setup, findings=findings, test_rows=0 if test_rows is None else len(test_rows)),
        refit="all" if retrained else "train",
        fits=len(validated) * len(folds) + 1 + retrained,
        ranking=ranking,
        out_of_fold=_out_of_fold(chosen, training, folds),
        test=scores,
    )
    return Fitted(prepared.schema, target, weight_column, encoder, predictor, results)


def _test_rows(
    prepared: Prepared, request: Request, training: Dataset, weight_column: str | None, retrains: bool
) -> Dataset | None:
    if request.test is None:
        return prepared.rows(prepared.test_split.held_out) if len(prepared.test_split.held_out) else None
    schema, target, arrangement = prepared.schema, prepared.intake.target, prepared.arrangement
    data, labels = request.test if isinstance(request.test, tuple) and len(request.test) == 2 else (request.test, None)
    table = read_table(data, request.reading, schema.expected(target.name, weight_column))
    rows = labelled_rows(table, labels, schema, target, weight_column)[0]
    group = None if arrangement.group is None else arrangement.group.field
    return placed_after(rows, table, training, group, arrangement.time) if retrains else rows


def _about_ranking(ranking: Ranking) -> list[Finding]:
    if ranking.leaderboard[0].family == "baseline" and len(ranking.leaderboard) > 1:
        return [Finding("no_signal", (), "none", "No model beats the baseline, which ignores the features.")]
    return []


def _out_of_fold(chosen: Validated, training: Dataset, folds: list[Split]) -> OutOfFold:
    positions = np.concatenate([fold.held_out for fold in folds])
    numbers = np.repeat(np.arange(len(folds)), [len(fold.held_out) for fold in folds])
    order = np.argsort(positions)
    positions = positions[order]
    return OutOfFold(
        training.rows[positions], numbers[order], training.truth[positions], np.concatenate(chosen.by_fold)[order]
    )
