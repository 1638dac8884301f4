"""`fit`: the whole job, in the order that data flows. `audit` is its first half."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, Unpack, get_args

import numpy as np

from foldwise.auditing.finding import Finding
from foldwise.explain.insights import examine
from foldwise.explain.regions import draw_regions
from foldwise.explain.study import Study
from foldwise.families.base import Effort, Problem
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import OutOfFold, Results
from foldwise.folds import Split
from foldwise.metrics import score_all
from foldwise.pipeline.deciding import Aims, decide
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.later import labelled_rows, placed_after
from foldwise.pipeline.model import Audit, Model
from foldwise.pipeline.options import Request, SplitChoice, check_choice, column_names
from foldwise.pipeline.preparation import Prepared, prepare
from foldwise.runtime.threads import thread_count
from foldwise.selection.intervals import score_intervals
from foldwise.selection.plan import Models, make_plan
from foldwise.selection.ranking import Contest, Ranking, rank
from foldwise.selection.search import Search
from foldwise.selection.validated import Validated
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
    prefer: Literal["accuracy", "simple", "fast"] = "accuracy",
    costs: Any = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    prevalence: Any = None,
    calibration: str = "auto",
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
    aims = Aims(costs, min_precision, min_recall, prevalence, calibration)
    aims.check(prepared.intake.target)
    return Model(_learn(prepared, request, models, effort, retrains, prefer, aims))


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


def _learn(
    prepared: Prepared, request: Request, models: Models, effort: Effort, retrains: bool, prefer: Any, aims: Aims
) -> Fitted:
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
    contest = Contest(training, folds, target, setup.metric, prefer, models is None, setup.seed)
    ranking = rank(validated, [*plan.failed, *failed], contest)
    shares = ranking.shares(ranking.chosen)
    out_of_fold = _out_of_fold(shares, validated, training, folds)
    blend = search.refit(shares, validated, training)
    decision = decide(aims, target, setup.metric, training, out_of_fold, setup.seed, request.threads)
    retrained = retrains and test_rows is not None
    findings = (*_about_ranking(ranking), *setup.findings)
    setup = replace(setup, findings=findings, test_rows=0 if test_rows is None else len(test_rows))
    fits = len(validated) * len(folds) + len(shares) * (1 + retrained)
    results = Results(setup, "all" if retrained else "train", fits, ranking, out_of_fold, None, None, {})
    fitted = Fitted(prepared.schema, target, weight_column, blend, decision, results)
    fold_models = [(fold, search.refit(shares, validated, training.take(fold.training))) for fold in folds[-1:]]
    study = Study(training, fold_models, setup.seed, request.threads)
    fitted = replace(fitted, insights=examine(fitted, study))
    fitted = replace(fitted, regions=draw_regions(fitted, study))
    if test_rows is not None:
        outcome = fitted.outcome(test_rows, request.threads)
        intervals = score_intervals(outcome, test_rows.layout, setup.seed)
        fitted = replace(fitted, results=replace(results, test=score_all(outcome), test_intervals=intervals))
        if retrains:
            everything = np.arange(len(prepared.layout.truth))
            rows = prepared.rows(everything) if request.test is None else training.followed_by(test_rows)
            fitted = replace(fitted, blend=search.refit(shares, validated, rows))
    return fitted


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


def _out_of_fold(
    shares: dict[str, float], results: list[Validated], training: Dataset, folds: list[Split]
) -> OutOfFold:
    by_name = {result.candidate.name: result for result in results}
    response = np.sum([share * np.concatenate(by_name[name].by_fold) for name, share in shares.items()], axis=0)
    positions = np.concatenate([fold.held_out for fold in folds])
    numbers = np.repeat(np.arange(len(folds)), [len(fold.held_out) for fold in folds])
    order = np.argsort(positions, kind="stable")
    positions, numbers = positions[order], numbers[order]
    repeats = np.array([fold.repeat for fold in folds])[numbers]
    weight = np.ones(len(positions)) if training.weight is None else training.weight[positions]
    return OutOfFold(training.rows[positions], numbers, repeats, training.truth[positions], weight, response[order])
