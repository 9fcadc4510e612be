"""Loads the Python file that a user names as a backend."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType


def print_users_traceback(error: BaseException) -> None:
    """Leaves out the frames of opgauge and of the import machinery."""
    report = traceback.TracebackException.from_exception(error)
    ours = (str(Path(__file__).parents[2]) + os.sep, "<frozen ")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    sys.stderr.write("".join(report.format()))


def load_file(path: str, needed: str, example: str) -> ModuleType:
    """Imports a file, with its folder on the path as a script's is. Exits unless it defines `needed`."""
    sys.path.insert(1, os.path.dirname(os.path.abspath(path)))
    loader = importlib.machinery.SourceFileLoader("opgauge_backend", os.path.abspath(path))
    spec = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        # Not through cached bytecode, which misses an edit made within the second.
        exec(loader.source_to_code(loader.get_data(loader.path), loader.path), module.__dict__)
    except Exception as error:
        print_users_traceback(error)
        sys.exit(1)
    if not hasattr(module, needed):
        sys.exit(f"{path} does not define `{needed}`; it needs\n    {example}")
    return module
