"""Runs an ONNX model on OpenVINO's CPU plugin."""

import functools
import re
import sys
from typing import Any

# The converter, which the package would import, sends telemetry.
sys.modules["openvino.tools"] = None  # type: ignore[assignment]

# By default it would compute in bf16 where the CPU has that.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": 1}
LACKING = re.compile(
    r"unsupported|not (yet )?(supported|implemented)|(n't|not|only) support|supports only|no conversion", re.I
)


@functools.cache
def core() -> Any:
    import openvino

    return openvino.Core()


@functools.lru_cache(maxsize=2)
def compiled(model: bytes) -> Any:
    """An error is given and not raised, so that it is kept too."""
    try:
        return core().compile_model(core().read_model(model), "CPU", SETTINGS)
    except RuntimeError as error:
        return error


def execute(model: bytes, inputs: list[Any]) -> list[Any]:
    import openvino

    if isinstance(compiled(model), Exception):
        raise compiled(model)
    request = compiled(model).create_infer_request()
    for port in compiled(model).inputs:
        # An input that is also an output has both names.
        array = inputs[int(min(port.get_names(), key=lambda name: name[0] != "x")[1:])]
        tensor = openvino.Tensor(port.get_element_type(), openvino.Shape(list(array.shape)))
        tensor.data[...] = array.view(tensor.data.dtype)
        request.set_tensor(port, tensor)
    request.infer()
    outputs = []
    for tensor in request.output_tensors:
        array = tensor.data.copy()
        if tensor.element_type == openvino.Type.bf16:
            import ml_dtypes

            array = array.view(ml_dtypes.bfloat16)
        outputs.append(array)
    return outputs


def run(model: bytes, inputs: list[Any]) -> list[Any]:
    try:
        return execute(model, inputs)
    except RuntimeError as error:
        # The reason follows a chain of places in the source.
        lines = [line for line in str(error).splitlines() if line.strip() and "Exception from" not in line]
        lines = lines[next((at + 1 for at, line in enumerate(lines) if line.endswith("with a message:")), 0) :]
        reason = " ".join(
            re.sub(r" failed at \S+:\d+:|While validating .*|Summary:|-- .*", "", line).strip() for line in lines
        )
        raise (NotImplementedError if LACKING.search(reason) else RuntimeError)(reason) from None
