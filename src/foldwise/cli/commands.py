"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from foldwise.cli.arguments import AsJson, Data, ModelFile, ModelOut, Threads, check_destination
from foldwise.cli.deciding import decision_flags
from foldwise.cli.explain import explain
from foldwise.cli.export import export
from foldwise.cli.options import audit_flags, reading_flags, with_flags
from foldwise.cli.predict import predict
from foldwise.cli.serve import serve
from foldwise.errors import InputError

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
def demo(out: ModelOut = Path("demo.fw"), as_json: AsJson = False, threads: Threads = None) -> None:
    """Run the whole job on a real table: the Wisconsin breast cancer data."""
    from foldwise.cli.demo import demo_table

    _fit_and_save(
        out,
        out.with_suffix(".html"),
        True,
        [],
        as_json,
        data=demo_table(),
        target="diagnosis",
        effort="quick",
        threads=threads,
    )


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
@with_flags(audit_flags, decision_flags, reading_flags)
def fit(
    data: Data,
    out: ModelOut = Path("model.fw"),
    report: Annotated[Path | None, Option(help="Where to write the HTML report.", readable=False)] = None,
    report_rows: Annotated[bool, Option(help="Whether the report shows a sample of rows.")] = True,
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
    _fit_and_save(
        out,
        report,
        report_rows,
        [data, *filter(None, [test])],
        as_json,
        data=data,
        test=test,
        threads=threads,
        **options,
    )


app.command()(predict)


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


for _command in (explain, export, serve):
    app.command()(_command)


@app.command()
def warmup() -> None:
    """Compile every kernel now, for example while building a container image."""
    from foldwise.cli.progress import reporting
    from foldwise.engines.warmup import warm_up

    with reporting():
        warm_up()
    print("Every kernel is compiled.")


def _fit_and_save(
    out: Path, report: Path | None, report_rows: bool, inputs: list[Path], as_json: bool, **options: Any
) -> None:
    from foldwise import pipeline
    from foldwise.cli.printing import print_json, print_summary
    from foldwise.cli.progress import reporting
    from foldwise.engines.warmup import compiling_ahead

    for path in filter(None, (out, report)):
        check_destination(path, inputs)
    with reporting(), nullcontext() if options.get("models") else compiling_ahead():
        model = pipeline.fit(**options)
        model.save(out)
        if report is not None:
            model.report(report, rows=report_rows)
    if as_json:
        print_json(model.summary())
    else:
        print_summary(model.summary(), out)


def _parse_models(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        return [name.strip() for name in text.split(",")]
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        example = '{"boosting": {"max_leaves": [7, 31]}}'
        raise InputError(f"--models is not valid JSON: {error}. Write a grid like '{example}'.") from error
