"""Asks the real exporter whether it produces a program's calls.

It is a worker whose every request either finishes (it does) or is refused with the difference.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from typing import Any

import opgauge_worker as worker

CHANNEL = worker.take_stdio()
warnings.simplefilter("ignore")

import opgauge_program as program  # noqa: E402
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower  # noqa: E402
from opgauge_module import as_module  # noqa: E402
from opgauge_tensors import to_torch  # noqa: E402
from opgauge_tools import find_tools  # noqa: E402
from torch.export import export  # noqa: E402

# The runtime has kernels outside the core operator set, and their users switch this check off.
ANY_OPERATOR = EdgeCompileConfig(_check_ir_validity=False)


def calls(method: program.Method) -> Iterator[tuple[str, list[Any]]]:
    """Each kernel call, with all that its kernel sees of the arguments but the elements."""

    def seen(index: int) -> Any:
        value = method.values[index] if index >= 0 else None
        if isinstance(value, program.References):
            return [seen(item) for item in value.indices]
        if not isinstance(value, program.TensorSpec):
            return repr(value)
        # Where a dimension of size 1 stands makes no difference to the layout.
        return (
            value.dtype,
            value.sizes,
            [dim for dim in value.dim_order if value.sizes[dim] > 1 and all(value.sizes)],
        )

    for tag, operator, slots in method.chains[0]:
        if tag == program.KERNEL:
            yield method.operators[operator], [seen(slot) for slot in slots]


def load(request: worker.Request) -> worker.Execute:
    method = program.Method(request.program, request.method)

    def compare(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            exported = export(as_module(method), tuple(map(to_torch, inputs)))
            buffer = to_edge_transform_and_lower(exported, compile_config=ANY_OPERATOR).to_executorch().buffer
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise worker.UnsupportedError(f"the exporter fails on the call: {reason}") from error
        made = list(calls(program.Method(buffer, "forward")))
        for name, arguments in calls(method):
            if all(name != other for other, _ in made):
                instead = ", ".join(dict.fromkeys(other for other, _ in made)) or "no call at all"
                raise ValueError(f"the exporter turns {name} into {instead}")
            if (name, arguments) not in made:
                raise ValueError(f"the exporter gives {name} other arguments or layouts")
        return []

    return compare


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    find_tools()
    worker.serve(CHANNEL, "the exporter", [], load)
