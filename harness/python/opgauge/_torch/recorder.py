"""Writes PyTorch's calls as the lines of a fixture."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgauge._torch.operators import overload_of
from opgauge._worker.protocol import UnsupportedError

aten = torch.ops.aten


def names_by_overload(names: Iterable[str]) -> dict[Any, str]:
    known = {}
    for name in names:
        with contextlib.suppress(UnsupportedError):
            known[overload_of(name)] = name
    return known


def text_of(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(text_of, value))}]"
    if isinstance(value, torch.memory_format):
        return "none"
    if isinstance(value, float) and math.isnan(value):
        return "nan"
    return f'"{value}"' if isinstance(value, str) else str(value).removeprefix("torch.").lower()


def by_name(overload: Any, args: Any, options: dict[str, Any]) -> dict[str, Any]:
    return {**{one.name: value for one, value in zip(overload._schema.arguments, args, strict=False)}, **options}


class Recorder(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, which takes seconds."""
        return False

    def __init__(self, known: dict[Any, str]) -> None:
        super().__init__()
        self.known = known
        self.lines: list[str] = []
        # By identity. The tensor is kept, so that no other takes its address.
        self.names: dict[int, tuple[str, Any]] = {}

    def declare(self, tensor: Any) -> str:
        name = f"t{len(self.lines)}_{len(self.names)}"
        self.names[id(tensor)] = (name, tensor)
        return f"{name} {text_of(tensor.dtype)}{text_of(list(tensor.shape))}"

    def leaf(self, keyword: str, tensor: Any) -> None:
        self.lines.append(f"{keyword} {self.declare(tensor)} = {text_of(tensor.flatten().tolist())}")

    def argument(self, value: Any) -> str:
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(self.argument, value))}]"
        if not isinstance(value, torch.Tensor):
            return text_of(value)
        if id(value) not in self.names:
            self.leaf("const", value)
        return self.names[id(value)][0]

    def keywords(self, overload: Any, given: dict[str, Any], dtype_of: Callable[[Any], Any]) -> list[str]:
        """A call's arguments in the schema's order. A number in a tensor's place becomes a constant of `dtype_of`."""
        written = []
        for parameter in (one for one in overload._schema.arguments if one.name in given):
            value = given[parameter.name]
            if str(parameter.type) == "Tensor" and isinstance(value, (int, float, complex)):
                value = torch.tensor(value, dtype=dtype_of(value))
            if value is not None or not parameter.has_default_value():
                written.append(f"{parameter.name}={self.argument(value)}")
        return written

    def name_for(self, overload: Any) -> str | None:
        base, _, variant = overload.__name__.partition(".")
        copying = getattr(getattr(aten, base.removeprefix("_unsafe_") + "_copy", None), variant, None)
        return self.known.get(overload) or (self.known.get(copying) if copying else None)

    def write(self, results: list[Any], name: str, arguments: list[str]) -> None:
        self.lines.append(f"{', '.join(map(self.declare, results))} = {name}({', '.join(arguments)})")
