"""The `python:FILE` backend: the file's function `run(program, inputs)` gives the outputs."""

from __future__ import annotations

import os
import sys

import opgauge_worker as worker

CHANNEL = worker.take_stdio()

from opgauge_adapter import Program, from_wire, to_wire  # noqa: E402
from opgauge_user import load_file, print_users_traceback  # noqa: E402

ADAPTER = load_file(sys.argv[1], "run", "def run(program, inputs): ...")
# The operators that change an argument, which may be state.
STATEFUL = {
    "aten::copy_",
    "aten::index_put_",
    "aten::_native_batch_norm_legit.out",
    "executorch_prim::et_copy_index.tensor",
}


def load(request: worker.Request) -> worker.Execute:
    program = Program(request.program)
    program.method, program.weights = request.method, request.weights
    if len(request.executions) > 1 and STATEFUL & set(program.operators):
        raise worker.UnsupportedError("a function cannot keep state from one execution to the next")

    def check_fallback() -> None:
        if program.fell_back and not request.may_fall_back:
            raise worker.UnsupportedError("it fell back to other kernels")

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            outputs = ADAPTER.run(program, [from_wire(tensor) for tensor in inputs])
        except NotImplementedError as error:
            raise worker.UnsupportedError(str(error) or "not implemented") from error
        except Exception as error:
            check_fallback()
            reason = f"{type(error).__name__}: {error}"
            print_users_traceback(error)
            raise RuntimeError(reason) from error
        check_fallback()
        return [to_wire(output) for output in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]

    return execute


if __name__ == "__main__":
    names = [name if "::" in name else f"aten::{name}" for name in getattr(ADAPTER, "OPERATORS", [])]
    worker.serve(CHANNEL, os.path.basename(sys.argv[1]), names, load)
