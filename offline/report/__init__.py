"""The audit's report: one HTML file, with its numbers and figures saved beside it."""

from .write import RESULTS_FORMAT, ReportSettings, write_report

__all__ = ["RESULTS_FORMAT", "ReportSettings", "write_report"]
