"""Progress in a notebook: one line under the cell, which changes as the work goes on and is gone at the end."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from foldwise.runtime.kernels import on_compile

logger = logging.getLogger("foldwise")


class _Line(logging.Handler):
    def __init__(self, display: Any) -> None:
        super().__init__()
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
    line = _Line(sys.modules["IPython.display"].display)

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
