"""Runs an ONNX model on TVM: Relax's importer, and LLVM for the CPU."""

import functools
import os
import re
from typing import Any

os.environ["TVM_NUM_THREADS"] = "1"

# How it says that it lacks an operator, a dtype or an output.
LACKING = re.compile(
    r"unsupported|not (yet |currently )?(supported|implemented)|(not|only) (currently )?support|only applies to"
    r"|requires .* dtype|cannot decide m.._value|missing outputs|cannot emit this|unknown intrinsic|for Relax frontend",
    re.I,
)


@functools.lru_cache(maxsize=2)
def compiled(model: bytes) -> Any:
    """An error is given and not raised, so that it is kept too."""
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    try:
        module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load_from_string(model)))
        return tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    except Exception as error:
        return error


def run(model: bytes, inputs: list[Any]) -> list[Any]:
    import tvm

    try:
        if isinstance(compiled(model), Exception):
            raise compiled(model)
        results = compiled(model)["main"](*map(tvm.runtime.tensor, inputs))
    except Exception as error:
        if LACKING.search(str(error)):
            raise NotImplementedError(str(error)) from error
        raise
    return [result.numpy() for result in ([results] if hasattr(results, "numpy") else results)]
