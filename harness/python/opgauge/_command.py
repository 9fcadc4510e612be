"""Finds the `opgauge` command that came with this package."""

from __future__ import annotations

import importlib.metadata
import os
import shutil

from opgauge._errors import Error


def command() -> str:
    """`OPGAUGE` overrides it. The environment need not be activated."""
    if named := os.environ.get("OPGAUGE"):
        return os.path.abspath(named) if os.sep in named else named
    for distribution in importlib.metadata.distributions(name="opgauge"):
        for file in distribution.files or []:
            if file.name == "opgauge" and os.path.isfile(path := str(file.locate())):
                return os.path.normpath(path)
    if found := shutil.which("opgauge"):
        return found
    raise Error("the opgauge command is not installed; name it in the variable OPGAUGE")
