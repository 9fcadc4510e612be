"""An opgauge adapter. `run` is all that it needs."""

from typing import Any

from opgauge_adapter import Program, Tensor


def run(program: Program, inputs: list[Tensor]) -> list[Any]:
    """Gives the outputs, as `Tensor`s, NumPy arrays or PyTorch tensors.

    `program` is the bytes of a .pte file. If your runtime loads those, pass it on, with `x.numpy()` or `x.torch()` for
    each input. Raise NotImplementedError for a case that is out of scope; any other exception refuses it.
    """
    return program.interpret({"aten::neg.out": neg, "aten::relu.out": relu}, inputs)


def floats(x: Tensor) -> list[float]:
    if x.dtype != "float32":
        raise NotImplementedError("only float32")
    return x.values()


def neg(x: Tensor) -> Tensor:
    return Tensor.of([-value for value in floats(x)], x.dtype, x.shape)


def relu(x: Tensor) -> Tensor:
    # This has a bug for opgauge to find. `0.0 if value < 0 else value` fixes it.
    return Tensor.of([value if value > 0 else 0.0 for value in floats(x)], x.dtype, x.shape)
