"""Spares the exporter the steps that have nothing to do. Failures and findings are confirmed without these."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from executorch.exir import pass_base, pass_manager
from executorch.exir.program import _program as exir
from torch._export import utils as export_utils
from torch.export import exported_program

# A pass that overrides none of these only copies the graph when it traces it again.
TRACING_HOOKS = [name for name in dir(pass_base.ExportPass) if name.startswith(("call_", "on_"))]
TRACING_HOOKS += ["placeholder", "output", "inputs", "_fx"]


@functools.cache
def decomposed() -> frozenset[Any]:
    return frozenset(exir._default_decomposition_table().keys())


def needs_decomposing(targets: Iterable[Any]) -> bool:
    operators = [target for target in targets if isinstance(target, torch._ops.OpOverload)]
    return not hasattr(exir, "_default_decomposition_table") or any(
        one in decomposed() or one._schema.is_mutable or one.is_view for one in operators
    )


def state_of(graph: Any) -> list[Any]:
    return [part for node in graph.nodes for part in (node, node.target, node.args, node.kwargs, node.meta.get("val"))]


def is_unchanged(graph: Any, since: str) -> bool:
    then, now = getattr(graph, since, []), state_of(graph)
    return len(then) == len(now) and all(map(operator.is_, then, now))


def tracing_only_changes(call: Any) -> Any:
    """Most passes trace the graph again whether or not they have changed it."""

    def trace(self: Any, module: Any) -> Any:
        only_copies = all(getattr(type(self), name) is getattr(pass_base.ExportPass, name) for name in TRACING_HOOKS)
        if only_copies and is_unchanged(module.graph, "opgauge_traced"):
            return pass_base.PassResult(module, False)
        result = call(self, module)
        # Any other pass may have left metadata that the next tracing would correct.
        if only_copies or targets_of(module) == targets_of(result.graph_module):
            result.graph_module.graph.opgauge_traced = state_of(result.graph_module.graph)
        return result

    return trace


def targets_of(module: Any) -> list[Any]:
    return [node.target for node in module.graph.nodes]


def checking_only_changes(check: Any) -> Any:
    def checked(self: Any, program: Any) -> None:
        if not is_unchanged(program.graph, "opgauge_checked"):
            check(self, program)
            program.graph.opgauge_checked = state_of(program.graph)

    return checked


def compiling_on_demand(recompile: Any) -> Any:
    """Python source is generated for a graph after each step, and hardly ever run."""

    class OnDemand:
        def __init__(self, module: Any, name: str) -> None:
            self.module, self.name = module, name

        def __get__(self, instance: Any, owner: Any) -> Any:
            del owner._code
            recompile(self.module)
            return getattr(owner if instance is None else instance, self.name)

    def postpone(module: Any) -> None:
        if type(module.graph._codegen) is not torch.fx.graph.CodeGen:
            recompile(module)
            return
        vars(module).pop("_code", None)
        for name in ("forward", "_code"):
            setattr(type(module), name, OnDemand(module, name))

    return postpone


def overriding_none(override: Any) -> Any:
    return lambda _, *arguments, **options: override({}, *arguments, **options)


@contextlib.contextmanager
def shortcuts(exported: Any, kept_whole: Iterable[Any], must_decompose: bool) -> Iterator[None]:
    """`kept_whole` are the operators that the partitioner asks not to have decomposed."""
    # The others have conditions on being kept, which only the real steps test.
    spared = {torch.ops.aten.linear.default} & set(kept_whole)
    decomposed()
    wrappers = [
        (pass_base._ExportPassBase, "call", tracing_only_changes),
        (getattr(pass_manager, "ExportedProgramPassManager", None), "check", checking_only_changes),
        (torch.fx.GraphModule, "recompile", compiling_on_demand),
        # It looks up every operator there is, which `decomposed` has had done.
        (export_utils, "_materialize_cpp_cia_ops", lambda _: lambda: None),
    ]
    modules = (one for one in exported.graph_module.modules() if isinstance(one, torch.fx.GraphModule))
    is_plain = not needs_decomposing(target for one in modules for target in targets_of(one) if target not in spared)
    if is_plain and must_decompose:
        # It would give a new kernel to each of a thousand operators that the graph does not call.
        wrappers.append((exported_program, "_override_composite_implicit_decomp", overriding_none))
    elif is_plain:
        wrappers.append((type(exported), "run_decompositions", lambda _: lambda self, *_: self))
        wrappers.append((exir, "_default_decomposition_table", lambda _: lambda *_: dict.fromkeys(spared)))
    with contextlib.ExitStack() as patches:
        for owner, name, wrap in wrappers:
            if hasattr(owner, name):
                patches.enter_context(mock.patch.object(owner, name, wrap(getattr(owner, name))))
        yield
