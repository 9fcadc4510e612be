"""Reads the `graph` format: a case's tensors and calls as they are."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opgauge._worker.dtypes import byte_len
from opgauge._worker.protocol import UnsupportedError

NAME = "graph"
VERSION = 1


class View(NamedTuple):
    """Where an input lies in a larger tensor, in elements."""

    offset: int
    strides: list[int]
    elements: int
    # The byte that the rest of that tensor is full of.
    poison: int


class Declared(NamedTuple):
    # input, constant, state, result, or number for a result that is no tensor.
    source: str
    dtype: int
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    dynamic: bool
    # A constant's elements, those that a state starts with, or those of an input that a quantizer is calibrated on.
    data: bytes | None = None
    view: View | None = None


@dataclass(frozen=True)
class Operand:
    tensor: int


class Call(NamedTuple):
    operator: str
    # In the operator's order. A tensor is an `Operand`.
    arguments: list[Any]
    results: list[int]

    def operands(self) -> Iterator[int]:
        for argument in self.arguments:
            items = argument if isinstance(argument, list) else [argument]
            yield from (item.tensor for item in items if isinstance(item, Operand))


class Export(NamedTuple):
    """How to put the graph to the real exporter."""

    control_flow: bool
    methods: bool
    multiple_of: int | None
    # For each input.
    dynamic_dims: list[list[int]]


class Graph(NamedTuple):
    tensors: dict[int, Declared]
    inputs: list[int]
    calls: list[Call]
    outputs: list[int]
    export: Export | None = None


def read(argument: Any, values: Mapping[int, Any]) -> Any:
    """An argument, with its tensors looked up."""
    if isinstance(argument, list):
        return [read(item, values) for item in argument]
    return values[argument.tensor] if isinstance(argument, Operand) else argument


def _argument(value: Any) -> Any:
    if isinstance(value, dict):
        return Operand(value["tensor"]) if "tensor" in value else float(value["float"])
    return [_argument(item) for item in value] if isinstance(value, list) else value


def parse(program: bytes) -> Graph:
    start = 8 + int.from_bytes(program[:8], "little")
    header = json.loads(program[8:start])
    if header["version"] != VERSION:
        raise UnsupportedError(f"the graph has version {header['version']}, and this worker reads {VERSION}")

    def declared(
        source: str,
        dtype: int,
        sizes: list[int],
        dim_order: list[int],
        dynamic: bool,
        offset: int | None,
        view: dict[str, Any] | None = None,
    ) -> Declared:
        data = None if offset is None else program[start + offset : start + offset + byte_len(dtype, sizes)]
        return Declared(source, dtype, tuple(sizes), tuple(dim_order), dynamic, data, View(**view) if view else None)

    tensors = {index: declared(**fields) for index, fields in enumerate(header["tensors"])}
    calls = [
        Call(call["operator"], [_argument(value) for _, value in call["arguments"]], call["results"])
        for call in header["calls"]
    ]
    inputs = [index for index in tensors if tensors[index].source == "input"]
    return Graph(tensors, inputs, calls, header["outputs"], Export(**header["export"]) if "export" in header else None)
