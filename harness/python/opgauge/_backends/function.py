"""The `python:FILE` backend: the file's function `run(program, inputs)` gives the outputs."""

from __future__ import annotations

import functools
import os
from types import ModuleType

from opgauge._worker import protocol as worker
from opgauge._worker.user_file import load_file, print_users_traceback
from opgauge_adapter import Program, from_wire, outputs_to_wire

# The operators that change an argument, which may be state.
STATEFUL = {
    "aten::copy_",
    "aten::index_put_",
    "aten::_native_batch_norm_legit.out",
    "executorch_prim::et_copy_index.tensor",
    "llama::sdpa_with_kv_cache.out",
    "llama::update_cache.out",
    "llama::update_cache_with_indices.out",
}


def load(adapter: ModuleType, request: worker.Request) -> worker.Execute:
    program = Program(request.program)
    program.method, program.weights = request.method, request.weights
    if len(request.executions) > 1 and STATEFUL & set(program.operators):
        raise worker.UnsupportedError("a function cannot keep state from one execution to the next")

    def check_fallback() -> None:
        if program.fell_back and not request.may_fall_back:
            raise worker.UnsupportedError("it fell back to other kernels")

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            outputs = adapter.run(program, [from_wire(tensor) for tensor in inputs])
        except NotImplementedError as error:
            raise worker.UnsupportedError(str(error) or "not implemented") from error
        except Exception as error:
            check_fallback()
            reason = f"{type(error).__name__}: {error}"
            print_users_traceback(error)
            raise RuntimeError(reason) from error
        check_fallback()
        return outputs_to_wire(outputs)

    return execute


def main(channel: worker.Channel, arguments: list[str]) -> None:
    """The argument is the user's file."""
    adapter = load_file(arguments[0], ["run"], "def run(program, inputs): ...")
    names = [name if "::" in name else f"aten::{name}" for name in getattr(adapter, "OPERATORS", [])]
    worker.serve(channel, worker.Worker(os.path.basename(arguments[0]), functools.partial(load, adapter), names))
