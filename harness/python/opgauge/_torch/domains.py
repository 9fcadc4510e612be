"""Works out from a reference's calls which values its integer inputs may have."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

# An integer that passes through these is still a position. Masks and shifts unpack numbers of any value.
PASSING = {"alias", "_to_copy", "add", "sub", "cat", "where", "clamp", "maximum", "stack", "repeat", "flip"}
# Whether `constant OP x` makes a count of x, which goes from 1 to the number of positions.
COUNTING = {"lt": True, "ge": True, "le": False, "gt": False, "eq": False, "ne": False}
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def is_passing(base: str) -> bool:
    return base in PASSING or base.endswith("_copy")


class Source(NamedTuple):
    """A tensor has the values of an input plus an offset, kept within bounds by a clamp or a `where`."""

    position: int
    offset: int = 0
    floor: float = -math.inf
    ceiling: float = math.inf

    def after(self, base: str, args: Any) -> Source:
        first, second = (one if isinstance(one, int) else None for one in [*args[1:3], None, None][:2])
        if base in ("add", "sub") and first is not None:
            shift = first if base == "add" else -first
            return Source(self.position, self.offset + shift, self.floor + shift, self.ceiling + shift)
        if base == "clamp":
            floor = self.floor if first is None else max(self.floor, first)
            return self._replace(floor=floor, ceiling=self.ceiling if second is None else min(self.ceiling, second))
        return self


class Split(NamedTuple):
    """A condition that holds for an input's values from `first` on, or else for those below it."""

    position: int
    first: int
    holds_above: bool

    def narrowed(self, source: Source, holds: bool) -> Source:
        if source.position != self.position:
            return source
        if holds == self.holds_above:
            return source._replace(floor=max(source.floor, self.first + source.offset))
        return source._replace(ceiling=min(source.ceiling, self.first + source.offset - 1))


class Use(NamedTuple):
    """The values of an input that are valid in one place. Beyond an open end they never get there."""

    lo: int
    hi: int
    is_open_below: bool
    is_open_above: bool


def domain(uses: list[Use], extent: tuple[int, int], marks: set[int]) -> dict[str, Any]:
    floors, ceilings = (
        [one.lo for one in uses if not one.is_open_below],
        [one.hi for one in uses if not one.is_open_above],
    )
    widest = min(one.lo for one in uses), max(one.hi for one in uses)
    lo, hi = max(floors, default=widest[0]), min(ceilings, default=widest[1])
    # With no value that is valid in every place, the reference must choose among them.
    lo, hi = widest if lo > hi else (lo, hi)
    lo, hi = max(lo, extent[0]), min(hi, extent[1])
    # If a value outside is looked for, a clamp only makes that one harmless.
    if all(lo <= mark <= hi for mark in marks):
        beyond = [lo - 1, lo - 9] * (not floors) + [hi + 1, hi + 9] * (not ceilings)
        marks = marks | {one for one in beyond if extent[0] <= one <= extent[1]}
    return {"lo": lo, "hi": max(lo, hi), "marks": sorted(marks)}


class Domains:
    def __init__(self, count: int) -> None:
        # By a tensor's identity.
        self.sources: dict[int, frozenset[Source]] = {}
        self.splits: dict[int, Split] = {}
        # The constants that are made of an `arange`.
        self.positions: set[int] = set()
        # By an input's position: what its dtype holds, where it is a position, and the values that are looked for.
        self.extents: dict[int, tuple[int, int]] = {}
        self.uses: list[list[Use]] = [[] for _ in range(count)]
        self.marks: list[set[int]] = [set() for _ in range(count)]

    def start(self, tensor: Any, position: int) -> None:
        if not tensor.is_floating_point() and tensor.dtype != torch.bool:
            self.sources[id(tensor)] = frozenset([Source(position)])
            self.extents[position] = (torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max)

    def limit(self, tensor: Any, least: int, most: int) -> None:
        for position, offset, floor, ceiling in self.sources.get(id(tensor), ()):
            self.uses[position].append(Use(least - offset, most - offset, floor >= least, ceiling <= most))

    def are_positions(self, constant: Any) -> bool:
        """An `arange` that the reference has captured shows only in its values."""
        if not isinstance(constant, torch.Tensor):
            return False
        is_row = constant.dim() == 1 and len(constant) > 1 and not constant.is_floating_point()
        return id(constant) in self.positions or (is_row and constant.equal(torch.arange(len(constant))))

    def follow(self, base: str, args: Any, result: Any, variables: list[Any]) -> None:
        if not variables:
            if base == "arange" or ((is_passing(base) or base == "mul") and any(map(self.are_positions, args))):
                self.positions.update(map(id, result if isinstance(result, (list, tuple)) else [result]))
        elif base in ("gather", "index_select", "scatter", "scatter_add"):
            self.limit(args[2], 0, args[0].size(args[1]) - 1 if args[0].dim() else 0)
        elif base == "embedding":
            self.limit(args[1], 0, len(args[0]) - 1)
        elif base in ("index", "index_put"):
            for size, index in zip(args[0].shape, args[1], strict=False):
                self.limit(index, 0, size - 1)
        elif base in COUNTING and len(variables) == 1:
            self.compare(base, args, variables[0], result)
        if base in ("gather", "index_select", "index"):
            variables = args[:1]
        elif not is_passing(base):
            return
        sources = frozenset(source.after(base, args) for one in variables for source in self.sources.get(id(one), ()))
        if base == "where" and (split := self.splits.get(id(args[0]))):
            branches = zip(args[1:], (True, False), strict=True)
            sources = frozenset(
                split.narrowed(source, holds) for one, holds in branches for source in self.sources.get(id(one), ())
            )
        for one in result if isinstance(result, (list, tuple)) else [result]:
            if sources and not one.is_floating_point():
                self.sources[id(one)] = sources

    def compare(self, base: str, args: Any, variable: Any, result: Any) -> None:
        other, base = (args[1], MIRRORED.get(base, base)) if args[0] is variable else (args[0], base)
        if isinstance(other, int):
            sources = self.sources.get(id(variable), frozenset())
            for position, offset, *_ in sources:
                if base in ("eq", "ne"):
                    self.marks[position].add(other - offset)
                    continue
                first = other - offset + COUNTING[base]
                self.marks[position] |= {first - 1, first}
                if len(sources) == 1:
                    self.splits[id(result)] = Split(position, first, base in ("lt", "le"))
        elif self.are_positions(other) and other.dim() and other.numel() and id(variable) in self.sources:
            self.limit(variable, int(other.min()) + COUNTING[base], int(other.max()) + COUNTING[base])

    def found(self) -> list[dict[str, Any] | None]:
        rows = enumerate(zip(self.uses, self.marks, strict=True))
        return [domain(uses, self.extents[position], marks) if uses else None for position, (uses, marks) in rows]
