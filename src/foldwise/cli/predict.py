"""`foldwise predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from foldwise.cli.arguments import Coverage, Data, ModelFile, Threads, check_destination
from foldwise.cli.deciding import PrevalenceFlag, parsed_prevalence
from foldwise.cli.options import reading_flags, with_flags

Scheduler = Annotated[str | None, Option(help="local, or the address of a Dask scheduler, to work on a cluster.")]


@with_flags(reading_flags)
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or Parquet file.  [default: CSV on stdout]", readable=False)] = None,
    carry: Annotated[list[str] | None, Option(metavar="COL", help="An input column to copy. Repeatable.")] = None,
    coverage: Coverage = None,
    prevalence: PrevalenceFlag = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    **options: Any,
) -> None:
    """Write a prediction for each row of a table. The table need not fit in memory."""
    from foldwise.cli.progress import reporting
    from foldwise.fitted.file import load_fitted
    from foldwise.pipeline.model import Model, warn_of_time
    from foldwise.pipeline.predicting import Question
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
        question = Question(fitted, Reading(**options), carry or (), coverage)
        yield from question.answers(data, cores) if scheduler is None else question.answers_on(scheduler, data, cores)

    with reporting():
        if out is None:
            write_csv(answers(), stdout)
        else:
            write_table(answers(), out)
