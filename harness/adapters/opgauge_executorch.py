"""The `executorch` backend through the Python bindings, for wheels without a runtime library."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import opgauge_worker as worker

CHANNEL = worker.take_stdio()
warnings.simplefilter("ignore")

import opgauge_program as program  # noqa: E402
from executorch.extension.pybindings import portable_lib  # noqa: E402
from opgauge_tensors import from_torch, is_passed, to_torch  # noqa: E402

OPERATORS = frozenset(portable_lib._get_operator_names())


def argument(declared: Any, given: worker.Tensor) -> Any:
    if not isinstance(declared, program.TensorSpec):
        return to_torch(given).item()
    return to_torch(given._replace(dim_order=tuple(range(len(given.sizes)))))


def load(request: worker.Request) -> worker.Execute:
    method = program.Method(request.program, request.method, request.weights)
    for name in set(method.operators) - OPERATORS:
        raise worker.UnsupportedError(f"no kernel is registered for operator {name}")
    options = {"data_map_buffer": request.weights} if request.weights else {}
    module = portable_lib._load_for_executorch_from_buffer(request.program, **options)

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        given = iter(inputs)
        declared = [method.values[slot] for slot in method.inputs]
        arguments = [argument(value, next(given)) if is_passed(value) else value for value in declared]
        return [from_torch(output) for output in module.run_method(request.method, arguments) if is_passed(output)]

    return execute


if __name__ == "__main__":
    portable_lib._unsafe_reset_threadpool(1)
    worker.serve(CHANNEL, f"ExecuTorch {sys.argv[1]} (Python bindings)", sorted(OPERATORS), load)
