"""Runs a graph, or a `.pte` program's instructions, with PyTorch's own functional operators.

PyTorch decides each result's dtype and shape, so it also checks what the program declares.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from opgauge._formats import graph as graphs
from opgauge._formats import pte
from opgauge._torch.devices import DefaultDevice
from opgauge._torch.operators import call_operator, split_slots
from opgauge._torch.tensors import CODES, allocate, from_torch, is_passed, placed, to_torch, view
from opgauge._worker import protocol as worker
from opgauge._worker.dtypes import byte_len

MOST_INSTRUCTIONS = 10_000_000

# Operators on numbers and sizes.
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
    "et_copy_index": lambda target, part, position: torch.cat([target[:position], part.unsqueeze(0)]),
}


# The one primitive whose result replaces its first argument.
COPY_INDEX = "executorch_prim::et_copy_index.tensor"


def primitive(name: str) -> Callable[..., Any] | None:
    namespace, _, rest = name.partition("::")
    is_one = namespace == "executorch_prim" or rest.startswith(("sym_", "_local"))
    return PRIMITIVES.get(rest.partition(".")[0]) if is_one else None


def fits(result: Any, declared: graphs.Declared | pte.TensorSpec) -> bool:
    is_within = result.dim() == len(declared.sizes) and result.numel() <= math.prod(declared.sizes)
    return CODES.get(result.dtype) == declared.dtype and (
        result.shape == declared.sizes or (declared.dynamic and is_within)
    )


class GraphInterpreter:
    def __init__(self, graph: graphs.Graph, device: str = "cpu") -> None:
        self.graph, self.device = graph, device
        self.values = {index: self.allocate(one) for index, one in graph.tensors.items() if one.data is not None}

    def allocate(self, declared: graphs.Declared) -> Any:
        return allocate(declared).to(self.device)

    def store(self, index: int, result: Any) -> None:
        """The next call gets a result in its declared layout; one that does not fit is kept as it is."""
        declared = self.graph.tensors[index]
        if result is None:
            result = self.allocate(declared)
        elif isinstance(result, torch.Tensor) and fits(result, declared):
            result = (
                allocate(declared._replace(sizes=tuple(result.shape), data=None)).copy_(result.cpu()).to(self.device)
            )
        self.values[index] = result

    def execute(self, inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        for index, given in zip(self.graph.inputs, inputs, strict=True):
            self.values[index] = placed(given, self.graph.tensors[index], self.device)[1]
        for name, arguments, results in self.graph.calls:
            args = graphs.read(arguments, self.values)
            if function := primitive(name):
                self.store(arguments[0].tensor if name == COPY_INDEX else results[0], function(*args))
                continue
            # A call with no operand makes its result there too.
            with contextlib.nullcontext() if self.device == "cpu" else DefaultDevice(self.device):
                made = call_operator(name, args, self.graph.tensors[results[0]].dtype if results else None)
            for index, result in zip(results, made, strict=bool(results)):
                self.store(index, result)
        return [from_torch(self.values[index]) for index in self.graph.outputs]


class PteInterpreter:
    def __init__(self, request: worker.Request) -> None:
        self.method = pte.Method(request.program, request.method, request.weights)
        if self.method.delegates:
            raise worker.UnsupportedError(f"the program needs the delegate {self.method.delegates[0]}")
        self.arenas = [bytearray(size) for size in self.method.arena_sizes]
        self.values = [self.tensor(spec) if isinstance(spec, pte.TensorSpec) else spec for spec in self.method.values]

    def tensor(self, spec: pte.TensorSpec) -> Any:
        size = byte_len(spec.dtype, spec.sizes)
        memory, offset = (self.arenas[spec.place[0]], spec.place[1]) if spec.place else (bytearray(size), 0)
        if spec.data:
            memory[offset : offset + size] = spec.data[0][spec.data[1] : spec.data[1] + size]
        return view(memory, offset, spec.dtype, spec.sizes, spec.dim_order)

    def store(self, index: int, result: Any) -> None:
        """Copies into planned memory, where views may be waiting; a result that does not fit is kept as it is."""
        spec = self.method.values[index]
        if not (spec.place and fits(result, spec)):
            self.values[index] = result
            return
        if spec.dynamic or self.values[index].shape != result.shape:
            self.values[index] = view(
                self.arenas[spec.place[0]], spec.place[1], spec.dtype, result.shape, spec.dim_order
            )
        self.values[index].copy_(result)

    def kernel(self, name: str, slots: tuple[int, ...]) -> None:
        function = primitive(name)
        if function and name == COPY_INDEX:
            self.store(slots[0], function(*(pte.read(self.values, slot) for slot in slots)))
        elif function:
            self.values[slots[-1]] = function(*(pte.read(self.values, slot) for slot in slots[:-1]))
        else:
            given, results = split_slots(self.method, name, slots)
            dtype = self.method.values[results[0]].dtype if results else None
            made = call_operator(name, [pte.read(self.values, slot) for slot in given], dtype)
            for slot, result in zip(results, made, strict=bool(results)):
                if result is not None:
                    self.store(slot, result)

    def execute(self, inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        for slot, given in zip(
            [slot for slot in self.method.inputs if is_passed(self.values[slot])], inputs, strict=True
        ):
            if isinstance(self.method.values[slot], pte.TensorSpec):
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
            if tag == pte.KERNEL:
                self.kernel(self.method.operators[first], second)
            elif tag == pte.MOVE:
                self.values[second] = self.values[first]
            elif tag == pte.JUMP_FALSE and not torch.as_tensor(self.values[first]).all():
                position = second
        raise RuntimeError("the method seems to loop for ever")
