"""A user's `.pte` model as a graph, to export again with a partitioner or to run on a device."""

from __future__ import annotations

from typing import Any

from opgauge._formats import pte
from opgauge._formats.graph import Call, Declared, Graph, Operand
from opgauge._torch.operators import split_slots
from opgauge._worker.dtypes import byte_len
from opgauge._worker.protocol import UnsupportedError


def as_graph(method: pte.Method) -> Graph:
    if len(method.chains) != 1 or any(tag != pte.KERNEL for tag, _, _ in method.chains[0]):
        raise UnsupportedError("only a straight line of kernel calls becomes a module")
    specs = {index: spec for index, spec in enumerate(method.values) if isinstance(spec, pte.TensorSpec)}
    if not specs.keys() >= {*method.inputs, *method.outputs}:
        raise UnsupportedError("only a method on tensors becomes a graph")
    graph = Graph({}, list(method.inputs), [], list(method.outputs))
    # The exporter makes no call for a view of fixed shape: it only puts it where its base is.
    latest = {}

    def declare(index: int, source: str, data: bytes | None = None) -> None:
        spec = specs[index]
        graph.tensors[index] = Declared(source, spec.dtype, spec.sizes, spec.dim_order, spec.dynamic, data)
        latest[spec.place] = index

    def argument(index: int) -> Any:
        value = method.values[index] if index >= 0 else None
        if isinstance(value, pte.References):
            return [argument(item) for item in value.indices]
        if not isinstance(value, pte.TensorSpec):
            return value
        if index not in graph.tensors and not value.data and value.place and value.place in latest:
            graph.calls.append(Call("aten::view_copy.out", [Operand(latest[value.place]), list(value.sizes)], [index]))
            declare(index, "result")
        elif index not in graph.tensors:
            size = byte_len(value.dtype, value.sizes)
            file, start = value.data or (bytes(size), 0)
            declare(index, "state" if value.place else "constant", file[start : start + size])
        return Operand(index)

    for index in method.inputs:
        declare(index, "input")
    for _, operator, slots in method.chains[0]:
        given, results = split_slots(method, method.operators[operator], slots)
        arguments = [argument(slot) for slot in given]
        graph.calls.append(Call(method.operators[operator], arguments, list(results)))
        for index in results:
            declare(index, "result")
    for index in method.outputs:
        argument(index)
    return graph
