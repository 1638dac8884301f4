"""One HTML page from a fitted record. Nothing is fitted here."""

from foldwise.report.page import write_report

__all__ = ["write_report"]
