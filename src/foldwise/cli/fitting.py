"""What `foldwise fit` and `foldwise demo` do around the pipeline."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import typer

from foldwise import pipeline
from foldwise.cli.flags import check_destination
from foldwise.cli.printing import print_json, print_summary
from foldwise.cli.progress import reporting
from foldwise.engines.warmup import compiling_ahead
from foldwise.errors import InputError
from foldwise.fitted.file import save_fitted
from foldwise.store.output import check_model, check_report

_INTERRUPTED = 130  # the shell's code for Ctrl-C
_MEASURES = (
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity", "concave points"),
    *("symmetry", "fractal dimension"),
)


@dataclass(frozen=True)
class Outputs:
    model: Path | None
    report: Path | None
    report_rows: bool
    as_json: bool

    def check(self, inputs: list[Path]) -> None:
        for path in filter(None, [self.model, self.report]):
            check_destination(path, inputs)
        if self.model and self.report and self.model.resolve() == self.report.resolve():
            raise InputError(f"The model and the report would both go to {self.model}. Give them different names.")
        if self.model:
            check_model(self.model)
        if self.report:
            check_report(self.report)

    def write(self, model: pipeline.Model) -> None:
        if self.model:
            save_fitted(model.fitted, self.model)  # not `save`, whose note the summary gives
        if self.report:
            model.report(self.report, rows=self.report_rows)


def fit_and_save(outputs: Outputs, inputs: list[Path], fit: Callable[[], pipeline.Model], all_families: bool) -> None:
    """With `all_families`, spare cores compile their kernels ahead."""
    outputs.check(inputs)
    with reporting(), compiling_ahead() if all_families else nullcontext():
        with redirect_stdout(sys.stderr):  # Guests print, and stdout is for the result.
            model = fit()
        is_partial = any(finding.kind == "interrupted" for finding in model.fitted.results.setup.findings)
        if is_partial:
            outputs = replace(outputs, model=_unused(outputs.model), report=_unused(outputs.report))
        outputs.write(model)
    if outputs.as_json:
        print_json(model.summary())
    else:
        print_summary(model.summary(), outputs.model, outputs.report)
    if is_partial:
        raise typer.Exit(_INTERRUPTED)


def _unused(path: Path | None) -> Path | None:
    """The result of an interrupted run replaces no earlier one."""
    if path is None or not path.exists():
        return path
    others = (path.with_stem(f"{path.stem}-interrupted-{number}") for number in count(1))
    return next(other for other in others if not other.exists())


def demo_table() -> pl.DataFrame:
    """scikit-learn's Wisconsin breast cancer data. Importing that library would take as long as the whole demo."""
    package = find_spec("sklearn")
    assert package and package.origin
    heading, *lines = (Path(package.origin).parent / "datasets/data/breast_cancer.csv").read_text("utf-8").splitlines()
    *measured, codes = np.loadtxt(lines, delimiter=",").T
    names = [form.format(measure) for form in ("mean {}", "{} error", "worst {}") for measure in _MEASURES]
    labels = np.take(heading.split(",")[2:], codes.astype(int))
    return pl.DataFrame(dict(zip(names, measured, strict=True)) | {"diagnosis": labels})
