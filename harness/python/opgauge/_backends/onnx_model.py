"""The `openvino`, `tvm` and `onnx:FILE` backends: a function `run(model, inputs)` gives the outputs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import io
import os
import sys
from types import ModuleType
from typing import Any

from opgauge._worker import protocol as worker
from opgauge._worker.dtypes import NAMES
from opgauge._worker.memory import poison_new_memory
from opgauge._worker.user_file import load_file, print_users_traceback
from opgauge_adapter import outputs_to_wire

FORMAT = "onnx"
EXAMPLE = "def run(model, inputs): ..."
# For each package: its title, and what is slow to import.
RUNTIMES = {"openvino": ("OpenVINO", "openvino"), "tvm": ("TVM", "tvm.relax.frontend.onnx")}


def array_of(tensor: worker.Tensor) -> Any:
    import numpy

    if NAMES[tensor.dtype] == "bfloat16" and "ml_dtypes" not in sys.modules:
        raise NotImplementedError("NumPy needs the package ml_dtypes for bf16")
    return numpy.frombuffer(tensor.data, NAMES[tensor.dtype]).reshape(tensor.sizes).copy()


def load(adapter: ModuleType, is_users: bool, request: worker.Request) -> worker.Execute:
    if request.format != FORMAT:
        raise worker.UnsupportedError("it takes only ONNX models")
    poison_new_memory(request.poison)

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            # TVM prints each node that it fails on.
            with contextlib.redirect_stdout(sys.stdout if is_users else io.StringIO()):
                outputs = adapter.run(request.program, [array_of(tensor) for tensor in inputs])
        except Exception as error:
            # ONNX Runtime has a class of its own for a missing kernel.
            if isinstance(error, NotImplementedError) or type(error).__name__ == "NotImplemented":
                raise worker.UnsupportedError(str(error).strip() or "not implemented") from error
            if is_users:
                print_users_traceback(error)
            raise RuntimeError(f"{type(error).__name__}: {str(error).strip()}") from error
        return outputs_to_wire(outputs)

    return execute


def main(channel: worker.Channel, arguments: list[str]) -> None:
    """The argument is the user's file, or `--` and a package."""
    # Where it cannot be imported, OpenVINO sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("numpy")
    except ImportError:
        sys.exit(f"{sys.executable} has no NumPy. Install it with\n    pip install numpy")
    with contextlib.suppress(ImportError):
        importlib.import_module("ml_dtypes")
    if is_users := len(arguments) == 1:
        adapter, name = load_file(arguments[0], ["run"], EXAMPLE), os.path.basename(arguments[0])
        try:
            inspect.signature(adapter.run).bind(b"", [])
        except TypeError as error:
            sys.exit(f"{arguments[0]}: `run` cannot be called ({error}); it must be\n    {EXAMPLE}")
    else:
        adapter = importlib.import_module(f"opgauge._runtimes.{arguments[1]}")
        title, slow = RUNTIMES[arguments[1]]
        importlib.import_module(slow)
        name = f"{title} {sys.modules[arguments[1]].__version__.partition('-')[0]}"
    worker.serve(channel, worker.Worker(name, functools.partial(load, adapter, is_users), formats=[FORMAT]))
