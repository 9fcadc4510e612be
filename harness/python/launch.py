"""Starts a worker: `python launch.py MODULE ARGUMENT...`, for a module of `opgauge._backends`."""

import importlib
import sys
import warnings

from opgauge._worker.protocol import take_stdio

if __name__ == "__main__":
    # First, as an import may print.
    channel = take_stdio()
    if sys.argv[1] != "function":
        warnings.simplefilter("ignore")
    importlib.import_module(f"opgauge._backends.{sys.argv[1]}").main(channel, sys.argv[2:])
