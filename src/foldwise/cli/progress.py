"""Progress and warnings on stderr: a spinner on a terminal, and otherwise a line now and then."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from foldwise.runtime.kernels import on_compile

SECONDS_BETWEEN_LINES = 2.0

logger = logging.getLogger("foldwise")


class _Reporter(logging.Handler):
    def __init__(self, spinner: Progress) -> None:
        super().__init__()
        self._spinner = spinner
        self._task = spinner.add_task("Working", total=None)
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            self._print(message)
        elif not self._spinner.disable:
            self._spinner.update(self._task, description=message)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._print(message)

    def _print(self, message: str) -> None:
        self._last_line = time.monotonic()
        self._spinner.console.print(Text(message), soft_wrap=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show what the library logs while the block runs."""
    console = Console(stderr=True)
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=console, transient=True, disable=not console.is_interactive)
    reporter, level = _Reporter(spinner), logger.level
    logger.addHandler(reporter)
    logger.setLevel(logging.INFO)
    try:
        with spinner, on_compile(lambda: logger.warning("Compiling kernels for this machine; later runs skip this.")):
            yield
    finally:
        logger.removeHandler(reporter)
        logger.setLevel(level)
