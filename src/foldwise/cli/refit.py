"""`foldwise refit`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from foldwise.cli.arguments import AsJson, Data, ModelFile, ModelOut, ReportOut, ReportRows, Threads
from foldwise.cli.options import reading_flags, with_flags

_Role = Annotated[str | None, Option(metavar="COL", help="If the column has another name than in the fit.")]


@with_flags(reading_flags)
def refit(
    model: ModelFile,
    data: Data,
    candidate: Annotated[str | None, Option(help="A name on the leaderboard.  [default: the chosen one]")] = None,
    out: ModelOut = Path("refit.fw"),
    report: ReportOut = None,
    report_rows: ReportRows = True,
    target: _Role = None,
    group: _Role = None,
    time: _Role = None,
    weight: _Role = None,
    threads: Threads = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Train a model again on a table, with no new search."""
    from foldwise.cli.fitting import Outputs
    from foldwise.cli.printing import print_json, print_refit
    from foldwise.cli.progress import reporting
    from foldwise.pipeline import load

    outputs = Outputs(out, report, report_rows, as_json)
    outputs.check([model, data])
    options |= {"target": target, "group": group, "time": time, "weight": weight}
    with reporting():
        again = load(model).refit(data, candidate, threads=threads, **options)
        outputs.write(again)
    if as_json:
        print_json(again.summary())
    else:
        print_refit(again.summary(), out, report)
