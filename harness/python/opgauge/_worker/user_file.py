"""Loads the Python file that a user names as a backend."""

from __future__ import annotations

import difflib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType


def print_users_traceback(error: BaseException) -> None:
    """Leaves out the frames of opgauge and of the import machinery."""
    report = traceback.TracebackException.from_exception(error)
    package = str(Path(__file__).parents[1])
    ours = (package + os.sep, package + "_adapter.py", "<frozen ")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    sys.stderr.write("".join(report.format()))


def misspellings(module: ModuleType, hooks: Sequence[str]) -> list[str]:
    """A hook that the file lacks would be passed over in silence, so a name that is nearly its own is an error."""
    lacking = {hook.lower(): hook for hook in hooks if not hasattr(module, hook)}
    found = []
    for name, value in vars(module).items():
        # A class, a module or another's function has the name that its author gave it.
        is_foreign = isinstance(value, type) or getattr(value, "__module__", None) != module.__name__
        is_plain = isinstance(value, ModuleType) or (is_foreign and getattr(value, "__name__", None) == name)
        if not (is_plain or name.startswith("_") or name in hooks):
            found += [
                f"`{name}` is no hook; did you mean `{lacking[near]}`? If not, start its name with an underscore"
                for near in difflib.get_close_matches(name.lower(), lacking, 1, 0.8)
            ]
    return found


def import_file(path: str) -> ModuleType:
    """With its folder on the path, as a script's is. Exits if it raises an error."""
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
    return module


def load_file(path: str, hooks: Sequence[str], example: str) -> ModuleType:
    """Exits unless the file defines the first hook."""
    module = import_file(path)
    if not hasattr(module, hooks[0]):
        sys.exit(f"{path} does not define `{hooks[0]}`; it needs\n    {example}")
    for complaint in misspellings(module, hooks):
        sys.exit(f"{path}: {complaint}")
    return module
