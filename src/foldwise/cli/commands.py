"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from foldwise.cli.options import audit_flags, reading_flags, with_flags
from foldwise.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

Data = Annotated[
    Path, Argument(metavar="DATA", help="A table file, a quoted glob, or - for standard input.", readable=False)
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `foldwise fit` wrote.", readable=False)]
ModelOut = Annotated[Path, Option("--out", help="Where to save the model.", readable=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of text.")]
Threads = Annotated[int | None, Option(help="[default: every allowed core]")]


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
def demo(out: ModelOut = Path("demo.fw"), as_json: AsJson = False, threads: Threads = None) -> None:
    """Run the whole job on a real table: the Wisconsin breast cancer data."""
    from foldwise.cli.demo import demo_table

    _fit_and_save(out, [], as_json, data=demo_table(), target="diagnosis", effort="quick", threads=threads)


@app.command()
@with_flags(audit_flags, reading_flags)
def audit(data: Data, threads: Threads = None, as_json: AsJson = False, **options: Any) -> None:
    """Show the column types, and what `fit` would find and do about it."""
    from foldwise import pipeline
    from foldwise.cli.printing import print_audit, print_json
    from foldwise.cli.progress import reporting

    with reporting():
        summary = pipeline.audit(data, threads=threads, **options).summary()
    (print_json if as_json else print_audit)(summary)


@app.command()
@with_flags(audit_flags, reading_flags)
def fit(
    data: Data,
    out: ModelOut = Path("model.fw"),
    models: Annotated[str | None, Option(help="Families, separated by commas, or grids as JSON.")] = None,
    effort: Annotated[str, Option(help="quick, standard or thorough.")] = "standard",
    test: Annotated[Path | None, Option(help="A test table, in place of --test-size.", readable=False)] = None,
    refit: Annotated[str, Option(help="train ships the tested model; all adds the test rows after.")] = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Audit a table, then choose, test and save a model for one of its columns."""
    options |= {"models": None if models is None else _parse_models(models), "effort": effort, "refit": refit}
    _fit_and_save(out, [data, *filter(None, [test])], as_json, data=data, test=test, threads=threads, **options)


@app.command()
@with_flags(reading_flags)
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file.  [default: CSV on stdout]", readable=False)] = None,
    carry: Annotated[list[str] | None, Option(metavar="COL", help="An input column to copy. Repeatable.")] = None,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Write one row of predictions for each row of a table, which need not fit in memory."""
    from foldwise.cli.progress import reporting
    from foldwise.fitted import load_fitted
    from foldwise.pipeline.later import responses
    from foldwise.pipeline.model import prediction_columns
    from foldwise.runtime.threads import thread_count
    from foldwise.table.options import Reading
    from foldwise.table.writing import Batch, write_csv, write_table

    if out is not None:
        _check_output(out, [model, data])
    stdout = sys.stdout.buffer  # a spinner puts a stand-in there

    def batches() -> Iterator[Batch]:
        fitted = load_fitted(model)
        for table, response in responses(fitted, data, Reading(**options), thread_count(threads), carry or ()):
            predictions = prediction_columns(fitted.target, response)
            for name in predictions.keys() & set(carry or ()):
                raise InputError(
                    f"Cannot carry {name!r}: the output has a column of that name. Rename it in the input."
                )
            yield {name: table.column(name).values for name in carry or ()} | predictions

    with reporting():
        if out is None:
            write_csv(batches(), stdout)
        else:
            write_table(batches(), out)


@app.command()
@with_flags(reading_flags)
def evaluate(model: ModelFile, data: Data, as_json: AsJson = False, threads: Threads = None, **options: Any) -> None:
    """Score a model on a table that has the target column."""
    from foldwise.cli.printing import print_json, print_scores
    from foldwise.cli.progress import reporting
    from foldwise.pipeline import load

    with reporting():
        scores = load(model).evaluate(data, threads=threads, **options)
    (print_json if as_json else print_scores)(scores)


@app.command()
def warmup() -> None:
    """Compile every kernel now, for example while building a container image."""
    from foldwise.cli.progress import reporting
    from foldwise.engines.warmup import warm_up

    with reporting():
        warm_up()
    print("Every kernel is compiled.")


def _fit_and_save(out: Path, inputs: list[Path], as_json: bool, **options: Any) -> None:
    from foldwise import pipeline
    from foldwise.cli.printing import print_json, print_summary
    from foldwise.cli.progress import reporting
    from foldwise.engines.warmup import compiling_ahead

    _check_output(out, inputs)
    with reporting(), nullcontext() if options.get("models") else compiling_ahead():
        model = pipeline.fit(**options)
        model.save(out)
    if as_json:
        print_json(model.summary())
    else:
        print_summary(model.summary(), out)


def _check_output(out: Path, inputs: list[Path]) -> None:
    from foldwise.store.output import check_output
    from foldwise.table.sources import paths_of

    check_output(out, [path for given in inputs for path in paths_of(given)])


def _parse_models(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        return [name.strip() for name in text.split(",")]
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        example = '{"boosting": {"max_leaves": [7, 31]}}'
        raise InputError(f"--models is not valid JSON: {error}. Write a grid like '{example}'.") from error
