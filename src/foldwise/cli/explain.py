"""`foldwise explain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from foldwise.cli.arguments import AsJson, ModelFile, Threads, check_destination
from foldwise.cli.options import reading_flags, with_flags
from foldwise.errors import InputError

ROWS_PRINTED = 10


@with_flags(reading_flags)
def explain(
    model: ModelFile,
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Rows to explain.", readable=False)] = None,
    rows: Annotated[int | None, Option(help="How many of the first rows.  [default: 10, or all with --out]")] = None,
    reasons: Annotated[int, Option(help="The most reasons for each row.")] = 3,
    direction: Annotated[str | None, Option(help="raises or lowers: give only such reasons.")] = None,
    carry: Annotated[list[str] | None, Option(metavar="COL", help="A column to copy to --out. Repeatable.")] = None,
    label: Annotated[str | None, Option(help="The class to explain.  [default: positive, or predicted]")] = None,
    scale: Annotated[str, Option(help="prediction, or log_odds.")] = "prediction",
    column: Annotated[list[str] | None, Option(metavar="COL", help="Trace its partial dependence. Repeatable.")] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The labels, if they have another name.")] = None,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file for the contributions.", readable=False)] = None,
    json: AsJson = False,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Show what a model relies on, and its reasons for rows."""
    from foldwise.cli.printing import print_json
    from foldwise.cli.progress import reporting
    from foldwise.fitted.file import load_fitted
    from foldwise.pipeline import explaining
    from foldwise.table.writing import write_table

    if out is not None:
        if data is None:
            raise InputError("There are no rows to write contributions for. Give DATA along with --out.")
        check_destination(out, [model, data])
    elif carry:
        raise InputError("--carry copies columns into a file. Give --out along with it.")
    options |= {"target": target, "reasons": reasons, "label": label, "scale": scale, "columns": column or ()}
    options |= {"direction": direction, "carry": carry or ()}
    with reporting():
        count = ROWS_PRINTED if rows is None and out is None else rows
        explanation = explaining.explain(load_fitted(model), data, rows=count, threads=threads, **options)
        if out is not None:
            write_table([explanation.columns_to_write()], out)
    shown = count if out is None else ROWS_PRINTED
    if json:
        print_json(explanation.summary(shown))
    else:
        print(explanation.text(shown))
        if out is not None:
            print(f"\nWrote the reasons and contributions to {out}")
