"""An `onnx:FILE` adapter that runs nothing. It refuses a model that ONNX's own checker does not take."""

import onnx


def run(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    raise NotImplementedError("the model is valid")
