"""Works out from a reference's calls which values its integer inputs may have."""

from __future__ import annotations

from typing import Any

import torch

# An integer that passes through these is still a position. Masks and shifts unpack numbers of any value.
PASSING = {"alias", "_to_copy", "add", "sub", "cat", "where", "clamp", "maximum", "stack", "repeat", "flip"}
# Whether `constant OP x` makes a count of x, which goes from 1 to the number of positions.
COUNTING = {"lt": True, "ge": True, "le": False, "gt": False, "eq": False, "ne": False}
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


class Domains:
    def __init__(self, count: int) -> None:
        # By a tensor's identity, the inputs that it comes from.
        self.sources: dict[int, frozenset[int]] = {}
        self.ranges: list[tuple[int, int] | None] = [None] * count
        self.marks: list[set[int]] = [set() for _ in range(count)]

    def start(self, tensor: Any, position: int) -> None:
        if not tensor.is_floating_point() and tensor.dtype != torch.bool:
            self.sources[id(tensor)] = frozenset([position])

    def limit(self, tensor: Any, least: int, most: int) -> None:
        for position in self.sources.get(id(tensor), ()):
            old = self.ranges[position] or (least, most)
            self.ranges[position] = (max(old[0], least), min(old[1], most))

    def follow(self, base: str, args: Any, result: Any, variables: list[Any]) -> None:
        if base in ("gather", "index_select", "scatter", "scatter_add"):
            self.limit(args[2], 0, args[0].size(args[1]) - 1 if args[0].dim() else 0)
        elif base == "embedding":
            self.limit(args[1], 0, len(args[0]) - 1)
        elif base in ("index", "index_put"):
            for size, index in zip(args[0].shape, args[1], strict=False):
                self.limit(index, 0, size - 1)
        elif base in COUNTING and len(variables) == 1:
            self.compare(base, args, variables[0])
        if base in ("gather", "index_select", "index"):
            variables = args[:1]
        elif not (base in PASSING or base.endswith("_copy")):
            return
        sources = frozenset[int]().union(*(self.sources.get(id(one), ()) for one in variables))
        for one in result if isinstance(result, (list, tuple)) else [result]:
            if sources and not one.is_floating_point():
                self.sources[id(one)] = sources

    def compare(self, base: str, args: Any, variable: Any) -> None:
        other, base = (args[1], MIRRORED.get(base, base)) if args[0] is variable else (args[0], base)
        if isinstance(other, int):
            for position in self.sources.get(id(variable), ()):
                self.marks[position] |= {other} if base in ("eq", "ne") else {other - 1, other}
        elif isinstance(other, torch.Tensor) and other.dim() and other.numel() and id(variable) in self.sources:
            self.limit(variable, int(other.min()) + COUNTING[base], int(other.max()) + COUNTING[base])

    def found(self) -> list[dict[str, Any] | None]:
        pairs = zip(self.ranges, self.marks, strict=True)
        return [{"lo": ends[0], "hi": max(ends), "marks": sorted(marks)} if ends else None for ends, marks in pairs]
