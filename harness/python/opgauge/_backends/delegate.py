"""The Python side of `delegate:FILE`. Arguments: the file, a role, and perhaps where to list what was loaded.

In the role `lower` it has `opgauge.lower`, which takes a way of lowering (`quick`, `stock` or `model`), a format, and
programs. It gives JSON with an answer for each, and then the lowered programs. The user's code runs only after the
fork, as it may open a device. In the role `run` it runs programs, for a delegate whose runtime only the file loads.
"""

from __future__ import annotations

import gc
import json
import logging
import os
import sys
import traceback
from typing import Any
from unittest import mock

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings import portable_lib

from opgauge._backends import bindings
from opgauge._formats import graph as graphs
from opgauge._formats import pte
from opgauge._torch.lift import as_graph
from opgauge._torch.lowering import Case, as_case, lower, make_partitioner
from opgauge._worker import protocol as worker
from opgauge._worker.tools import find_tools
from opgauge._worker.user_file import load_file, print_users_traceback

# A graph that fails is split in this many.
PARTS = 4


def load_settings(path: str) -> Any:
    return load_file(path, "partitioner", "def partitioner(): return YourPartitioner()")


def list_sources(sources: str, listed: set[str]) -> None:
    """Notes each module and library that is loaded, so that the cache goes stale when one of them changes."""
    if not os.path.exists(sources):
        listed.clear()
    paths = {vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    if os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps", errors="replace") as maps:
            paths |= {line[line.find("/") : -1] for line in maps if ".so" in line}
    new = {path for path in paths if isinstance(path, str) and os.path.isabs(path)} - listed
    listed.update(new)
    lines = [f"{os.stat(path).st_mtime_ns} {path}\n" for path in new if os.path.isfile(path)]
    os.makedirs(os.path.dirname(sources), exist_ok=True)
    with open(sources, "ab", buffering=0) as file:
        file.write("".join(lines).encode(errors="replace"))


def innermost(error: BaseException) -> str:
    """The pass manager wraps what a pass raises, and says little itself."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"


class Batch:
    def __init__(self, settings: Any, how: str) -> None:
        self.settings = settings
        self.how = how
        self.answers: dict[int, Any] = {}
        self.programs: list[bytes] = []

    def lower_all(self, format_name: str, sources: list[bytes]) -> None:
        groups: dict[Any, dict[int, Case]] = {}
        for number, source in enumerate(sources):
            try:
                is_graph = format_name == graphs.NAME
                case = as_case(graphs.parse(source) if is_graph else as_graph(pte.Method(source, "forward")))
            except worker.UnsupportedError as error:
                self.answers[number] = {"unsupported": str(error)}
                continue
            # One operator that is decomposed would slow all the others.
            groups.setdefault((case.needs_decomposing, number if case.changes_tensors else None), {})[number] = case
        for group in groups.values():
            self.lower(group)

    def lower(self, cases: dict[int, Case]) -> None:
        lowered = lower(self.settings, list(cases.values()), self.how == "quick", self.how == "model")
        left, inputs, outputs = {}, 0, 0
        for at, (number, case) in enumerate(cases.items()):
            if lowered.is_delegated and not lowered.is_delegated[at]:
                self.answers[number] = {"unsupported": "the partitioner does not take the whole case"}
            elif lowered.error is None:
                place = {
                    "first_input": inputs,
                    "first_output": outputs,
                    "outputs": case.outputs,
                    "alone": len(cases) == 1,
                }
                self.answers[number] = {"delegated": {"program": len(self.programs), "place": place}}
                outputs += case.outputs
            elif len(cases) > 1:
                left[number] = case
            elif lowered.reached_partitioner:
                stack = "".join(traceback.format_exception(lowered.error, limit=-4))
                self.answers[number] = {"failed": {"why": innermost(lowered.error), "traceback": stack[-4000:]}}
            else:
                self.answers[number] = {"unsupported": f"the exporter fails on the case: {innermost(lowered.error)}"}
            inputs += len(case.inputs)
        if lowered.program:
            self.programs.append(lowered.program)
        for part in range(min(PARTS, len(left))):
            self.lower(dict(list(left.items())[part::PARTS]))


class Exporter:
    """`sources` is where to list what has been loaded, if anywhere."""

    def __init__(self, path: str, sources: str | None) -> None:
        self.path = path
        self.sources = sources
        self.listed: set[str] = set()
        self.settings: Any = None

    def prepare(self) -> bool:
        """Loads the user's file, and says what is wrong with it."""
        try:
            self.settings = load_settings(self.path)
            make_partitioner(self.settings)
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

    def lower(self, arguments: list[bytes]) -> list[bytes]:
        how, format_name, *programs = arguments
        modules = len(sys.modules)
        batch = Batch(self.settings, how.decode())
        batch.lower_all(format_name.decode(), programs)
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
    if role == "run":
        # Before the fork, as a new fork's start counts against a case's deadline.
        load_settings(path)
        worker.serve(channel, worker.Worker("the delegate's runtime", bindings.load))
    warm_up()
    exporter = Exporter(path, next(iter(sources), None))
    functions = {"opgauge.lower": exporter.lower}
    worker.serve(channel, worker.Worker("the exporter", functions=functions, prepare=exporter.prepare))
