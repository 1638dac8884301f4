"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of text.")]
Threads = Annotated[int | None, Option(help="[default: every allowed core]")]


def check_destination(out: Path, inputs: list[Path]) -> None:
    from foldwise.store.output import check_output
    from foldwise.table.sources import paths_of

    check_output(out, [path for given in inputs for path in paths_of(given)])
