"""One HTML page from a fitted record, or from models that are fitted already. Nothing is fitted here."""

from foldwise.report.comparison import write_comparison
from foldwise.report.page import write_report

__all__ = ["write_comparison", "write_report"]
