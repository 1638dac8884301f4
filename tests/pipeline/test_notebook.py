import logging
import sys
from types import SimpleNamespace

import polars as pl
import pytest

import foldwise as fw
from foldwise.pipeline.notebook import cell_progress
from foldwise.runtime.kernels import kernel


def test_an_audit_shows_its_findings_as_text():
    table = pl.DataFrame({"<b>id": range(100), "size": [row * 7 % 11 for row in range(100)], "y": [0, 1] * 50})
    shown = fw.audit(table, "y")._repr_html_()
    assert "keep=[&#39;&lt;b&gt;id&#39;]" in shown
    assert "<b>id" not in shown


def test_progress_is_one_line_that_goes_and_warnings_stay(monkeypatch, capsys):
    logger, lines = logging.getLogger("foldwise"), []
    output = SimpleNamespace(update=lambda content, raw: lines.append(content["text/plain"]))
    monkeypatch.setattr(logger, "propagate", False)  # to pytest's handlers
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "level", logging.NOTSET)
    with cell_progress():
        assert not logger.handlers
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: output))
    with cell_progress():
        logger.info("Reading")
        logger.warning("Mind this")
        kernel(lambda: 0)()
    compiling = "Working (compiling kernels for this machine; later runs skip this)"
    assert (lines, capsys.readouterr().err) == (["Reading", compiling, ""], "Mind this\n")
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)


def test_a_mistake_shows_as_its_message_alone():
    with pytest.raises(fw.InputError, match="absent") as caught:
        fw.audit(pl.DataFrame({"size": [1, 2], "y": [0, 1]}), "absent")
    assert caught.value._render_traceback_() == [f"InputError: {caught.value}"]
