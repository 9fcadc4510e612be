"""What the package raises."""

from __future__ import annotations

from typing import Any


class Error(ValueError):
    """The check could not be done, as when the reference cannot be traced."""

    __module__ = "opgauge"


class ReportedError(AssertionError):
    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


class Mismatch(ReportedError):
    """The kernel has findings. `report` is the JSON report."""

    __module__ = "opgauge"


class Undecided(ReportedError):
    """Too few cases could be judged for a pass to mean anything. `report` is the JSON report."""

    __module__ = "opgauge"
