"""The `torch` backend: it runs a program's instructions with PyTorch's own functional operators.

PyTorch decides each result's dtype and shape, so it also checks what the program declares.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import opgauge_worker as worker

CHANNEL = worker.take_stdio()

import opgauge_program as program  # noqa: E402
import torch  # noqa: E402
from opgauge_dtypes import byte_len  # noqa: E402
from opgauge_operators import call_kernel  # noqa: E402
from opgauge_tensors import CODES, from_torch, is_passed, to_torch, view  # noqa: E402

MOST_INSTRUCTIONS = 10_000_000

# Operators on numbers, whose result replaces their last argument.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg truediv floordiv mod eq ge gt le lt".split()},
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "sym_float": float,
    "sym_int": int,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_ite": lambda condition, if_true, if_false: if_true if condition else if_false,
    "sym_size": lambda tensor, dim: tensor.size(dim),
    "sym_numel": lambda tensor: tensor.numel(),
    "_local_scalar_dense": lambda tensor: tensor.item(),
    "et_view": lambda tensor, sizes: tensor.view(sizes),
}


class Interpreter:
    def __init__(self, request: worker.Request) -> None:
        self.method = program.Method(request.program, request.method, request.weights)
        if self.method.delegates:
            raise worker.UnsupportedError(f"the program needs the delegate {self.method.delegates[0]}")
        self.arenas = [bytearray(size) for size in self.method.arena_sizes]
        self.values = [
            self.tensor(spec) if isinstance(spec, program.TensorSpec) else spec for spec in self.method.values
        ]

    def tensor(self, spec: program.TensorSpec) -> Any:
        size = byte_len(spec.dtype, spec.sizes)
        memory, offset = (self.arenas[spec.place[0]], spec.place[1]) if spec.place else (bytearray(size), 0)
        if spec.data:
            memory[offset : offset + size] = spec.data[0][spec.data[1] : spec.data[1] + size]
        return view(memory, offset, spec.dtype, spec.sizes, spec.dim_order)

    def store(self, index: int, result: Any) -> None:
        """Copies into planned memory, where views may be waiting; a result that does not fit is kept as it is."""
        spec = self.method.values[index]
        fits = result.shape == spec.sizes or (
            spec.dynamic and result.dim() == len(spec.sizes) and result.numel() <= math.prod(spec.sizes)
        )
        if not (spec.place and fits and CODES.get(result.dtype) == spec.dtype):
            self.values[index] = result
            return
        if spec.dynamic or self.values[index].shape != result.shape:
            self.values[index] = view(
                self.arenas[spec.place[0]], spec.place[1], spec.dtype, result.shape, spec.dim_order
            )
        self.values[index].copy_(result)

    def kernel(self, name: str, slots: tuple[int, ...]) -> None:
        base = name.partition("::")[2].partition(".")[0]
        if base == "et_copy_index":
            target, part, position = (program.read(self.values, slot) for slot in slots)
            self.store(slots[0], torch.cat([target[:position], part.unsqueeze(0)]))
        elif base in PRIMITIVES and (name.startswith("executorch_prim::") or base.startswith(("sym_", "_local"))):
            self.values[slots[-1]] = PRIMITIVES[base](*(program.read(self.values, slot) for slot in slots[:-1]))
        else:
            for slot, result in call_kernel(self.method, self.values, name, slots):
                self.store(slot, result)

    def execute(self, inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        for slot, given in zip(
            [slot for slot in self.method.inputs if is_passed(self.values[slot])], inputs, strict=True
        ):
            if isinstance(self.method.values[slot], program.TensorSpec):
                self.store(slot, to_torch(given))
            else:
                self.values[slot] = to_torch(given).item()
        for chain in self.method.chains:
            self.run(chain)
        return [from_torch(self.values[slot]) for slot in self.method.outputs if is_passed(self.values[slot])]

    def run(self, chain: list[tuple[int, int, Any]]) -> None:
        position = 0
        for _ in range(MOST_INSTRUCTIONS):
            if position == len(chain):
                return
            tag, first, second = chain[position]
            position += 1
            if tag == program.KERNEL:
                self.kernel(self.method.operators[first], second)
            elif tag == program.MOVE:
                self.values[second] = self.values[first]
            elif tag == program.JUMP_FALSE and not torch.as_tensor(self.values[first]).all():
                position = second
        raise RuntimeError("the method seems to loop for ever")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    worker.serve(CHANNEL, f"PyTorch {torch.__version__}", [], lambda request: Interpreter(request).execute)
