"""The dtypes that travel, and how their elements lie in memory. It needs only the standard library."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

# By name: PyTorch's number for the dtype, and the `struct` format of one element or of one of its parts.
DTYPES = {
    "uint8": (0, "B"),
    "int8": (1, "b"),
    "int16": (2, "h"),
    "int32": (3, "i"),
    "int64": (4, "q"),
    "float16": (5, "e"),
    "float32": (6, "f"),
    "float64": (7, "d"),
    "complex64": (9, "f"),
    "complex128": (10, "d"),
    "bool": (11, "?"),
    "bfloat16": (15, "H"),
    "uint16": (27, "H"),
    "uint32": (28, "I"),
    "uint64": (29, "Q"),
}
NAMES = {code: name for name, (code, _) in DTYPES.items()}
_SIZES = {code: struct.calcsize("<" + kind) * (2 if "complex" in name else 1) for name, (code, kind) in DTYPES.items()}


def byte_len(dtype: int, sizes: Sequence[int]) -> int:
    return math.prod(sizes) * _SIZES[dtype]


def strides_of(shape: Sequence[int], dim_order: Sequence[int]) -> list[int]:
    strides, count = [0] * len(shape), 1
    for dim in reversed(dim_order):
        strides[dim] = count
        count *= max(shape[dim], 1)
    return strides
