"""A program of kernel calls as a PyTorch module, for the exporter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import opgauge_program as program
import torch
from opgauge_dtypes import byte_len
from opgauge_operators import call_kernel
from opgauge_tensors import view
from opgauge_worker import UnsupportedError


def unread_among(written: set[int], method: program.Method, specs: dict[int, program.TensorSpec]) -> set[int]:
    """The results that are no output, no argument, and cannot be the base of a view, which only lies in its place."""
    read = {*method.outputs, *(slot for _, _, slots in method.chains[0] for slot in method.split_call(slots)[0])}
    lists = [value for slot in read if isinstance(value := method.values[slot], program.References)]
    read.update(index for value in lists for index in value.indices)
    views = {(specs[index].place, specs[index].dtype) for index in (read - written) & specs.keys()}
    return {index for index in (written - read) & specs.keys() if (specs[index].place, specs[index].dtype) not in views}


def as_module(method: program.Method) -> Any:
    """Constants and state become buffers. A result's initial data is only poison, and is left out."""
    if len(method.chains) != 1 or any(tag != program.KERNEL for tag, _, _ in method.chains[0]):
        raise UnsupportedError("only a straight line of kernel calls becomes a module")

    specs = {index: spec for index, spec in enumerate(method.values) if isinstance(spec, program.TensorSpec)}
    places = {index: spec.place for index, spec in specs.items() if spec.place}
    written = {index for _, _, slots in method.chains[0] for index in method.split_call(slots)[1]}
    unread = unread_among(written, method, specs)

    def forward(self: Any, *inputs: Any) -> tuple[Any, ...]:
        values = [getattr(self, f"value{index}", value) for index, value in enumerate(method.values)]
        for index, given in zip(method.inputs, inputs, strict=True):
            values[index] = given
        # The exporter makes no call for a view of fixed shape: it only puts it where its base is.
        latest = {places.get(index): values[index] for index in method.inputs if index in places}

        def find_views(indices: Iterable[int]) -> None:
            for index in indices:
                spec = values[index] if index >= 0 else None
                if isinstance(spec, program.References):
                    find_views(spec.indices)
                elif isinstance(spec, program.TensorSpec) and index not in written and spec.place in latest:
                    values[index] = torch.ops.aten.view_copy(latest[spec.place], spec.sizes)

        for _, operator, slots in method.chains[0]:
            find_views(slots)
            for index, result in call_kernel(method, values, method.operators[operator], slots, unread):
                values[index] = latest[places.get(index)] = result
        find_views(method.outputs)
        return tuple(values[index] for index in method.outputs)

    module = type("Case", (torch.nn.Module,), {"forward": forward})()
    for index, spec in specs.items():
        if spec.data:
            file, start = spec.data
            data = bytearray(file[start : start + byte_len(spec.dtype, spec.sizes)])
            module.register_buffer(f"value{index}", view(data, 0, spec.dtype, spec.sizes, spec.dim_order).clone())
    return module
