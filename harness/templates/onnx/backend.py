"""An opgauge adapter for a runtime that loads ONNX models. `run` is all that it needs."""

from collections.abc import Callable
from typing import Any

import numpy
import onnx

KERNELS: dict[str, Callable[[Any], Any]] = {
    "Neg": numpy.negative,
    # This has a bug for opgauge to find. `numpy.maximum(x, 0)` fixes it.
    "Relu": lambda x: numpy.clip(x, 0, numpy.finfo(x.dtype).max),
}


def run(model: bytes, inputs: list[Any]) -> list[Any]:
    """Takes and gives NumPy arrays, in the order of the graph's inputs and outputs.

    Hand `model` to your runtime in place of all this. Raise NotImplementedError for a model that is out of scope; any
    other exception refuses it.
    """
    graph = onnx.load_from_string(model).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values.update(zip((declared.name for declared in graph.input), inputs, strict=True))
    for node in graph.node:
        if node.op_type not in KERNELS or values[node.input[0]].dtype != numpy.float32:
            raise NotImplementedError(f"only {', '.join(KERNELS)} in float32")
        values[node.output[0]] = KERNELS[node.op_type](values[node.input[0]])
    return [values[declared.name] for declared in graph.output]
