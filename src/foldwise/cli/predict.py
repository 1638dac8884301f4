"""`foldwise predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from foldwise.cli.arguments import Data, ModelFile, Threads, check_destination
from foldwise.cli.options import reading_flags, with_flags
from foldwise.errors import InputError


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
    from foldwise.fitted.file import load_fitted
    from foldwise.pipeline.later import batches
    from foldwise.pipeline.model import prediction_columns
    from foldwise.runtime.threads import thread_count
    from foldwise.table.options import Reading
    from foldwise.table.writing import Batch, write_csv, write_table

    if out is not None:
        check_destination(out, [model, data])
    stdout = sys.stdout.buffer  # a spinner puts a stand-in there

    def answers() -> Iterator[Batch]:
        fitted = load_fitted(model)
        for table, inputs in batches(fitted, data, Reading(**options), carry or ()):
            predictions = prediction_columns(fitted, fitted.respond(inputs, thread_count(threads)))
            for name in predictions.keys() & set(carry or ()):
                raise InputError(
                    f"Cannot carry {name!r}: the output has a column of that name. Rename it in the input."
                )
            yield {name: table.column(name).values for name in carry or ()} | predictions

    with reporting():
        if out is None:
            write_csv(answers(), stdout)
        else:
            write_table(answers(), out)
