"""How a fit shows its progress in a notebook, and how a `Model` and an `Audit` show themselves."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from foldwise.fitted.leaderboard import NAMED, LeaderboardRow, Ranking
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Setup
from foldwise.models.finding import listed
from foldwise.runtime.kernels import on_compile
from foldwise.table.target import Target

_SHOWN_CANDIDATES = 10

logger = logging.getLogger("foldwise")


class _ProgressLine(logging.Handler):
    """One line under the cell, which changes as the work goes on and is gone at the end."""

    def __init__(self) -> None:
        super().__init__()
        display = sys.modules["IPython.display"].display
        self._output, self.note = display({"text/plain": ""}, raw=True, display_id=True), ""

    def show(self, text: str) -> None:
        self._output.update({"text/plain": text}, raw=True)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.show(record.getMessage() + self.note)
        else:
            print(record.getMessage(), file=sys.stderr)


@contextmanager
def cell_progress() -> Iterator[None]:
    """Does nothing outside a notebook, or for a user who has set up logging."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if not hasattr(shell, "kernel") or logger.hasHandlers() or logger.level:
        yield
        return
    line = _ProgressLine()

    def note_compiling() -> None:
        line.note = " (compiling kernels for this machine; later runs skip this)"
        logger.info("Working")

    logger.addHandler(line)
    logger.setLevel(logging.INFO)
    try:
        with on_compile(note_compiling):
            yield
    finally:
        logger.removeHandler(line)
        logger.setLevel(logging.NOTSET)
        line.show("")


def model_line(fitted: Fitted) -> str:
    target, ranking = fitted.target, fitted.results.ranking
    rivals = sum(_standing(row, ranking) == "tied" for row in ranking.leaderboard)
    # A baseline that is asked for by name is marked as tied, whatever the search found.
    is_tied = ranking.choice.tied and not (ranking.prefer == NAMED and ranking.choice is ranking.baseline)
    tie = f", tied with {rivals} other{'s' * (rivals > 1)}," if rivals and is_tied else ""
    return f"<foldwise.Model: {ranking.chosen}{tie} for {target.name!r} ({target.task}), {_scores(fitted)}>"


def model_html(fitted: Fitted) -> str:
    from foldwise.families import BASELINE
    from foldwise.report.verdict import verdict_of

    target, setup, ranking = fitted.target, fitted.results.setup, fitted.results.ranking
    rows = [
        [row.name, _score(row.cv_mean), _score(row.cv_se), _standing(row, ranking)]
        for index, row in enumerate(ranking.leaderboard)
        if index < _SHOWN_CANDIDATES or row is ranking.choice or row.family == BASELINE
    ]
    details = ranking.verdict
    if ends := (fitted.results.test_intervals or {}).get(setup.metric):
        details += f" The test score's 95% interval is {_score(ends[0])} to {_score(ends[1])}."
    if (threshold := fitted.decision.rule.threshold) is not None:
        details += f" It answers {target.classes[target.positive].item()!r} above a probability of {threshold:.4g}."
    heading = f"for {target.name!r} ({target.task}): {_scores(fitted)}"
    headings = ["model", f"cross-validated {setup.metric}", "standard error", ""]
    return _cell("Model", heading, headings, rows, setup, verdict=verdict_of(fitted), details=details)


def _standing(row: LeaderboardRow, ranking: Ranking) -> str:
    if row is ranking.choice:
        return "chosen"
    return "held back" if row.name in ranking.held_back else "tied" * row.tied


def audit_html(target: Target, setup: Setup) -> str:
    types, task = setup.types, str(target.task)
    rows = [[kind, listed([name for name in types if types[name] == kind])] for kind in sorted(set(types.values()))]
    if target.is_binary:
        task += f", positive class {target.classes[target.positive].item()!r}"
    sizes = f"{setup.training_rows:,} rows to train and {setup.test_rows:,} to test"
    heading = f"of {target.name!r} ({task}): a {setup.split} split, {sizes}"
    return _cell("Audit", heading, ["type", "columns"], rows, setup)


def _cell(name: str, heading: str, headings: list[str], rows: list[list[str]], setup: Setup, **more: object) -> str:
    from jinja2 import Environment, PackageLoader

    findings = [[one.kind, one.action, one.message, one.overrule] for one in setup.findings]
    template = Environment(loader=PackageLoader("foldwise.pipeline"), autoescape=True, trim_blocks=True).get_template(
        "cell.html"
    )
    return template.render(name=name, heading=heading, headings=headings, rows=rows, findings=findings, **more)


def _score(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def _scores(fitted: Fitted) -> str:
    setup, choice, test = fitted.results.setup, fitted.results.ranking.choice, fitted.results.test
    scores = f"{setup.metric} {_score(choice.cv_mean)} +/- {_score(choice.cv_se)} in cross-validation"
    if fitted.decision.shift is not None:
        scores += " before the move to another prevalence"
    tested = (test or {}).get(setup.metric)
    return scores if tested is None else f"{scores}, {_score(tested)} on {setup.test_rows:,} test rows"
