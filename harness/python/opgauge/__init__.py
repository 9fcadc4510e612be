"""The Python side of opgauge: the workers for ExecuTorch, PyTorch, delegates and `python:FILE`."""
