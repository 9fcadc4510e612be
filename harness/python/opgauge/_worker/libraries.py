"""The shared libraries that this process has loaded. It needs only the standard library."""

import ctypes
import os
import sys


def loaded_libraries() -> set[str]:
    if sys.platform == "darwin":
        system = ctypes.CDLL(None)
        system._dyld_get_image_name.restype = ctypes.c_char_p
        names = map(system._dyld_get_image_name, range(system._dyld_image_count()))
        return {os.fsdecode(name) for name in names if name}
    if not os.path.exists("/proc/self/maps"):
        return set()
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.find("/") : -1] for line in maps if ".so" in line}
