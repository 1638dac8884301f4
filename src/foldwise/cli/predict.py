"""`foldwise predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from foldwise.cli.arguments import Data, ModelFile, Threads, check_destination
from foldwise.cli.deciding import PrevalenceFlag, parsed_prevalence
from foldwise.cli.options import reading_flags, with_flags
from foldwise.errors import InputError


@with_flags(reading_flags)
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file.  [default: CSV on stdout]", readable=False)] = None,
    carry: Annotated[list[str] | None, Option(metavar="COL", help="An input column to copy. Repeatable.")] = None,
    coverage: Annotated[
        float | None, Option(metavar="SHARE", help="Add intervals, or sets of classes, that cover this share of rows.")
    ] = None,
    prevalence: PrevalenceFlag = None,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Write one row of predictions for each row of a table, which need not fit in memory."""
    from foldwise.cli.progress import reporting
    from foldwise.fitted.file import load_fitted
    from foldwise.pipeline.later import batches
    from foldwise.pipeline.model import Model, coverage_columns, prediction_columns, warn_of_time
    from foldwise.runtime.threads import thread_count
    from foldwise.table.options import Reading
    from foldwise.table.writing import Batch, write_csv, write_table

    if out is not None:
        check_destination(out, [model, data])
    stdout = sys.stdout.buffer  # a spinner puts a stand-in there

    def answers() -> Iterator[Batch]:
        fitted, cores = load_fitted(model), thread_count(threads)
        if prevalence is not None:
            fitted = Model(fitted).with_prevalence(parsed_prevalence(prevalence)).fitted
        if coverage is not None:
            warn_of_time(fitted)
        for table, inputs in batches(fitted, data, Reading(**options), carry or ()):
            response = fitted.respond(inputs, cores)
            predictions = prediction_columns(fitted, response)
            if coverage is not None:
                predictions |= coverage_columns(fitted, inputs, response, cores, coverage)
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
