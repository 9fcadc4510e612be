"""The exporter's side of `delegate:FILE`. Arguments: the file, and where to list the sources that were loaded.

A request without a program asks for lowering: its method is `quick`, `stock` or `model`, and its inputs are programs
as bytes. The outputs are JSON with an answer for each, and then the lowered programs. Any other request is run, for a
delegate whose runtime only the user's file loads.
"""

from __future__ import annotations

import gc
import json
import logging
import os
import sys
import traceback
from typing import Any

# It takes over stdin and stdout, before anything else can print.
import opgauge_executorch as bindings

# isort: split
import opgauge_worker as worker
import torch
from executorch.extension.pybindings import portable_lib
from opgauge_lowering import Case, as_case, lower, make_partitioner, needs_decomposing
from opgauge_user import load_file, print_users_traceback

SETTINGS = load_file(sys.argv[1], "partitioner", "def partitioner(): return YourPartitioner()")
# A graph that fails is split in this many.
PARTS = 4

listed: set[str] = set()


def list_sources() -> None:
    """Notes each module and library that is loaded, so that the cache goes stale when one of them changes."""
    if not os.path.exists(sys.argv[2]):
        listed.clear()
    paths = {vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    if os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps", errors="replace") as maps:
            paths |= {line[line.find("/") : -1] for line in maps if ".so" in line}
    new = {path for path in paths if isinstance(path, str) and os.path.isabs(path)} - listed
    listed.update(new)
    lines = [f"{os.stat(path).st_mtime_ns} {path}\n" for path in new if os.path.isfile(path)]
    os.makedirs(os.path.dirname(sys.argv[2]), exist_ok=True)
    with open(sys.argv[2], "ab", buffering=0) as file:
        file.write("".join(lines).encode(errors="replace"))


def innermost(error: BaseException) -> str:
    """The pass manager wraps what a pass raises, and says little itself."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"


class Batch:
    def __init__(self, how: str) -> None:
        self.how = how
        self.answers: dict[int, Any] = {}
        self.programs: list[bytes] = []

    def lower_all(self, sources: list[bytes]) -> None:
        groups: dict[Any, dict[int, Case]] = {}
        for number, source in enumerate(sources):
            try:
                case = as_case(source)
            except worker.UnsupportedError as error:
                self.answers[number] = {"unsupported": str(error)}
                continue
            # One operator that is decomposed would slow all the others.
            groups.setdefault((case.needs_decomposing, number if case.changes_tensors else None), {})[number] = case
        for group in groups.values():
            self.lower(group)

    def lower(self, cases: dict[int, Case]) -> None:
        lowered = lower(SETTINGS, list(cases.values()), self.how == "quick", self.how == "model")
        left, inputs, outputs = {}, 0, 0
        for at, (number, case) in enumerate(cases.items()):
            if lowered.is_delegated and not lowered.is_delegated[at]:
                self.answers[number] = {"unsupported": "the partitioner does not take the whole case"}
            elif lowered.error is None:
                place = {"program": len(self.programs), "inputs": inputs, "outputs": outputs, "alone": len(cases) == 1}
                self.answers[number] = {"delegated": place}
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


def load(request: worker.Request) -> worker.Execute:
    if request.program:
        return bindings.load(request)

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        batch, modules = Batch(request.method), len(sys.modules)
        batch.lower_all([tensor.data for tensor in inputs])
        if len(sys.modules) != modules or not os.path.exists(sys.argv[2]):
            list_sources()
        answers = json.dumps([batch.answers[number] for number in range(len(inputs))]).encode(errors="replace")
        return [worker.Tensor(0, (len(data),), (0,), data) for data in [answers, *batch.programs]]

    return execute


def warm_up() -> None:
    """The first lowering takes seconds of imports, which no fork should have to repeat."""
    try:
        make_partitioner(SETTINGS)
    except Exception as error:
        print_users_traceback(error)
        sys.exit(1)
    module = type("Add", (torch.nn.Module,), {"forward": lambda _, x: (x + x,)})()
    lower(SETTINGS, [Case(module, (torch.ones(2),), 1, False, needs_decomposing([]))], is_quick=True)
    # The collector would otherwise walk, and so copy, all that was imported, again and again.
    gc.freeze()
    gc.set_threshold(50_000)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    portable_lib._unsafe_reset_threadpool(1)
    warm_up()
    list_sources()
    worker.serve(bindings.CHANNEL, "the exporter", [], load)
