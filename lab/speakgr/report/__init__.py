"""Results become tables and figures."""

from speakgr.report.page import write_report

__all__ = ["write_report"]
