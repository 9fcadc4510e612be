"""A graph as a PyTorch module, for the exporter."""

from __future__ import annotations

from typing import Any

import torch

from opgauge._formats import graph as graphs
from opgauge._formats.graph import Graph
from opgauge._torch.operators import call_operator
from opgauge._torch.tensors import DTYPES, allocate


def unset(declared: graphs.Declared) -> Any:
    """Stands for a result that its call was told to leave out."""
    return torch.zeros(declared.sizes, dtype=DTYPES[declared.dtype])


def as_module(graph: Graph) -> Any:
    """Constants and state become buffers."""
    read = {*graph.outputs, *(operand for call in graph.calls for operand in call.operands())}
    buffers = {
        index: allocate(declared).clone() for index, declared in graph.tensors.items() if declared.data is not None
    }

    def forward(self: Any, *inputs: Any) -> tuple[Any, ...]:
        values = {index: getattr(self, f"value{index}") for index in buffers}
        values.update(zip(graph.inputs, inputs, strict=True))
        for operator, arguments, results in graph.calls:
            dtype = graph.tensors[results[0]].dtype if results else None
            made = call_operator(operator, graphs.read(arguments, values), dtype, bool(read.intersection(results[1:])))
            for index, result in zip(results, made, strict=bool(results)):
                values[index] = unset(graph.tensors[index]) if result is None and index in read else result
        return tuple(values[index] for index in graph.outputs)

    module = type("Case", (torch.nn.Module,), {"forward": forward})()
    for index, buffer in buffers.items():
        module.register_buffer(f"value{index}", buffer)
    return module
