"""Tensors between the wire and PyTorch."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import torch
from opgauge_worker import Tensor

_NAMES = {0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64"}
_NAMES |= {
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
DTYPES = {code: getattr(torch, name) for code, name in _NAMES.items()}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def view(memory: bytearray, offset: int, dtype: int, sizes: Sequence[int], dim_order: Sequence[int]) -> Any:
    """A tensor over bytes that lie in this dimension order."""
    strides, count = [0] * len(sizes), 1
    for dim in reversed(dim_order):
        strides[dim] = count
        count *= max(sizes[dim], 1)
    if not math.prod(sizes):
        return torch.empty_strided(sizes, strides, dtype=DTYPES[dtype])
    return torch.frombuffer(memory, dtype=DTYPES[dtype], count=count, offset=offset).as_strided(sizes, strides)


def to_torch(tensor: Tensor) -> Any:
    return view(bytearray(tensor.data), 0, tensor.dtype, tensor.sizes, tensor.dim_order)


def from_torch(value: Any) -> Tensor:
    """A tensor in row-major order; a number becomes one of rank 0."""
    if not isinstance(value, torch.Tensor):
        value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    dense = value.resolve_conj().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size()) if dense.numel() else b""
    return Tensor(CODES[dense.dtype], tuple(dense.shape), tuple(range(dense.dim())), data)


def is_passed(value: Any) -> bool:
    """Whether an input or output travels on the wire."""
    return value is not None and not isinstance(value, (str, list, tuple))
