"""The Python side of `delegate:FILE`. Arguments: the file, a role, and perhaps where to list what was loaded.

In the role `lower` it has `opgauge.lower`, which takes a way (`exporters.rs` lists them),
a format, the names of the operators that a converted graph may have, and programs. It gives JSON with an answer for
each, and then the lowered programs. `opgauge.hooks` gives the names of the hooks that the file has. The user's code
runs only after the fork, as it may open a device. In the role `run` it runs programs, for a delegate whose runtime only
the file loads.
"""

from __future__ import annotations

import gc
import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings import portable_lib

from opgauge._backends import bindings
from opgauge._formats import graph as graphs
from opgauge._formats import pte
from opgauge._torch import conversion
from opgauge._torch.cases import Case, as_case
from opgauge._torch.lift import as_graph
from opgauge._torch.lowering import OPTIONS, Parts, innermost, lower, made_by, make_partitioner
from opgauge._torch.recorder import names_by_overload
from opgauge._torch.shortcuts import needs_decomposing
from opgauge._worker import protocol as worker
from opgauge._worker.libraries import loaded_libraries
from opgauge._worker.tools import find_tools
from opgauge._worker.user_file import load_file, print_users_traceback

# A graph that fails is split in this many.
PARTS = 4
UNDELEGATED = os.path.join("opgauge", "_backends", "undelegated.py")
HOOKS = ["partitioner", "quantizer", *OPTIONS]


def load_settings(path: str) -> Any:
    return load_file(path, HOOKS, "def partitioner(): return YourPartitioner()")


def list_sources(sources: str, listed: set[str]) -> None:
    """Notes each module and library that is loaded, so that the cache goes stale when one of them changes."""
    if not os.path.exists(sources):
        listed.clear()
    paths = {vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    paths |= loaded_libraries()
    new = {path for path in paths if isinstance(path, str) and os.path.isabs(path)} - listed
    listed.update(new)
    lines = [f"{os.stat(path).st_mtime_ns} {path}\n" for path in new if os.path.isfile(path)]
    os.makedirs(os.path.dirname(sources), exist_ok=True)
    with open(sources, "ab", buffering=0) as file:
        file.write("".join(lines).encode(errors="replace"))


def calls_of(case: Case) -> set[tuple[str, int, int]]:
    """Each call's operator, with the dtype and rank of its result."""
    results = ((call.operator, case.graph.tensors[index]) for call in case.graph.calls for index in call.results[:1])
    return {(name, declared.dtype, len(declared.sizes)) for name, declared in results}


# The calls that have failed to lower. A case with one would cost its batch several more tries.
UNLOWERED: set[tuple[str, int, int]] = set()


class Batch:
    def __init__(self, settings: Any, how: str, marks: dict[str, Any], operators: list[str]) -> None:
        self.settings = settings
        self.how = how
        self.marks = marks
        self.operators = operators
        self.answers: dict[int, Any] = {}
        self.programs: list[bytes] = []

    def answer_all(self, format_name: str, sources: list[bytes]) -> None:
        groups: dict[Any, dict[int, Case]] = {}
        converts = self.how == "converted"
        for number, source in enumerate(sources):
            try:
                graph = graphs.parse(source) if format_name == graphs.NAME else as_graph(pte.Method(source, "forward"))
                case = as_case(graph, conversion.SPELLINGS if converts else None)
            except worker.UnsupportedError as error:
                self.answers[number] = {"unsupported": str(error)}
                continue
            # One operator that is decomposed would slow all the others.
            is_slow = needs_decomposing(one for one in case.overloads if one is not torch.ops.aten.linear.default)
            is_alone = case.must_be_alone or not UNLOWERED.isdisjoint(calls_of(case))
            key = (converts or is_slow, number if is_alone and not converts else None)
            groups.setdefault(key, {})[number] = case
        for group in groups.values():
            (self.convert if converts else self.lower)(group)

    def convert(self, cases: dict[int, Case]) -> None:
        known = names_by_overload(self.operators)
        try:
            fixtures = conversion.convert_cases(made_by(self.settings.quantizer), list(cases.values()), known)
        except Exception as error:
            if len(cases) > 1:
                return in_parts(cases, self.convert)
            fixtures = [worker.UnsupportedError(f"the quantizer fails on the case: {innermost(error)}")]
        for number, fixture in zip(cases, fixtures, strict=True):
            self.answers[number] = {"converted": fixture} if isinstance(fixture, str) else {"unsupported": str(fixture)}

    def lower(self, cases: dict[int, Case]) -> None:
        lowered = lower(self.settings, list(cases.values()), self.how, self.marks)
        left, inputs, outputs = {}, 0, 0
        for at, (number, case) in enumerate(cases.items()):
            parts = lowered.parts[at] if lowered.parts else Parts()
            if parts.refusal:
                self.answers[number] = {"unsupported": parts.refusal}
            elif lowered.error is None:
                place = {
                    "first_input": inputs,
                    "first_output": outputs,
                    "outputs": case.outputs,
                    "alone": len(cases) == 1,
                }
                self.answers[number] = {
                    "lowered": {"program": len(self.programs), "place": place, "parts": vars(parts)}
                }
                outputs += case.outputs
            elif len(cases) > 1:
                left[number] = case
            elif lowered.reached_backend:
                UNLOWERED.update(calls_of(case) if len(case.graph.calls) == 1 else [])
                stack = "".join(traceback.format_exception(lowered.error, limit=-4))
                self.answers[number] = {"failed": {"why": innermost(lowered.error), "traceback": stack[-4000:]}}
            else:
                self.answers[number] = {"unsupported": f"the exporter fails on the case: {innermost(lowered.error)}"}
            inputs += len(case.inputs)
        if lowered.program:
            self.programs.append(lowered.program)
        in_parts(left, self.lower)


def in_parts(cases: dict[int, Case], answer: Callable[[dict[int, Case]], None]) -> None:
    for part in range(min(PARTS, len(cases))):
        answer(dict(list(cases.items())[part::PARTS]))


class Exporter:
    """`sources` is where to list what has been loaded, if anywhere."""

    def __init__(self, path: str, sources: str | None) -> None:
        self.path = path
        self.sources = sources
        self.listed: set[str] = set()
        self.settings: Any = None
        self.marks: dict[str, Any] = {}

    def prepare(self) -> bool:
        """Loads the user's file, and says what is wrong with it."""
        try:
            self.settings = load_settings(self.path)
            if not self.path.endswith(UNDELEGATED):
                make_partitioner(self.settings)
            if hasattr(self.settings, "quantizer"):
                self.marks = conversion.marks_of(made_by(self.settings.quantizer))
        except SystemExit as refusal:
            if isinstance(refusal.code, str):
                print(refusal.code, file=sys.stderr)
            return False
        except Exception as error:
            print_users_traceback(error)
            return False
        if self.sources:
            list_sources(self.sources, self.listed)
        gc.freeze()
        return True

    def hooks(self, _arguments: list[bytes]) -> list[bytes]:
        return [hook.encode() for hook in HOOKS if hasattr(self.settings, hook)]

    def lower(self, arguments: list[bytes]) -> list[bytes]:
        how, format_name, operators, *programs = arguments
        modules = len(sys.modules)
        batch = Batch(self.settings, how.decode(), self.marks, operators.decode().split())
        batch.answer_all(format_name.decode(), programs)
        if self.sources and (len(sys.modules) != modules or not os.path.exists(self.sources)):
            list_sources(self.sources, self.listed)
        answers = json.dumps([batch.answers[number] for number in range(len(programs))])
        return [answers.encode(errors="replace"), *batch.programs]


def warm_up() -> None:
    """The first lowering takes seconds of imports, which no fork should have to repeat."""
    module = type("Add", (torch.nn.Module,), {"forward": lambda _, x: (x + x,)})()
    # Tracing opens CUDA where it finds it, for the state of its random numbers.
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        to_edge_transform_and_lower(torch.export.export(module, (torch.ones(2),))).to_executorch()
    # The collector would otherwise walk, and so copy, all that was imported, again and again.
    gc.freeze()
    gc.set_threshold(50_000)


def main(channel: worker.Channel, arguments: list[str]) -> None:
    path, role, *sources = arguments
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    portable_lib._unsafe_reset_threadpool(1)
    find_tools()
    bindings.load_kernels(has_llm=True)
    if role == "run":
        # Before the fork, as a new fork's start counts against a case's deadline.
        load_settings(path)
        worker.serve(channel, worker.Worker("the delegate's runtime", bindings.load))
    warm_up()
    exporter = Exporter(path, next(iter(sources), None))
    functions = {"opgauge.lower": exporter.lower, "opgauge.hooks": exporter.hooks}
    worker.serve(channel, worker.Worker("the exporter", functions=functions, prepare=exporter.prepare))
