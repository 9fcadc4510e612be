"""A graph as a PyTorch module, for the exporter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from opgauge._formats import graph as graphs
from opgauge._formats.graph import Call, Graph
from opgauge._torch.operators import call_operator
from opgauge._torch.tensors import DTYPES, allocate

# For some operators, a function to call in their place. It gives the first result.
Spellings = Mapping[str, Callable[..., Any]]


def unset(declared: graphs.Declared) -> Any:
    """Stands for a result that its call was told to leave out."""
    return torch.zeros(declared.sizes, dtype=DTYPES[declared.dtype])


def branches(graph: Graph) -> dict[int, list[Call | None]]:
    """For each choice that becomes a `cond`, by its result: the call that only each of its branches needs."""
    if not (graph.export and graph.export.control_flow):
        return {}
    reads = [*graph.outputs, *(operand for call in graph.calls for operand in call.operands())]
    private = {
        call.results[0]: call for call in graph.calls if len(call.results) == 1 and reads.count(call.results[0]) == 1
    }
    choices: dict[int, list[Call | None]] = {}
    for call in (call for call in graph.calls if call.operator == "aten::where.self_out"):
        condition, *sides = call.operands()
        types = {(graph.tensors[index].dtype, graph.tensors[index].sizes) for index in sides}
        if not graph.tensors[condition].sizes and len(types) == 1:
            choices[call.results[0]] = [None if side in choices else private.get(side) for side in sides]
    return choices


def as_module(graph: Graph, spellings: Spellings | None = None) -> Any:
    """Constants and state become buffers. With `spellings` it is for a quantizer, which wants parameters."""
    read = {*graph.outputs, *(operand for call in graph.calls for operand in call.operands())}
    choices = branches(graph)
    moved = {call.results[0] for sides in choices.values() for call in sides if call}
    buffers = {
        index: allocate(declared).clone()
        for index, declared in graph.tensors.items()
        if declared.source in ("constant", "state")
    }

    def run(call: Call, values: dict[int, Any]) -> None:
        operator, arguments, results = call
        args, wants_all = graphs.read(arguments, values), bool(read.intersection(results[1:]))
        if spellings and operator in spellings and not wants_all:
            values[results[0]] = spellings[operator](*args)
            return
        made = call_operator(operator, args, graph.tensors[results[0]].dtype if results else None, wants_all)
        for index, result in zip(results, made, strict=bool(results)):
            values[index] = unset(graph.tensors[index]) if result is None and index in read else result

    def choose(call: Call, values: dict[int, Any]) -> None:
        condition, *ends = call.operands()
        sides = list(zip(ends, choices[call.results[0]], strict=True))
        needed = sorted({index for end, own in sides for index in (own.operands() if own else [end])})

        def branch(end: int, own: Call | None) -> Callable[..., Any]:
            def evaluate(*operands: Any) -> tuple[Any]:
                inner = dict(zip(needed, operands, strict=True))
                if own:
                    run(own, inner)
                return (inner[end] if own else inner[end].clone(),)

            return evaluate

        operands = tuple(values[index] for index in needed)
        cond = torch.ops.higher_order.cond
        values[call.results[0]] = cond(values[condition], *(branch(*side) for side in sides), operands)[0]

    def forward(self: Any, *inputs: Any) -> tuple[Any, ...]:
        values = {index: getattr(self, f"value{index}") for index in buffers}
        values.update(zip(graph.inputs, inputs, strict=True))
        for call in graph.calls:
            if not moved.intersection(call.results):
                (choose if choices.keys() & call.results else run)(call, values)
        return tuple(values[index] for index in graph.outputs)

    module = type("Case", (torch.nn.Module,), {"forward": forward})()
    for index, buffer in buffers.items():
        if spellings and buffer.is_floating_point():
            module.register_parameter(f"value{index}", torch.nn.Parameter(buffer, requires_grad=False))
        else:
            module.register_buffer(f"value{index}", buffer)
    return module
