"""Asks the real exporter whether it produces a program's calls.

`opgauge.check_export` takes a case as a graph, the same as a `.pte` program, and the bytes of each input. It gives
JSON: "yes", "no" or "unknown", and the reason.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import export

from opgauge._backends.bindings import load_kernels
from opgauge._formats import graph as graphs
from opgauge._formats import pte
from opgauge._torch.module import as_module
from opgauge._torch.tensors import allocate
from opgauge._worker import protocol as worker
from opgauge._worker.tools import find_tools


def calls(method: pte.Method) -> Iterator[tuple[str, list[Any]]]:
    """Each kernel call, with all that its kernel sees of the arguments but the elements."""

    def seen(index: int) -> Any:
        value = method.values[index] if index >= 0 else None
        if isinstance(value, pte.References):
            return [seen(item) for item in value.indices]
        if not isinstance(value, pte.TensorSpec):
            return repr(value)
        # Where a dimension of size 1 stands makes no difference to the layout.
        return (
            value.dtype,
            value.sizes,
            [dim for dim in value.dim_order if value.sizes[dim] > 1 and all(value.sizes)],
        )

    for tag, operator, slots in method.chains[0]:
        if tag == pte.KERNEL:
            yield method.operators[operator], [seen(slot) for slot in slots]


def check(graph: graphs.Graph, method: pte.Method, inputs: list[bytes]) -> tuple[str, str]:
    declared = (graph.tensors[index] for index in graph.inputs)
    tensors = tuple(allocate(one._replace(data=data)) for one, data in zip(declared, inputs, strict=True))
    # The runtime has kernels outside the core operator set, and their users switch this check off.
    any_operator = EdgeCompileConfig(_check_ir_validity=False)
    try:
        exported = export(as_module(graph), tensors)
        buffer = to_edge_transform_and_lower(exported, compile_config=any_operator).to_executorch().buffer
    except Exception as error:
        return "unknown", "the exporter fails on the call: " + str(error).strip().partition("\n")[0]
    made = list(calls(pte.Method(buffer, "forward")))
    for name, arguments in calls(method):
        if all(name != other for other, _ in made):
            instead = ", ".join(dict.fromkeys(other for other, _ in made)) or "no call at all"
            return "no", f"the exporter turns {name} into {instead}"
        if (name, arguments) not in made:
            return "no", f"the exporter gives {name} other arguments or layouts"
    return "yes", "the exporter produced the same calls"


def check_export(arguments: list[bytes]) -> list[bytes]:
    graph, program, *inputs = arguments
    answer, reason = check(graphs.parse(graph), pte.Method(program, "forward"), inputs)
    return [json.dumps([answer, reason[:200]]).encode()]


def main(channel: worker.Channel, _arguments: list[str]) -> None:
    logging.disable(logging.WARNING)
    find_tools()
    load_kernels(has_llm=True)
    worker.serve(channel, worker.Worker("the exporter", functions={"opgauge.check_export": check_export}))
