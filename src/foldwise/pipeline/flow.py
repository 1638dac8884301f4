"""`fit`: the whole job, in the order that data flows."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import numpy as np

from foldwise.families.base import Effort, Problem
from foldwise.fitted import Fitted, OutOfFold, Results
from foldwise.folds import Split
from foldwise.pipeline.findings import about_ranking, about_rows
from foldwise.pipeline.intake import prepare, split_rows
from foldwise.pipeline.model import Model
from foldwise.pipeline.options import check_choice, check_share, check_whole_number
from foldwise.runtime.threads import thread_count
from foldwise.selection.metrics import Outcome, choose_metric, score_all
from foldwise.selection.plan import Models, make_plan
from foldwise.selection.ranking import rank
from foldwise.selection.search import Search, Validated
from foldwise.table.dataset import Dataset
from foldwise.table.target import Task

logger = logging.getLogger(__name__)


def fit(
    data: Any,
    target: Any,
    *,
    task: Task | None = None,
    metric: str | None = None,
    positive: Any = None,
    types: Mapping[str, str] | None = None,
    models: Models = None,
    effort: Effort = "standard",
    split: Literal["auto", "random"] = "auto",
    folds: int = 5,
    weight: Any = None,
    drop: str | Iterable[str] = (),
    test: Any = None,
    test_size: float = 0.2,
    refit: Literal["auto", "train", "all"] = "auto",
    seed: int = 0,
    threads: int | None = None,
) -> Model:
    """Hold out test rows, cross-validate candidates on the rest, refit the best, and score it once.

    Args:
        data: A CSV or Parquet path, an array, or a pandas, Polars or Arrow table.
        target: A column's name, or one value for each row.
        task: Inferred from the target by default.
        metric: What candidates are ranked by; log_loss or rmse by default.
        positive: The positive class of a binary task: true, 1 or yes by default, or else the rarer class.
        types: Overrides of inferred types, as {column: "number" | "category" | "date"}.
        models: Family names, or {family: {setting: values}}. The baseline always runs.
        effort: How many candidates each family proposes, and how slowly they learn.
        split: "random" declares the rows independent; "auto" splits alike but warns of dates.
        folds: The number of cross-validation folds.
        weight: A column's name, or one weight for each row. Weights count in fitting and in scoring.
        drop: Columns that must not be features.
        test: A separate test table, or (table, target values), in place of `test_size`.
        test_size: The share of rows held out; 0 trains on every row.
        refit: "train" (and "auto") ships the tested model; "all" then retrains it with the test rows.
        seed: Fixes every random choice. The model does not depend on `threads`.
        threads: Every allowed core by default.

    Raises:
        InputError: For a mistake in the data or the options.
    """
    check_choice("task", task, (None, *get_args(Task)))
    check_choice("effort", effort, get_args(Effort))
    check_choice("split", split, ("auto", "random"))
    check_choice("refit", refit, ("auto", "train", "all"))
    folds, seed = check_whole_number("folds", folds, least=2), check_whole_number("seed", seed, least=0)
    test_size, threads = check_share("test_size", test_size), thread_count(threads)

    logger.info("Reading the table")
    intake = prepare(data, target, task, positive, types, weight, drop)
    metric = choose_metric(metric, intake.target)
    training, test_rows, cv_folds = split_rows(intake, test, test_size, folds, seed)
    findings = about_rows(intake, training, folds, declared_independent=split == "random")

    classes = len(intake.target.classes)
    plan = make_plan(
        models, Problem(intake.target.task, metric, len(training), training.inputs.columns, classes, effort)
    )
    search = Search(classes, seed, threads)
    validated = search.cross_validate(plan, training, cv_folds)
    ranking = rank(validated, training, cv_folds, intake.target, metric)
    chosen = next(result for result in validated if result.candidate.name == ranking.leaderboard[0].name)

    encoder, predictor = search.refit(chosen, training)
    scores = None
    if test_rows is not None:
        response = predictor.predict(encoder.encode(test_rows.inputs), threads)
        scores = score_all(Outcome(intake.target, test_rows.truth, response, test_rows.weight))
    if retrained := test_rows is not None and refit == "all":
        encoder, predictor = search.refit(chosen, training.followed_by(test_rows))

    results = Results(
        metric=metric,
        split="random",
        folds=folds,
        refit="all" if retrained else "train",
        seed=seed,
        fits=len(plan) * folds + 1 + retrained,
        findings=(*about_ranking(ranking), *findings),
        ranking=ranking,
        out_of_fold=_out_of_fold(chosen, training, cv_folds),
        test_rows=0 if test_rows is None else len(test_rows),
        test=scores,
    )
    return Model(Fitted(intake.schema, intake.target, intake.weight_column, encoder, predictor, results))


def _out_of_fold(chosen: Validated, training: Dataset, folds: list[Split]) -> OutOfFold:
    fold_of_row = np.empty(len(training), dtype=np.int64)
    for number, fold in enumerate(folds):
        fold_of_row[fold.held_out] = number
    return OutOfFold(training.rows, fold_of_row, training.truth, chosen.out_of_fold)
