"""One self-contained page about a training run, and its figures as files."""

from mvfa.report.page import rebuild_report, write_report

__all__ = ["rebuild_report", "write_report"]
