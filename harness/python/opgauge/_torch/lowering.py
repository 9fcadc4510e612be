"""Puts several programs through ExecuTorch's exporter and a partitioner, as one graph."""

from __future__ import annotations

import contextlib
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from executorch.exir import EdgeCompileConfig, EdgeProgramManager, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from opgauge._torch.cases import STAGES, Case, ancestry, export_methods, outputs_by_case
from opgauge._torch.shortcuts import shortcuts

# The hooks of a user's file that give options of the exporter.
OPTIONS = ["transform_passes", "compile_config"]
# For each way of lowering that takes shortcuts, the same with none.
WITHOUT_SHORTCUTS = {"quick": "stock", "quick-undelegated": "undelegated"}
# The errors, less their numbers, that have come with no shortcut. Seeing that again would take seconds each time.
CONFIRMED: set[str] = set()


@dataclass
class Parts:
    """The names of a case's operators that the partitioner took, and of those that it left out."""

    inside: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    # Why the case is not run, if it is not.
    refusal: str | None = None


@dataclass
class Lowered:
    """What came of one graph. Its program takes the inputs of all cases, and gives the outputs of those that run."""

    program: bytes = b""
    # For each case, once the partitioner has answered.
    parts: list[Parts] = field(default_factory=list)
    # Whether an error is that of the backend, and not of the steps before it.
    reached_backend: bool = False
    error: Exception | None = None


class NothingDelegatedError(Exception):
    pass


def name_of(node: Any) -> str:
    """Such as `relu`."""
    return str(getattr(node.target, "__name__", node.target)).rsplit(".", 2)[-2:][0]


def split(nodes: set[Any], may_be_partial: bool) -> Parts:
    """The stages at the ends of a quantized call may stay outside, as they do in a model."""
    calls = [node for node in nodes if node.op == "call_function" and node.target is not operator.getitem]
    taken, left = (
        sorted({name_of(node) for node in calls if ("delegation_tag" in node.meta) == is_taken})
        for is_taken in (True, False)
    )
    float_calls = {name for name in taken + left if not name.startswith(STAGES)} or {*taken, *left}
    if not float_calls & {*taken} or (float_calls & {*left} and not may_be_partial):
        return Parts(refusal="the partitioner does not take the whole case")
    for name in (name for name in left if name.startswith(STAGES) and name.endswith(("_affine", "_group"))):
        return Parts(refusal=f"the partitioner leaves out {name}, which has no kernel")
    return Parts(taken, left)


def keep_outputs(exported: Any, kept: list[bool]) -> None:
    output, signature = exported.graph.output_node(), exported.graph_signature
    output.args = (tuple(node for at, node in enumerate(output.args[0]) if kept[at]),)
    signature.output_specs[:] = [spec for at, spec in enumerate(signature.output_specs) if kept[at]]
    exported.graph.eliminate_dead_code()
    exported.graph_module.recompile()


@contextlib.contextmanager
def partitioning(partitioner: Any, cases: list[Case], is_model: bool, lowered: Lowered) -> Iterator[None]:
    """Notes how each case is split, and delegates nothing of one that is not to run."""
    partition = partitioner.partition

    def partition_cases(exported: Any) -> Any:
        lowered.reached_backend = True
        result = partition(exported)
        graph, lowered.parts = result.tagged_exported_program.graph, []
        for case, nodes in zip(cases, map(ancestry, outputs_by_case(graph, cases)), strict=True):
            lowered.parts.append(split(nodes, is_model or case.float_calls > 1))
            for node in nodes if lowered.parts[-1].refusal else []:
                node.meta.pop("delegation_tag", None)
        if all(parts.refusal for parts in lowered.parts):
            raise NothingDelegatedError
        tags = {node.meta.get("delegation_tag") for node in graph.nodes}
        result.partition_tags = {tag: spec for tag, spec in result.partition_tags.items() if tag in tags}
        return result

    with mock.patch.object(partitioner, "partition", partition_cases):
        yield


def transforming(lowered: Lowered) -> Any:
    """The user's passes run before the partitioner, and are part of the backend too."""
    transform = EdgeProgramManager.transform

    def noted(*arguments: Any, **options: Any) -> Any:
        lowered.reached_backend = True
        return transform(*arguments, **options)

    return mock.patch.object(EdgeProgramManager, "transform", noted)


def lower(settings: Any, cases: list[Case], how: str, marks: dict[str, Any]) -> Lowered:
    """`settings` is the user's module. `marks` is what its quantizer leaves on the calls that it has quantized."""
    lowered = Lowered()
    try:
        with contextlib.ExitStack() as patches:
            methods = export_methods(cases)
            forward, options = methods["forward"], {"compile_config": any_operator()}
            for case, outputs in zip(cases, outputs_by_case(forward.graph, cases), strict=True):
                for node in ancestry(outputs) if marks and case.is_quantized else []:
                    node.meta.setdefault("custom", {}).update(marks)
            kept_whole = []
            if how.endswith("undelegated"):
                lowered.reached_backend = True
            else:
                partitioner = make_partitioner(settings)
                options["partitioner"] = [partitioner]
                options |= {hook: getattr(settings, hook)() for hook in OPTIONS if hasattr(settings, hook)}
                patches.enter_context(partitioning(partitioner, cases, how == "model", lowered))
                if "transform_passes" in options:
                    patches.enter_context(transforming(lowered))
                kept_whole = partitioner.ops_to_not_decompose(forward)[0]
            if how in WITHOUT_SHORTCUTS:
                patches.enter_context(shortcuts(forward, kept_whole, cases[0].graph.export is not None))
            edge = to_edge_transform_and_lower(methods, **options)
            if any(parts.refusal for parts in lowered.parts):
                kept = [not lowered.parts[at].refusal for at, case in enumerate(cases) for _ in range(case.outputs)]
                keep_outputs(edge.exported_program(), kept)
            has_state = any(declared.source == "state" for case in cases for declared in case.graph.tensors.values())
            passes = [InitializedMutableBufferPass(["value"])] if has_state else []
            lowered.program = edge.to_executorch(ExecutorchBackendConfig(passes=passes)).buffer
    except NothingDelegatedError:
        pass
    except Exception as error:
        gist = re.sub(r"\d+", "", innermost(error))
        if how not in WITHOUT_SHORTCUTS:
            CONFIRMED.add(gist)
        elif len(cases) == 1 and lowered.reached_backend and gist not in CONFIRMED:
            return lower(settings, cases, WITHOUT_SHORTCUTS[how], marks)
        lowered.error = error
    return lowered


def innermost(error: BaseException) -> str:
    """The pass manager wraps what a pass raises, and says little itself."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"


def any_operator() -> Any:
    """A delegate may take operators from outside the core set, and the others are dropped from the graph."""
    return EdgeCompileConfig(_check_ir_validity=False)


def made_by(hook: Any) -> Any:
    """A hook is a function, a class, or the thing itself."""
    return hook() if callable(hook) and not isinstance(hook, Partitioner) else hook


def make_partitioner(settings: Any) -> Any:
    made = made_by(settings.partitioner)
    if not isinstance(made, Partitioner):
        raise TypeError(f"`partitioner` must give one Partitioner, not {type(made).__name__}")
    return made
