"""Lets the exporter find the programs that it runs, in an environment that was never activated."""

import importlib.util
import os
import sysconfig


def find_tools() -> None:
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    # ExecuTorch 1.0 would take any flatc on the path, of whatever version, before its own.
    package = importlib.util.find_spec("executorch")
    for folder in (package and package.submodule_search_locations) or []:
        flatc = os.path.join(folder, "data", "bin", "flatc")
        if os.access(flatc, os.X_OK):
            os.environ.setdefault("FLATC_EXECUTABLE", flatc)
