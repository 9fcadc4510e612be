"""Each runtime as an `onnx:FILE` adapter. A finding's script starts with the same source, so none imports opgauge."""
