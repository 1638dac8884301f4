"""One HTML page from a fitted record, or from models that are fitted already. Nothing is fitted here."""

from foldwise.report.comparison import write_comparison
from foldwise.report.page import report_page
from foldwise.report.rendering import Page

__all__ = ["Page", "report_page", "write_comparison"]
