"""The `executorch` backend through the Python bindings, for wheels without a runtime library."""

from __future__ import annotations

import contextlib
import functools
import importlib
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from executorch.extension.pybindings import portable_lib

from opgauge._formats import pte
from opgauge._torch.tensors import from_torch, is_passed, to_torch
from opgauge._worker import protocol as worker

# The bindings put arenas on the heap, where a kernel's overrun would crash some later case.
ARENA_SLACK = 1 << 16


def load_kernels(has_llm: bool) -> None:
    """Registers the wheel's quantized kernels, and perhaps those of language models, which take seconds."""
    for module in ["kernels.quantized", *(["extension.llm.custom_ops.custom_ops"] if has_llm else [])]:
        # Without them, a program that needs one is unsupported.
        with contextlib.suppress(ImportError, OSError, AssertionError):
            importlib.import_module(f"executorch.{module}")


@functools.cache
def operators() -> frozenset[str]:
    return frozenset(portable_lib._get_operator_names())


def as_if_row_major(tensor: worker.Tensor) -> worker.Tensor:
    return tensor._replace(dim_order=tuple(range(len(tensor.sizes))))


def open_method(request: worker.Request) -> Callable[[list[Any]], Any]:
    if request.weights is None:
        # Not the module interface, which in 1.0 aborts on an input of rank 0.
        method: Callable[[list[Any]], Any] = (
            portable_lib._load_program_from_buffer(request.program).load_method(request.method).call
        )
        return method
    # Every release takes weights by path. They are mapped, so the files can go at once.
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "program.pte"), Path(folder, "program.ptd")]
        paths[0].write_bytes(request.program)
        paths[1].write_bytes(request.weights)
        return functools.partial(portable_lib._load_for_executorch(*map(str, paths)).run_method, request.method)


def load(request: worker.Request) -> worker.Execute:
    method = pte.Method(request.program, request.method, request.weights)
    for name in set(method.operators) - operators():
        raise worker.UnsupportedError(f"no kernel is registered for operator {name}")
    for name in set(method.delegates) - set(portable_lib._get_registered_backend_names()):
        raise worker.DelegateMissingError(f"the delegate {name} is not registered")
    request.program = method.with_larger_arenas(ARENA_SLACK)
    run = open_method(request)

    def call(inputs: Iterable[worker.Tensor]) -> list[worker.Tensor]:
        given, arguments = map(to_torch, inputs), []
        for declared in (method.values[slot] for slot in method.inputs):
            if isinstance(declared, pte.TensorSpec):
                arguments.append(next(given))
            else:
                arguments.append(next(given).item() if is_passed(declared) else declared)
        return [from_torch(output) for output in run(arguments) if is_passed(output)]

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            # Some releases abort on the strides of an empty tensor, which say nothing anyway.
            return call(tensor if tensor.data else as_if_row_major(tensor) for tensor in inputs)
        except RuntimeError as error:
            if "should be contiguous" not in str(error):
                raise
        # Bindings that turn down other strides copy the bytes as they are, which is the order wanted.
        return call(map(as_if_row_major, inputs))

    return execute


def main(channel: worker.Channel, arguments: list[str]) -> None:
    """The arguments are ExecuTorch's version, and perhaps `llm`."""
    load_kernels("llm" in arguments[1:])
    portable_lib._unsafe_reset_threadpool(1)
    worker.serve(channel, worker.Worker(f"ExecuTorch {arguments[0]} (Python bindings)", load, sorted(operators())))
