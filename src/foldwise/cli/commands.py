"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from foldwise.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

Data = Annotated[Path, Argument(metavar="DATA", help="A CSV or Parquet file.", readable=False)]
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
    import numpy as np
    import polars as pl
    from sklearn.datasets import load_breast_cancer

    source = load_breast_cancer()
    table = pl.DataFrame(source.data, schema=source.feature_names.tolist(), orient="row")
    table = table.with_columns(diagnosis=pl.Series(np.take(source.target_names, source.target)))
    _fit_and_save(out, [], as_json, data=table, target="diagnosis", threads=threads)


@app.command()
def fit(
    data: Data,
    target: Annotated[str, Option(metavar="COL", help="The column to predict.")],
    out: ModelOut = Path("model.fw"),
    task: Annotated[str | None, Option(help="binary, multiclass or regression.  [default: inferred]")] = None,
    metric: Annotated[str | None, Option(help="What to rank by.  [default: log_loss or rmse]")] = None,
    positive: Annotated[str | None, Option(metavar="LABEL", help="The positive class of a binary task.")] = None,
    types: Annotated[
        list[str] | None, Option("--types", "--type", metavar="COL=TYPE", help="number, category or date. Repeatable.")
    ] = None,
    models: Annotated[str | None, Option(help="Families, separated by commas, or grids as JSON.")] = None,
    effort: Annotated[str, Option(help="quick, standard or thorough.")] = "standard",
    split: Annotated[str, Option(help="auto, or random to declare the rows independent.")] = "auto",
    folds: Annotated[int, Option(help="Cross-validation folds.")] = 5,
    weight: Annotated[str | None, Option(metavar="COL", help="The column of row weights.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    test: Annotated[Path | None, Option(help="A test table, in place of --test-size.", readable=False)] = None,
    test_size: Annotated[float, Option(help="The share of rows to hold out; 0 trains on all.")] = 0.2,
    refit: Annotated[str, Option(help="train ships the tested model; all adds the test rows after.")] = "auto",
    seed: Annotated[int, Option(help="Fixes every random choice.")] = 0,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Choose, test and save a model for one column of a table."""
    _fit_and_save(
        out,
        [data] if test is None else [data, test],
        as_json,
        data=data,
        target=target,
        task=task,
        metric=metric,
        positive=positive,
        types=_parse_types(types or []),
        models=None if models is None else _parse_models(models),
        effort=effort,
        split=split,
        folds=folds,
        weight=weight,
        drop=drop or (),
        test=test,
        test_size=test_size,
        refit=refit,
        seed=seed,
        threads=threads,
    )


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file.  [default: CSV on stdout]", readable=False)] = None,
    carry: Annotated[list[str] | None, Option(metavar="COL", help="An input column to copy. Repeatable.")] = None,
    threads: Threads = None,
) -> None:
    """Write one row of predictions for each row of a table."""
    import polars as pl

    from foldwise.cli.progress import reporting
    from foldwise.pipeline import load
    from foldwise.store.output import check_output
    from foldwise.table.sources import read_table
    from foldwise.table.writing import write_csv, write_table

    if out is not None:
        check_output(out, [model, data])
    with reporting():
        loaded, table = load(model), read_table(data)
        carried = {name: table.column(name) for name in carry or []}
        predictions = loaded.predict_frame(table, threads=threads)
    if clashes := [name for name in carried if name in predictions.columns]:
        raise InputError(f"Cannot carry {clashes[0]!r}: the output has a column of that name. Rename it in the input.")
    output = pl.DataFrame(carried | predictions.to_dict())
    if out is None:
        write_csv(output, sys.stdout.buffer)
    else:
        write_table(output, out)


@app.command()
def evaluate(model: ModelFile, data: Data, as_json: AsJson = False, threads: Threads = None) -> None:
    """Score a model on a table that has the target column."""
    from foldwise.cli.printing import print_json, print_scores
    from foldwise.cli.progress import reporting
    from foldwise.pipeline import load

    with reporting():
        scores = load(model).evaluate(data, threads=threads)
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
    from foldwise.store.output import check_output

    check_output(out, inputs)
    with reporting():
        model = pipeline.fit(**options)
        model.save(out)
    if as_json:
        print_json(model.summary())
    else:
        print_summary(model.summary(), out)


def _parse_types(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--types got {pair!r}. Write a column and its type, such as --types zip=category.")
    return {name: kind for name, _, kind in (pair.rpartition("=") for pair in pairs)}


def _parse_models(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        return [name.strip() for name in text.split(",")]
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        example = '{"boosting": {"max_leaves": [7, 31]}}'
        raise InputError(f"--models is not valid JSON: {error}. Write a grid like '{example}'.") from error
