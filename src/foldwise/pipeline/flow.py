"""`fit`: the whole job, in the order that data flows. `audit` is its first half."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar, TypeVarTuple, Unpack

from foldwise.cluster import cluster_for
from foldwise.explain.study import Study
from foldwise.families.base import Device, Effort
from foldwise.fitted.options import OptionValue
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Results
from foldwise.models.finding import Finding
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.choosing import Choice, choose, open_search
from foldwise.pipeline.deciding import Aims, decide
from foldwise.pipeline.diagnosing import diagnosed
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.local import Local
from foldwise.pipeline.model import Audit, Model
from foldwise.pipeline.notebook import cell_progress
from foldwise.pipeline.options import Brief, Request, SplitChoice, column_names, source_text
from foldwise.pipeline.preparation import prepare
from foldwise.runtime.threads import thread_count
from foldwise.selection.clock import Clock
from foldwise.selection.contest import Preference
from foldwise.selection.plan import Models
from foldwise.table.folders import is_dask_frame, is_folder
from foldwise.table.kinds import Kind
from foldwise.table.options import Reading, ReadOptions
from foldwise.table.target import Task

if TYPE_CHECKING:
    from foldwise.cluster.connection import Cluster

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# The model is the same wherever its rows came from, and on any threads or workers.
_NOT_RECORDED = ("data", "target", "threads", "scheduler", "reading")
_INTERRUPTED = Finding(
    "interrupted", (), "none", "The run was interrupted, so it may lack a better model or diagnoses."
)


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
    with (
        cell_progress(),
        Clock(time_limit).running() as clock,
        cluster_for(scheduler, request.threads, data) as cluster,
    ):
        return Model(_learn(request, brief, aims, clock, cluster, source_text(fit, given)))


def _learn(
    request: Request, brief: Brief, aims: Aims, clock: Clock, cluster: "Cluster | None", options: dict[str, OptionValue]
) -> Fitted:
    rows = _audited(request, brief, cluster)  # read, type the columns, choose the split, hold out the test rows, audit
    aims.check(rows.prepared.intake.target)
    search = open_search(rows.prepared, rows.training, request, rows.brief, clock, 1 + rows.retrains, cluster)
    search.run()  # encode inside each fold, and cross-validate
    choice = _despite_ctrl_c(clock, choose, search, request.threads)  # rank, and refit
    fitted = _despite_ctrl_c(clock, _decided, choice, rows, aims, options)  # calibrate, and set the decision rule
    fitted = rows.trained(fitted, choice)
    fitted = _despite_ctrl_c(clock, rows.tested, fitted)
    if brief.diagnostics:
        with clock.interruptible():
            study = Study(rows.training, choice.fold_blends(), search.contest.seed, request.threads)
            fitted = diagnosed(fitted, study, clock)
    if rows.retrains:
        fitted = _despite_ctrl_c(clock, rows.retrained, fitted, choice)
    return fitted.noting(_INTERRUPTED) if clock.interrupted else fitted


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


def _audited(request: Request, brief: Brief, cluster: "Cluster | None") -> Local:
    if cluster is not None and (is_folder(request.data) or is_dask_frame(request.data)):
        from foldwise.pipeline.sharded import Sharded

        if sharded := Sharded.of(cluster, request, brief):
            return sharded
    return Local(prepare(request), request, brief)


def _decided(choice: Choice, rows: Local, aims: Aims, options: dict[str, OptionValue]) -> Fitted:
    target, setup, out_of_fold = rows.prepared.intake.target, choice.noted(rows.prepared.setup), choice.out_of_fold()
    decision = decide(aims, target, setup.metric, rows.training, out_of_fold, setup.seed, choice.threads)
    results = Results(setup, "train", choice.source, choice.fits, choice.ranking, out_of_fold, None, None, options)
    return Fitted(
        FittedPipeline(rows.prepared.schema, target, choice.blend, decision), rows.request.weight_column, results
    )


def _despite_ctrl_c[*Arguments, Result](
    clock: Clock, step: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """For a step that cannot be left out. After the first Ctrl-C it starts again, with no time for any fitting."""
    with clock.interruptible():
        return step(*arguments)
    return step(*arguments)
