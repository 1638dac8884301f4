"""What `foldwise fit` and `foldwise demo` do around the pipeline."""

import json
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import typer

from foldwise import pipeline
from foldwise.cli.arguments import check_destination
from foldwise.cli.printing import print_json, print_summary
from foldwise.cli.progress import reporting
from foldwise.engines.warmup import compiling_ahead
from foldwise.errors import InputError
from foldwise.fitted.file import save_fitted
from foldwise.store.output import check_model, check_report

_INTERRUPTED = 130  # the shell's code for Ctrl-C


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


def fit_and_save(outputs: Outputs, inputs: list[Path], **options: Any) -> None:
    outputs.check(inputs)
    with reporting(), nullcontext() if options.get("models") else compiling_ahead():
        with redirect_stdout(sys.stderr):  # Guests print, and stdout is for the result.
            model = pipeline.fit(**options)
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


def parse_models(text: str) -> Any:
    """A name with a dot is a guest's class, and in JSON its value holds the class's arguments."""
    if not text.lstrip().startswith(("{", "[")):
        return [_guest(name, {}) if "." in name else name for name in map(str.strip, text.split(","))]
    try:
        models = json.loads(text)
    except json.JSONDecodeError as error:
        example = '{"boosting": {"max_leaves": [7, 31]}}'
        raise InputError(f"--models is not valid JSON: {error}. Write a grid like '{example}'.") from error
    if not isinstance(models, dict):
        return models
    return [_guest(name, value or {}) if "." in name else {name: value} for name, value in models.items()]


def has_guests(models: Any) -> bool:
    return isinstance(models, list) and any(hasattr(item, "fit") for item in models)


def _guest(name: str, arguments: Any) -> Any:
    try:
        found = resolve_name(name)
        if not (isinstance(found, type) and hasattr(found, "__sklearn_tags__")):
            raise TypeError("it is not a scikit-learn estimator")
        return found(**arguments)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The guest {name!r} cannot be made: {error}. Write one like lightgbm.LGBMClassifier."
        ) from error
