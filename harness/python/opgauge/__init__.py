"""Checks a kernel against a PyTorch function, with no tolerance to choose.

`check` tests one kernel, `define` makes a function an operator for the `opgauge` command, and
`opgauge.testing.tests` makes pytest tests of a whole backend.
"""

from opgauge._check import check
from opgauge._define import define
from opgauge._errors import Error, Mismatch, Undecided

__all__ = ["Error", "Mismatch", "Undecided", "check", "define"]
