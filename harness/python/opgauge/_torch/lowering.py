"""Puts several programs through ExecuTorch's exporter and a partitioner, as one graph."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.program import _program as exir

from opgauge._formats.graph import Graph
from opgauge._torch.module import as_module
from opgauge._torch.operators import overload_of
from opgauge._torch.tensors import allocate
from opgauge._worker.protocol import UnsupportedError


@dataclass
class Case:
    module: Any
    inputs: tuple[Any, ...]
    outputs: int
    changes_tensors: bool
    needs_decomposing: bool


@dataclass
class Lowered:
    """What came of one graph. Its program takes the inputs of all cases, and gives the outputs of the delegated."""

    program: bytes = b""
    # For each case, once the partitioner has answered.
    is_delegated: list[bool] = field(default_factory=list)
    reached_partitioner: bool = False
    error: Exception | None = None


class NothingDelegatedError(Exception):
    pass


def as_case(graph: Graph) -> Case:
    if any(declared.dynamic for declared in graph.tensors.values()):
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
    changes_tensors = any(overload._schema.is_mutable for overload in overloads)
    return Case(
        as_module(graph),
        tuple(map(allocate, inputs)),
        len(graph.outputs),
        changes_tensors,
        needs_decomposing(overloads),
    )


def side_by_side(cases: list[Case]) -> Any:
    def forward(self: Any, *inputs: Any) -> tuple[Any, ...]:
        given = iter(inputs)
        calls = [getattr(self, f"case{at}")(*[next(given) for _ in case.inputs]) for at, case in enumerate(cases)]
        return tuple(output for outputs in calls for output in outputs)

    module = type("Cases", (torch.nn.Module,), {"forward": forward})()
    for at, case in enumerate(cases):
        module.add_module(f"case{at}", case.module)
    return module


def outputs_by_case(exported: Any, cases: list[Case]) -> list[list[Any]]:
    """The output nodes of each case. Those of changed inputs and buffers come first, and belong to none."""
    outputs = list(exported.graph.output_node().args[0])
    left = iter(outputs[len(outputs) - sum(case.outputs for case in cases) :])
    return [[next(left) for _ in range(case.outputs)] for case in cases]


def ancestry(nodes: list[Any]) -> set[Any]:
    found, pending = set(), [node for node in nodes if isinstance(node, torch.fx.Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def is_delegated(nodes: set[Any], is_model: bool) -> bool:
    calls = [node for node in nodes if node.op == "call_function" and node.target is not operator.getitem]
    return bool(calls) and (any if is_model else all)("delegation_tag" in node.meta for node in calls)


def keep_outputs(exported: Any, kept: list[bool]) -> None:
    output, signature = exported.graph.output_node(), exported.graph_signature
    output.args = (tuple(node for at, node in enumerate(output.args[0]) if kept[at]),)
    signature.output_specs[:] = [spec for at, spec in enumerate(signature.output_specs) if kept[at]]
    exported.graph.eliminate_dead_code()
    exported.graph_module.recompile()


@functools.cache
def decomposed() -> frozenset[Any]:
    return frozenset(exir._default_decomposition_table().keys())


def needs_decomposing(targets: list[Any]) -> bool:
    operators = [target for target in targets if isinstance(target, torch._ops.OpOverload)]
    return not hasattr(exir, "_default_decomposition_table") or any(
        one in decomposed() or one._schema.is_mutable or one.is_view for one in operators
    )


@contextlib.contextmanager
def without_idle_decomposition(exported: Any) -> Iterator[None]:
    """Decomposing costs a second even where it has nothing to do. Findings are confirmed without this."""
    with contextlib.ExitStack() as patches:
        if not needs_decomposing([node.target for node in exported.graph.nodes]):
            patches.enter_context(mock.patch.object(type(exported), "run_decompositions", lambda self, *_: self))
            patches.enter_context(mock.patch.object(exir, "_default_decomposition_table", lambda *_: {}))
        yield


def lower(settings: Any, cases: list[Case], is_quick: bool, is_model: bool = False) -> Lowered:
    """`settings` is the user's module. A model may be delegated in part, where a case must be as a whole."""
    lowered, partitioner = Lowered(), make_partitioner(settings)
    partition = partitioner.partition

    def partition_whole_cases(exported: Any) -> Any:
        lowered.reached_partitioner = True
        result = partition(exported)
        for nodes in map(ancestry, outputs_by_case(result.tagged_exported_program, cases)):
            lowered.is_delegated.append(is_delegated(nodes, is_model))
            for node in [] if lowered.is_delegated[-1] else nodes:
                node.meta.pop("delegation_tag", None)
        if not any(lowered.is_delegated):
            raise NothingDelegatedError
        tags = {node.meta.get("delegation_tag") for node in result.tagged_exported_program.graph.nodes}
        result.partition_tags = {tag: spec for tag, spec in result.partition_tags.items() if tag in tags}
        return result

    try:
        exported = torch.export.export(side_by_side(cases), tuple(one for case in cases for one in case.inputs))
        with (
            mock.patch.object(partitioner, "partition", partition_whole_cases),
            without_idle_decomposition(exported) if is_quick else contextlib.nullcontext(),
        ):
            edge = to_edge_transform_and_lower(
                exported,
                partitioner=[partitioner],
                transform_passes=getattr(settings, "transform_passes", lambda: None)(),
                compile_config=getattr(settings, "compile_config", any_operator)(),
            )
        if not all(lowered.is_delegated):
            kept = [lowered.is_delegated[at] for at, case in enumerate(cases) for _ in range(case.outputs)]
            keep_outputs(edge.exported_program(), kept)
        lowered.program = edge.to_executorch().buffer
    except NothingDelegatedError:
        pass
    except Exception as error:
        lowered.error = error
    return lowered


def any_operator() -> Any:
    """A delegate may take operators from outside the core set, and the others are dropped from the graph."""
    return EdgeCompileConfig(_check_ir_validity=False)


def make_partitioner(settings: Any) -> Any:
    given = settings.partitioner
    made = given() if callable(given) and not isinstance(given, Partitioner) else given
    if not isinstance(made, Partitioner):
        raise TypeError(f"`partitioner` must give one Partitioner, not {type(made).__name__}")
    return made
