"""Graphs as the exporter takes them: several side by side in one module."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import torch

from opgauge._formats.graph import Graph
from opgauge._torch.module import Spellings, as_module
from opgauge._torch.operators import overload_of
from opgauge._torch.tensors import allocate
from opgauge._worker.protocol import UnsupportedError

# What the names of the operators that quantize, dequantize or choose scales start with.
STAGES = ("quantize_", "dequantize_", "choose_qparams")


@dataclass
class Case:
    graph: Graph
    module: Any
    inputs: tuple[Any, ...]
    # The PyTorch operators that the module calls.
    overloads: list[Any]

    @property
    def outputs(self) -> int:
        return len(self.graph.outputs)

    @property
    def float_calls(self) -> int:
        return sum(not call.operator.partition("::")[2].startswith(STAGES) for call in self.graph.calls)

    @property
    def is_quantized(self) -> bool:
        return self.float_calls < len(self.graph.calls)

    @property
    def must_be_alone(self) -> bool:
        return self.graph.export is not None or any(overload._schema.is_mutable for overload in self.overloads)


def as_case(graph: Graph, spellings: Spellings | None = None) -> Case:
    if graph.export is None and any(declared.dynamic for declared in graph.tensors.values()):
        raise UnsupportedError("dynamic shapes are not put to the exporter")
    if any(declared.source == "number" for declared in graph.tensors.values()):
        raise UnsupportedError("only tensors pass to and from a delegate")
    inputs = [graph.tensors[index] for index in graph.inputs]
    for order in (declared.dim_order for declared in inputs):
        if list(order) != sorted(order) and (len(order) < 4 or order != (0, *range(2, len(order)), 1)):
            raise UnsupportedError("the exporter takes only row-major and channels-last inputs")
    overloads = [overload for call in graph.calls if (overload := overload_of(call.operator)) is not None]
    # The module may make this call in its place.
    if torch.ops.aten.max_pool2d_with_indices.default in overloads:
        overloads.append(torch.ops.aten.max_pool2d.default)
    return Case(graph, as_module(graph, spellings), tuple(map(allocate, inputs)), overloads)


def side_by_side(cases: list[Case]) -> Any:
    def forward(self: Any, *inputs: Any) -> tuple[Any, ...]:
        given = iter(inputs)
        calls = [getattr(self, f"case{at}")(*[next(given) for _ in case.inputs]) for at, case in enumerate(cases)]
        return tuple(output for outputs in calls for output in outputs)

    module = type("Cases", (torch.nn.Module,), {"forward": forward})()
    for at, case in enumerate(cases):
        module.add_module(f"case{at}", case.module)
    return module


def all_inputs(cases: list[Case]) -> tuple[Any, ...]:
    return tuple(one for case in cases for one in case.inputs)


def dynamic_shapes(case: Case) -> Any:
    """Sizes with the same bound vary together."""
    export = case.graph.export
    if export is None or not any(export.dynamic_dims):
        return None
    factor, dims = export.multiple_of or 1, list(zip(case.inputs, export.dynamic_dims, strict=True))
    bounds = {tensor.shape[dim] for tensor, own in dims for dim in own}
    if any(bound % factor for bound in bounds):
        raise ValueError("a bound is not the multiple that the case declares")
    roots = {bound: torch.export.Dim(f"n{bound}", min=1, max=bound // factor) for bound in bounds}
    sizes = {bound: root if factor == 1 else factor * root for bound, root in roots.items()}
    return (tuple({dim: sizes[tensor.shape[dim]] for dim in own} for tensor, own in dims),)


def export_methods(cases: list[Case]) -> dict[str, Any]:
    """`forward` runs all the cases. Any others do the same on other weights."""

    def export(module: Any) -> Any:
        return torch.export.export(module, all_inputs(cases), dynamic_shapes=dynamic_shapes(cases[0]))

    module = side_by_side(cases)
    methods = {"forward": export(module)}
    if cases[0].graph.export and cases[0].graph.export.methods:
        for shift, name in enumerate(["earlier", "later"], 1):
            other = copy.deepcopy(module)
            for buffer in (buffer for buffer in other.buffers() if buffer.is_floating_point()):
                buffer += shift
            methods[name] = export(other)
    return dict(sorted(methods.items()))


def outputs_by_case(graph: Any, cases: list[Case]) -> list[list[Any]]:
    """The output nodes of each case. Those of changed inputs and buffers come first, and belong to none."""
    outputs = list(graph.output_node().args[0])
    left = iter(outputs[len(outputs) - sum(case.outputs for case in cases) :])
    return [[next(left) for _ in range(case.outputs)] for case in cases]


def ancestry(nodes: list[Any]) -> set[Any]:
    found, pending = set(), [node for node in nodes if isinstance(node, torch.fx.Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found
