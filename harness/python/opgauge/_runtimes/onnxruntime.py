"""Runs an ONNX model on ONNX Runtime."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def run(model: bytes, inputs: list[Any]) -> list[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return list(session.run(None, {f"x{position}": array for position, array in enumerate(inputs)}))
