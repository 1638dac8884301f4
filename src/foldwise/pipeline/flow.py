"""`fit`: the whole job, in the order that data flows. `audit` is its first half."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

from foldwise.cluster import cluster_for
from foldwise.explain.study import Study
from foldwise.families.base import Device, Effort
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Results
from foldwise.folds import Layout
from foldwise.metrics import Outcome, score_all
from foldwise.pipeline.choosing import choose, open_search
from foldwise.pipeline.deciding import Aims, decide
from foldwise.pipeline.diagnosing import diagnosed
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.later import labelled_rows, placed_after
from foldwise.pipeline.model import Audit, Model
from foldwise.pipeline.options import Brief, Request, SplitChoice, column_names, source_text
from foldwise.pipeline.preparation import Prepared, prepare
from foldwise.runtime.threads import thread_count
from foldwise.selection.clock import Clock
from foldwise.selection.contest import Preference
from foldwise.selection.intervals import score_intervals
from foldwise.selection.plan import Models
from foldwise.table.dataset import Dataset
from foldwise.table.folders import is_dask_frame, is_folder
from foldwise.table.kinds import Kind
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.sources import read_table
from foldwise.table.target import Task

if TYPE_CHECKING:
    from foldwise.cluster.connection import Cluster
    from foldwise.pipeline.sharded import Sharded

# The model is the same wherever its rows came from, and on any threads or workers.
_NOT_RECORDED = ("data", "target", "threads", "scheduler", "reading")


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
    time_limit: float | None = None,
    split: SplitChoice = "auto",
    folds: Any = None,
    repeats: int | None = None,
    group: Any = None,
    time: Any = None,
    weight: Any = None,
    drop: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    test: Any = None,
    test_size: float = 0.2,
    refit: Literal["auto", "train", "all"] = "auto",
    prefer: Preference = "accuracy",
    costs: Any = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    prevalence: Any = None,
    calibration: str = "auto",
    diagnostics: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: Device = "cpu",
    scheduler: Any = None,
    **reading: Unpack[ReadOptions],
) -> Model:
    """Audit the table, hold out test rows, search on the rest, refit and calibrate the best, and score it once.

    Args:
        data: A path, a glob or a folder of Parquet files; an array; or a pandas, Polars, Arrow or Dask table.
        target: A column's name, or one value for each row.
        task: Inferred from the target by default.
        metric: What candidates are ranked by; log_loss or rmse by default.
        positive: The positive class of a binary task: true, 1 or yes by default, or else the rarer class.
        types: Overrides of inferred types, as {column: type}: number, boolean, category, date, text or identifier.
        models: Family names, {family: {setting: values}} or scikit-learn estimators. The baseline always runs.
        effort: How much work the search plans: quick, standard or thorough.
        time_limit: Seconds for the whole call. The plan is cut or extended to fit, so runs may differ.
        split: "auto" follows the audit; "group" and "time" insist; "random" declares the rows independent.
        folds: A count, "loo", a scikit-learn splitter, or (training, held-out) pairs of row positions. By default five,
            repeated on a small table; a large one validates on only as many of them as it needs.
        repeats: How many times the rows are dealt into folds.
        group: A column's name, or one value for each row. Rows with the same value stay on one side of every split.
        time: Likewise: dates or numbers, by which every split goes forward.
        weight: A column's name, or one weight for each row. Weights count in fitting and in scoring.
        drop: Columns that must not be features.
        keep: Columns that stay features whatever the audit finds.
        test: A separate test table, or (table, target values), in place of `test_size`.
        test_size: The share of rows held out; 0 trains on every row.
        refit: "train" ships the tested model; "all" then retrains it with the test rows, as "auto" does in time.
        prefer: What ships among tied models: the best mean ("accuracy"), the simplest or the fastest to predict.
        costs: {"fp": cost, "fn": cost}, or a matrix with a row for each true class. `predict` then minimises cost.
        min_precision: In place of costs: the precision that the positive class must reach.
        min_recall: Likewise, its recall.
        prevalence: The real rate of the positive class, or of each class, if the table's differs.
        calibration: "auto" calibrates only where that helps; or none, temperature, sigmoid or isotonic.
        diagnostics: Whether to store the importances, diagnoses and regions that the report shows.
        seed: Fixes every random choice. The model does not depend on `threads`.
        threads: Every allowed core by default.
        device: "cuda" runs boosting and exact neighbour searches on a GPU.
        scheduler: "local", a Dask scheduler's address, or a `Client`. Its workers run the search, to the same result.
            A large folder or Dask data frame stays on them: the search sees a sample, and boosting then all rows.
        reading: What a file leaves open: sheet, separator, encoding, header, decimal, date_order, pad_rows and
            rename_repeats.

    Raises:
        InputError: For a mistake in the data or the options.
    """
    given = {name: value for name, value in locals().items() if name not in _NOT_RECORDED} | reading
    brief = Brief(models, effort, time_limit, refit, prefer, diagnostics, device)
    aims = Aims(costs, min_precision, min_recall, prevalence, calibration)
    request = Request(
        data, target, task, metric, positive, types or {}, split, folds, repeats, group, time, weight,
        column_names(drop), column_names(keep), test, test_size, seed, thread_count(threads), Reading.of(reading),
    )  # fmt: skip
    with Clock(time_limit).running() as clock, cluster_for(scheduler, request.threads, data) as cluster:
        return Model(_learn(request, brief, aims, clock, cluster, source_text(fit, given)))


def _learn(
    request: Request, brief: Brief, aims: Aims, clock: Clock, cluster: "Cluster | None", options: dict[str, str]
) -> Fitted:
    sharded = _sharded(cluster, request, brief)  # then `prepared` is a sample, and only `sharded` sees all rows
    prepared, brief = (sharded.prepared, sharded.brief) if sharded else (prepare(request), brief)
    target, setup, seed, threads = prepared.intake.target, prepared.setup, prepared.setup.seed, request.threads
    aims.check(target)
    retrains = brief.refit == "all" or (brief.refit == "auto" and setup.split == "time")
    training = prepared.rows(prepared.test_split.training)
    test_rows = _test_rows(prepared, request, training, retrains)
    retrains, prepared = retrains and test_rows is not None, prepared.emptied()

    search = open_search(prepared, training, request, brief, clock, 1 + retrains, cluster)
    search.run()
    choice = choose(search, threads)
    out_of_fold = choice.out_of_fold()
    decision = decide(aims, target, setup.metric, training, out_of_fold, seed, threads)
    results = Results(
        choice.noted(setup), "train", choice.source, choice.fits, choice.ranking, out_of_fold, None, None, options
    )
    fitted = Fitted(prepared.schema, target, request.weight_column, choice.blend, decision, results)
    if sharded:
        fitted = sharded.trained(fitted, choice)
    if sharded and test_rows is not None and request.test is None:
        fitted = _tested(fitted, *sharded.outcome(fitted))
    elif test_rows is not None:
        fitted = _tested(fitted, fitted.outcome(test_rows, threads), test_rows.layout)
    if brief.diagnostics:
        fitted = diagnosed(fitted, Study(training, choice.fold_blends(), seed, threads), clock)
    if retrains and sharded:
        fitted = sharded.trained(fitted, choice, with_test_rows=True)
    elif retrains and test_rows is not None:
        fitted = choice.retrained(fitted, training.followed_by(test_rows))
    return fitted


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
    folds: Any = None,
    repeats: int | None = None,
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
        data, target, task, metric, positive, types or {}, split, folds, repeats, group, time, weight,
        column_names(drop), column_names(keep), None, test_size, seed, thread_count(threads), Reading.of(reading),
    )  # fmt: skip
    prepared = prepare(request)
    return Audit(prepared.intake.target, prepared.schema, prepared.setup)


def _sharded(cluster: "Cluster | None", request: Request, brief: Brief) -> "Sharded | None":
    if cluster is None or not (is_folder(request.data) or is_dask_frame(request.data)):
        return None
    from foldwise.pipeline.sharded import Sharded

    return Sharded.of(cluster, request, brief)


def _test_rows(prepared: Prepared, request: Request, training: Dataset, retrains: bool) -> Dataset | None:
    if request.test is None:
        return prepared.rows(prepared.test_split.held_out) if len(prepared.test_split.held_out) else None
    schema, target, arrangement = prepared.schema, prepared.intake.target, prepared.arrangement
    data, labels = request.test if isinstance(request.test, tuple) and len(request.test) == 2 else (request.test, None)
    table = read_table(data, request.reading, schema.expected(target.name, request.weight_column))
    rows = labelled_rows(table, labels, schema, target, request.weight_column)[0]
    group = None if arrangement.group is None else arrangement.group.field
    return placed_after(rows, table, training, group, arrangement.time) if retrains else rows


def _tested(fitted: Fitted, outcome: Outcome, layout: Layout) -> Fitted:
    intervals = score_intervals(outcome, layout)
    setup = replace(fitted.results.setup, test_rows=len(outcome.truth))
    return replace(
        fitted, results=replace(fitted.results, setup=setup, test=score_all(outcome), test_intervals=intervals)
    )
