"""Prints `found VERSION FOLDER` if the named package is installed, without importing it.

If the interpreter has a shared library, `libpython FILE` follows.
"""

import importlib.metadata
import importlib.util
import os
import sys
import sysconfig


def main(package: str) -> None:
    spec = importlib.util.find_spec(package)
    folders = list(spec.submodule_search_locations or []) if spec else []
    if not folders:
        return
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        version = "unknown"
    # A namespace package may have several folders; the one with the libraries matters.
    folders.sort(key=lambda folder: not os.path.isdir(os.path.join(folder, "lib")))
    print("found", version, folders[0])
    library = os.path.join(*(sysconfig.get_config_var(name) or "" for name in ("LIBDIR", "INSTSONAME")))
    if sysconfig.get_config_var("Py_ENABLE_SHARED") and os.path.isfile(library):
        print("libpython", library)


if __name__ == "__main__":
    main(sys.argv[1])
