"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from foldwise import pipeline
from foldwise.cli.flags import check_destination, with_flags
from foldwise.errors import InputError
from foldwise.extras import require
from foldwise.pipeline.options import declared_options
from foldwise.pipeline.recipe import AuditRecipe, ExplainOptions, Recipe, TableOptions
from foldwise.serve import MAX_BODY_MEGABYTES

ROWS_PRINTED = 10

type FlagValue = Any  # what Typer parsed, for the keyword of the flag's name

Data = Annotated[
    Path, Argument(metavar="DATA", help="A file, a Parquet folder, a quoted glob, or - for stdin.", readable=False)
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `foldwise fit` wrote.", readable=False)]
ModelOut = Annotated[Path, Option("--out", help="Where to save the model.", readable=False)]
ReportOut = Annotated[Path | None, Option(help="Where to write the HTML report.", readable=False)]
ReportRows = Annotated[bool, Option(help="Whether the report shows a sample of rows.")]
Coverage = Annotated[
    float | None, Option(metavar="SHARE", help="Add intervals, or sets of classes, that cover this share of rows.")
]
Carry = Annotated[list[str] | None, Option(metavar="COL", help="An input column to copy, such as a key. Repeatable.")]
Renamed = Annotated[str | None, Option(metavar="COL", help="If the column has another name than in the fit.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of text.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"foldwise {version('foldwise')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """From a table to a tested model in seconds."""


@app.command()
@with_flags(Recipe, "threads")
def demo(out: ModelOut = Path("demo.fw"), as_json: AsJson = False, **options: FlagValue) -> None:
    """Run the whole job on a real table. It writes a model of the Wisconsin breast cancer data, and its report."""
    from foldwise.cli.fitting import Outputs, demo_table, fit_and_save

    outputs = Outputs(out, out.with_name(f"{out.name.removesuffix('.fw')}.html"), True, as_json)
    fit_and_save(outputs, [], lambda: pipeline.fit(demo_table(), "diagnosis", effort="quick", **options), True)


@app.command()
@with_flags(AuditRecipe)
def audit(data: Data, as_json: AsJson = False, **options: FlagValue) -> None:
    """Show the column types, and what `fit` would find."""
    from foldwise.cli.printing import print_audit, print_json
    from foldwise.cli.progress import reporting

    with reporting():
        summary = pipeline.audit(data, **options).summary()
    (print_json if as_json else print_audit)(summary)


@app.command()
@with_flags(Recipe)
def fit(
    data: Data,
    out: Annotated[Path | None, Option(help="Where to save the model.  [default: model.fw]", readable=False)] = None,
    report: ReportOut = None,
    report_rows: ReportRows = True,
    as_json: AsJson = False,
    cost_fp: Annotated[float | None, Option(metavar="COST", help="Of a false positive.  [default: 1]")] = None,
    cost_fn: Annotated[float | None, Option(metavar="COST", help="Of a false negative.  [default: 1]")] = None,
    **options: FlagValue,
) -> None:
    """Audit a table, then choose, test and save a model."""
    from foldwise.cli.fitting import Outputs, fit_and_save

    if costs := {name: cost for name, cost in (("fp", cost_fp), ("fn", cost_fn)) if cost is not None}:
        if options["costs"] is not None:
            raise InputError("--cost-matrix already holds every cost. Leave out --cost-fp and --cost-fn.")
        options["costs"] = costs
    models = options["models"]
    has_guests = isinstance(models, list) and any(hasattr(model, "fit") for model in models)
    if has_guests and out is not None:
        raise InputError("A guest cannot be saved, since a model file holds no code. Leave out --out, or the guest.")
    outputs = Outputs(None if has_guests else out or Path("model.fw"), report, report_rows, as_json)
    fit_and_save(outputs, [data, *filter(None, [options["test"]])], lambda: pipeline.fit(data, **options), not models)


@app.command()
@with_flags(TableOptions)
def refit(
    model: ModelFile,
    data: Data,
    candidate: Annotated[str | None, Option(help="A name on the leaderboard.  [default: the chosen one]")] = None,
    out: ModelOut = Path("refit.fw"),
    report: ReportOut = None,
    report_rows: ReportRows = True,
    target: Renamed = None,
    group: Renamed = None,
    time: Renamed = None,
    weight: Renamed = None,
    device: Annotated[str | None, Option(help="cpu or cuda.  [default: that of the fit]")] = None,
    store_rows: Annotated[bool | None, Option(help="Let the model hold training rows.  [default: as the fit]")] = None,
    as_json: AsJson = False,
    **options: FlagValue,
) -> None:
    """Train a model again on a table, with no new search."""
    from foldwise.cli.fitting import Outputs
    from foldwise.cli.printing import print_json, print_refit
    from foldwise.cli.progress import reporting

    outputs = Outputs(out, report, report_rows, as_json)
    outputs.check([model, data])
    options |= {"target": target, "group": group, "time": time, "weight": weight, "device": device}
    with reporting():
        again = pipeline.load(model).refit(data, candidate, store_rows=store_rows, **options)
        outputs.write(again)
    if as_json:
        print_json(again.summary())
    else:
        print_refit(again.summary(), out, report)


@app.command()
@with_flags(Recipe, "prevalence", "scheduler", *declared_options(TableOptions))
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file.  [default: CSV on stdout]", readable=False)] = None,
    carry: Carry = None,
    coverage: Coverage = None,
    **options: FlagValue,
) -> None:
    """Write a prediction for each row of a table. The table need not fit in memory."""
    from foldwise.cli.progress import reporting
    from foldwise.pipeline.model import warn_of_time
    from foldwise.pipeline.predicting import BatchPredictor
    from foldwise.table.writing import Batch, write_csv, write_table

    if out is not None:
        check_destination(out, [model, data])
    stdout = sys.stdout.buffer  # a spinner puts a stand-in there
    prevalence, scheduler = options.pop("prevalence"), options.pop("scheduler")

    def batches() -> Iterator[Batch]:
        loaded, table = pipeline.load(model), TableOptions(**options)
        fitted = (loaded if prevalence is None else loaded.with_prevalence(prevalence)).fitted
        if coverage is not None:
            warn_of_time(fitted.pipeline)
        predictor = BatchPredictor(fitted.pipeline, table.reading, carry or (), coverage)
        if scheduler is None:
            yield from predictor.batches(data, table.n_threads)
        else:
            yield from predictor.batches_on(scheduler, data, table.n_threads)

    with reporting():
        if out is None:
            write_csv(batches(), stdout)
        else:
            write_table(batches(), out)


@app.command()
@with_flags(TableOptions)
def evaluate(model: ModelFile, data: Data, as_json: AsJson = False, **options: FlagValue) -> None:
    """Score a model on a table that has the target column."""
    from foldwise.cli.printing import print_json, print_scores
    from foldwise.cli.progress import reporting

    with reporting():
        scores = pipeline.load(model).evaluate(data, **options)
    (print_json if as_json else print_scores)(scores)


@app.command()
@with_flags(ExplainOptions)
def explain(
    model: ModelFile,
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Rows to explain.", readable=False)] = None,
    rows: Annotated[int | None, Option(help="How many of the first rows.  [default: 10, or all with --out]")] = None,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file for the contributions.", readable=False)] = None,
    as_json: AsJson = False,
    **options: FlagValue,
) -> None:
    """Show what a model relies on, and its reasons for rows."""
    from foldwise.cli.printing import print_json
    from foldwise.cli.progress import reporting
    from foldwise.table.writing import write_table

    if out is not None:
        if data is None:
            raise InputError("There are no rows to write contributions for. Give DATA along with --out.")
        check_destination(out, [model, data])
    elif options["carry"]:
        raise InputError("--carry copies columns into a file. Give --out along with it.")
    count = ROWS_PRINTED if rows is None and out is None else rows
    with reporting():
        explanation = pipeline.load(model).explain(data, rows=count, **options)
        if out is not None:
            write_table([explanation.columns_to_write()], out)
    shown = count if out is None else ROWS_PRINTED
    if as_json:
        print_json(explanation.summary(shown))
    else:
        print(explanation.text(shown))
        if out is not None:
            print(f"\nWrote the reasons and contributions to {out}")


@app.command()
def export(
    model: ModelFile,
    out: Annotated[Path, Option(help="A file that ends in .onnx or .sql.", readable=False)],
    dialect: Annotated[str, Option(help="For SQL: duckdb, sqlite or postgres.")] = "duckdb",
    table: Annotated[str, Option(help="For SQL: the table or view to read.")] = "rows",
    schema: Annotated[str | None, Option(help="For SQL: the table's schema.")] = None,
    carry: Carry = None,
    coverage: Coverage = None,
) -> None:
    """Write a model as ONNX or as one SQL query. It goes from raw columns to the decision."""
    from foldwise.export import export
    from foldwise.pipeline.model import warn_of_time

    check_destination(out, [model])
    fitted, source = pipeline.load(model).fitted, table if schema is None else [schema, table]
    export(fitted, out, dialect, source, carry or (), coverage, model_file=model)
    if coverage is not None:
        warn_of_time(fitted.pipeline)
    reads = f", which reads the table {table!r} in {dialect}" if out.suffix.lower() == ".sql" else ""
    print(f"Wrote {out}{reads}")


@app.command()
def serve(
    model: ModelFile,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, help="Processes, each with a copy of the model.")] = 1,
    threads: Annotated[int | None, Option(help="For each worker.  [default: its share of the cores]")] = None,
    max_body_mb: Annotated[float, Option(help="The largest request.")] = MAX_BODY_MEGABYTES,
) -> None:
    """Answer HTTP requests with a model."""
    for module in ("fastapi", "uvicorn"):
        require(module, "serve")
    from foldwise.cli.progress import reporting
    from foldwise.serve.server import run_server

    run_server(model, host, port, workers, threads, max_body_mb, reporting())


@app.command()
def warmup() -> None:
    """Compile every kernel now, as for a container image."""
    from foldwise.cli.progress import reporting
    from foldwise.engines.warmup import warm_up

    with reporting():
        warm_up()
    print("Every kernel is compiled.")
