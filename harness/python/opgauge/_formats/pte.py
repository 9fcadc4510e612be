"""Reads one method of a `.pte` file. The harness has verified the file already."""

from __future__ import annotations

import functools
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

NULL, INT, BOOL, DOUBLE, TENSOR, STRING, INT_LIST, DOUBLE_LIST, BOOL_LIST, TENSOR_LIST, OPTIONAL_LIST = range(1, 12)
KERNEL, DELEGATE, MOVE, JUMP_FALSE, FREE = range(1, 6)

# The positions of the fields that are read, table by table.
PROGRAM_METHODS, PROGRAM_SEGMENTS, PROGRAM_CONSTANT_OFFSETS, PROGRAM_MUTABLE_OFFSETS = 1, 4, 5, 6
METHOD_NAME = 0
METHOD_VALUES, METHOD_INPUTS, METHOD_OUTPUTS, METHOD_CHAINS, METHOD_OPERATORS, METHOD_DELEGATES, METHOD_ARENAS = range(
    2, 9
)
CHAIN_INSTRUCTIONS = 2
OPERATOR_NAME, OPERATOR_OVERLOAD = range(2)
DELEGATE_ID = 0
TENSOR_DTYPE, TENSOR_SIZES, TENSOR_DIM_ORDER, TENSOR_DATA, TENSOR_ALLOCATION, TENSOR_DYNAMISM, TENSOR_EXTRA = (
    0,
    2,
    3,
    5,
    6,
    8,
    9,
)
ALLOCATION_ARENA, ALLOCATION_LOW, ALLOCATION_HIGH = range(3)
EXTRA_SEGMENT, EXTRA_NAME, EXTRA_LOCATION = range(3)
OFFSETS_SEGMENT, OFFSETS_OFFSETS = range(2)
SEGMENT_OFFSET = 0
WEIGHTS_SEGMENTS, WEIGHTS_NAMED = 1, 2
NAMED_KEY, NAMED_SEGMENT = range(2)
# Where the header of a program, and of a weights file, says that the segments start.
PROGRAM_BASE_AT, WEIGHTS_BASE_AT = 24, 32

_U32 = struct.Struct("<I").unpack_from
_I32 = struct.Struct("<i").unpack_from
_U16 = struct.Struct("<H").unpack_from


class Table:
    """A FlatBuffers table. An absent field reads as zero or empty."""

    __slots__ = ("at", "data", "offsets")

    def __init__(self, data: bytes, pointer: int) -> None:
        self.data = data
        self.at: int = pointer + _U32(data, pointer)[0]
        vtable = self.at - _I32(data, self.at)[0]
        self.offsets: tuple[int, ...] = struct.unpack_from(f"<{_U16(data, vtable)[0] // 2 - 2}H", data, vtable + 4)

    def _position(self, field: int) -> int:
        offset = self.offsets[field] if field < len(self.offsets) else 0
        return offset and self.at + offset

    def number(self, field: int, kind: str) -> Any:
        at = self._position(field)
        return (
            struct.unpack_from("<" + kind, self.data, at)[0]
            if at
            else struct.unpack("<" + kind, bytes(struct.calcsize(kind)))[0]
        )

    def table(self, field: int) -> Table | None:
        at = self._position(field)
        return Table(self.data, at) if at else None

    def vector(self, field: int) -> tuple[int, int]:
        at = self._position(field)
        if not at:
            return 0, 0
        at += _U32(self.data, at)[0]
        return at + 4, _U32(self.data, at)[0]

    def numbers(self, field: int, kind: str) -> tuple[Any, ...]:
        at, count = self.vector(field)
        return struct.unpack_from(f"<{count}{kind}", self.data, at)

    def text(self, field: int) -> str:
        at, count = self.vector(field)
        return self.data[at : at + count].decode()

    def tables(self, field: int) -> list[Table]:
        at, count = self.vector(field)
        return [Table(self.data, at + 4 * index) for index in range(count)]

    def item(self, field: int, index: int) -> Table:
        return Table(self.data, self.vector(field)[0] + 4 * index)

    def union(self) -> tuple[int, Table]:
        return self.number(0, "B"), Table(self.data, self._position(1))


@dataclass
class TensorSpec:
    dtype: int
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    dynamic: bool
    # The arena, and the offset in it.
    place: tuple[int, int] | None
    # The file that holds its constant or initial elements, and the offset in it.
    data: tuple[bytes, int] | None


class References(NamedTuple):
    """A list whose items are other values; -1 is None."""

    indices: tuple[int, ...]


class Method:
    """Values are Python objects, a `TensorSpec` or `References`. An instruction is its tag and two operands."""

    def __init__(self, program: bytes, name: str, weights: bytes | None = None) -> None:
        self._program, self._weights, self._root = program, weights, Table(program, 0)
        plan = next(plan for plan in self._root.tables(PROGRAM_METHODS) if plan.text(METHOD_NAME) == name)
        self.values: list[Any] = [self._value(*entry.union()) for entry in plan.tables(METHOD_VALUES)]
        self.inputs: tuple[int, ...] = plan.numbers(METHOD_INPUTS, "i")
        self.outputs: tuple[int, ...] = plan.numbers(METHOD_OUTPUTS, "i")
        self.operators = [
            f"{entry.text(OPERATOR_NAME)}.{entry.text(OPERATOR_OVERLOAD)}".rstrip(".")
            for entry in plan.tables(METHOD_OPERATORS)
        ]
        self.delegates = [entry.text(DELEGATE_ID) for entry in plan.tables(METHOD_DELEGATES)]
        self.arena_sizes: tuple[int, ...] = plan.numbers(METHOD_ARENAS, "q")[1:]
        self._arena_sizes_at = plan.vector(METHOD_ARENAS)[0] + 8
        self.chains = [
            [self._instruction(*entry.union()) for entry in chain.tables(CHAIN_INSTRUCTIONS)]
            for chain in plan.tables(METHOD_CHAINS)
        ]

    def with_larger_arenas(self, extra: int) -> bytes:
        """The program, with this many more bytes at the end of each of the method's arenas."""
        sizes = struct.pack(f"<{len(self.arena_sizes)}q", *(size + extra for size in self.arena_sizes))
        return self._program[: self._arena_sizes_at] + sizes + self._program[self._arena_sizes_at + len(sizes) :]

    def split_call(self, slots: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """A kernel call's arguments, and the values that it writes. Its last slot repeats what it returns."""
        returned = self.values[slots[-1]]
        written = returned.indices if isinstance(returned, References) else slots[-1:]
        if slots[-1 - len(written) : -1] == written:
            return slots[: -1 - len(written)], written
        takes_a_list = isinstance(returned, References) and self.values[slots[-2]] == returned
        return slots[: -2 if takes_a_list else -1], written

    @staticmethod
    def _instruction(tag: int, member: Table) -> tuple[int, int, Any]:
        return (
            tag,
            member.number(0, "i"),
            member.numbers(1, "i") if tag in (KERNEL, DELEGATE) else member.number(1, "i"),
        )

    def _value(self, tag: int, member: Table) -> Any:
        if tag == TENSOR:
            return self._tensor(member)
        if tag in (INT, BOOL, DOUBLE):
            return member.number(0, {INT: "q", BOOL: "?", DOUBLE: "d"}[tag])
        if tag in (INT_LIST, TENSOR_LIST, OPTIONAL_LIST):
            return References(member.numbers(0, "q" if tag == INT_LIST else "i"))
        if tag in (DOUBLE_LIST, BOOL_LIST):
            return list(member.numbers(0, "d" if tag == DOUBLE_LIST else "?"))
        return member.text(0) if tag == STRING else None

    def _tensor(self, table: Table) -> TensorSpec:
        allocation = table.table(TENSOR_ALLOCATION)
        extra = table.table(TENSOR_EXTRA)
        index = table.number(TENSOR_DATA, "I")
        place = data = None
        if allocation:
            offset = allocation.number(ALLOCATION_LOW, "I") | allocation.number(ALLOCATION_HIGH, "I") << 32
            place = allocation.number(ALLOCATION_ARENA, "I") - 1, offset
        if extra and extra.number(EXTRA_LOCATION, "B") == 1:
            data = self._external(extra.text(EXTRA_NAME))
        elif index:
            segment = extra.number(EXTRA_SEGMENT, "Q") if extra else 0
            offsets = (
                self._root.item(PROGRAM_MUTABLE_OFFSETS, segment)
                if place
                else self._root.table(PROGRAM_CONSTANT_OFFSETS)
            )
            if offsets is None or not offsets.vector(OFFSETS_OFFSETS)[1]:
                raise ValueError("the program keeps its constants inline, which only old files do")
            start = _segment_start(
                self._program, PROGRAM_BASE_AT, self._root.item(PROGRAM_SEGMENTS, offsets.number(OFFSETS_SEGMENT, "I"))
            )
            at = offsets.vector(OFFSETS_OFFSETS)[0] + 8 * index
            data = self._program, start + struct.unpack_from("<Q", self._program, at)[0]
        sizes, dim_order = table.numbers(TENSOR_SIZES, "i"), table.numbers(TENSOR_DIM_ORDER, "B")
        return TensorSpec(
            table.number(TENSOR_DTYPE, "b"), sizes, dim_order, table.number(TENSOR_DYNAMISM, "B") != 0, place, data
        )

    def _external(self, key: str) -> tuple[bytes, int]:
        if self._weights is None:
            raise ValueError(f"weight {key} is kept in a .ptd file, and none was given")
        return self._weights, _segment_start(self._weights, WEIGHTS_BASE_AT, self._segments_of_weights[key])

    @functools.cached_property
    def _segments_of_weights(self) -> dict[str, Table]:
        root = Table(self._weights or b"", 0)
        return {
            entry.text(NAMED_KEY): root.item(WEIGHTS_SEGMENTS, entry.number(NAMED_SEGMENT, "I"))
            for entry in root.tables(WEIGHTS_NAMED)
        }


def read(values: list[Any], index: int) -> Any:
    """A value, with the items of a list looked up."""
    value = values[index] if index >= 0 else None
    return [read(values, item) for item in value.indices] if isinstance(value, References) else value


def _segment_start(file: bytes, base_at: int, segment: Table) -> int:
    start: int = struct.unpack_from("<Q", file, base_at)[0] + segment.number(SEGMENT_OFFSET, "Q")
    return start
