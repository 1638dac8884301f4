"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from foldwise.cli.arguments import AsJson, Data, ModelFile, ModelOut, ReportOut, ReportRows, Threads
from foldwise.cli.deciding import decision_flags
from foldwise.cli.explain import explain
from foldwise.cli.export import export
from foldwise.cli.options import audit_flags, reading_flags, with_flags
from foldwise.cli.predict import Scheduler, predict
from foldwise.cli.refit import refit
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
    """Run the whole job on a real table. It writes a model of the Wisconsin breast cancer data, and its report."""
    from foldwise.cli.demo import demo_table
    from foldwise.cli.fitting import Outputs, fit_and_save

    outputs = Outputs(out, out.with_name(f"{out.name.removesuffix('.fw')}.html"), True, as_json)
    fit_and_save(outputs, [], data=demo_table(), target="diagnosis", effort="quick", threads=threads)


@app.command()
@with_flags(audit_flags, reading_flags)
def audit(data: Data, threads: Threads = None, as_json: AsJson = False, **options: Any) -> None:
    """Show the column types, and what `fit` would find."""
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
    out: Annotated[Path | None, Option(help="Where to save the model.  [default: model.fw]", readable=False)] = None,
    report: ReportOut = None,
    report_rows: ReportRows = True,
    models: Annotated[str | None, Option(help="Families and guests (module.Class), with commas; or JSON.")] = None,
    effort: Annotated[str, Option(help="quick, standard or thorough.")] = "standard",
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For the whole fit.")] = None,
    prefer: Annotated[str, Option(help="Among tied models: accuracy, simple or fast.")] = "accuracy",
    device: Annotated[str, Option(help="cpu, or cuda for boosting and k-NN on a GPU.")] = "cpu",
    scheduler: Scheduler = None,
    test: Annotated[Path | None, Option(help="A test table, in place of --test-size.", readable=False)] = None,
    refit: Annotated[str, Option(help="train ships the tested model; all adds the test rows after.")] = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Audit a table, then choose, test and save a model."""
    from foldwise.cli.fitting import Outputs, fit_and_save, has_guests, parse_models

    chosen = None if models is None else parse_models(models)
    if has_guests(chosen) and out is not None:
        raise InputError("A guest cannot be saved, since a model file holds no code. Leave out --out, or the guest.")
    outputs = Outputs(None if has_guests(chosen) else out or Path("model.fw"), report, report_rows, as_json)
    options |= {"models": chosen, "effort": effort, "time_limit": time_limit, "refit": refit, "prefer": prefer}
    options |= {"device": device, "scheduler": scheduler}
    fit_and_save(outputs, [data, *filter(None, [test])], data=data, test=test, threads=threads, **options)


app.command()(refit)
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
    """Compile every kernel now, as for a container image."""
    from foldwise.cli.progress import reporting
    from foldwise.engines.warmup import warm_up

    with reporting():
        warm_up()
    print("Every kernel is compiled.")
