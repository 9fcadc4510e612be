"""Traces the references of defined operators. The arguments are the files that define them.

`opgauge.declarations` gives their declarations as JSON. `opgauge.trace` takes an operator's name with its arguments, a
limit on the work, and the operators that the oracle knows. `harness/src/define/tracer.rs` reads both answers.
"""

from __future__ import annotations

import functools
import json
import sys
import warnings
from typing import Any, NoReturn

import torch

from opgauge._define import DEFINITIONS, Definition
from opgauge._torch.recorder import names_by_overload
from opgauge._torch.tracing import trace
from opgauge._worker import protocol as worker
from opgauge._worker.user_file import import_file


@functools.cache
def known(names: bytes) -> dict[Any, str]:
    return names_by_overload(names.decode().split())


def serve(channel: worker.Channel, definitions: list[Definition]) -> NoReturn:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    references = {one.declaration["name"]: one.reference for one in definitions}

    def answer(arguments: list[bytes]) -> list[bytes]:
        (name, given), limit, names = json.loads(arguments[0]), int(arguments[1]), arguments[2]
        return [json.dumps(trace(references[name], given, limit, known(names))).encode()]

    declarations = json.dumps([one.declaration for one in definitions]).encode()
    functions = {"opgauge.declarations": lambda _: [declarations], "opgauge.trace": answer}
    worker.serve(channel, worker.Worker("the tracer", functions=functions))


def main(channel: worker.Channel, files: list[str]) -> None:
    for file in files:
        before = len(DEFINITIONS)
        import_file(file)
        if len(DEFINITIONS) == before:
            sys.exit(
                f'{file} defines no operator; it needs\n    opgauge.define("myops::scale.out", reference, ["T[n]"])'
            )
    serve(channel, DEFINITIONS)
