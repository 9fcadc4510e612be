"""Tensors between the wire and PyTorch."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import torch

from opgauge._formats.graph import Declared
from opgauge._worker.dtypes import NAMES, byte_len, strides_of
from opgauge._worker.protocol import Tensor

DTYPES = {code: getattr(torch, name) for code, name in NAMES.items()}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def view(memory: bytearray, offset: int, dtype: int, sizes: Sequence[int], dim_order: Sequence[int]) -> Any:
    """A tensor over bytes that lie in this dimension order."""
    strides, count = strides_of(sizes, dim_order), math.prod(sizes)
    if not count:
        return torch.empty_strided(sizes, strides, dtype=DTYPES[dtype])
    return torch.frombuffer(memory, dtype=DTYPES[dtype], count=count, offset=offset).as_strided(sizes, strides)


def allocate(declared: Declared) -> Any:
    """A tensor as a graph declares it, with its data or else with zeros."""
    memory = bytearray(declared.data or bytes(byte_len(declared.dtype, declared.sizes)))
    return view(memory, 0, declared.dtype, declared.sizes, declared.dim_order)


def to_torch(tensor: Tensor) -> Any:
    return view(bytearray(tensor.data), 0, tensor.dtype, tensor.sizes, tensor.dim_order)


def placed(tensor: Tensor, declared: Declared, device: str) -> tuple[Any, Any]:
    """All of an input's memory on a device, and the input as the view of it that the graph asks for."""
    # The copy is aligned as PyTorch's own tensors are.
    dense = to_torch(tensor).clone()
    if declared.view is None:
        memory = dense.to(device)
        return memory, memory
    offset, strides, elements, poison = declared.view
    memory = torch.full([elements * dense.element_size()], poison, dtype=torch.uint8).view(dense.dtype)
    memory.as_strided(dense.shape, strides, offset).copy_(dense)
    memory = memory.to(device)
    return memory, memory.as_strided(dense.shape, strides, offset).detach()


def flattened(results: Any, source: str) -> list[Any]:
    """What a function gave: a tensor, or several in tuples and lists."""
    if isinstance(results, (list, tuple)) and results:
        return [tensor for result in results for tensor in flattened(result, source)]
    if not isinstance(results, torch.Tensor):
        raise TypeError(f"{source} must give tensors, not {type(results).__name__}")
    if results.dtype not in CODES:
        raise TypeError(f"{source} gives {results.dtype}, which opgauge does not have")
    return [results]


def from_torch(value: Any) -> Tensor:
    """A tensor in row-major order; a number becomes one of rank 0."""
    if not isinstance(value, torch.Tensor):
        value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    dense = value.cpu().detach().resolve_conj().resolve_neg().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size()) if dense.numel() else b""
    return Tensor(CODES[dense.dtype], tuple(dense.shape), tuple(range(dense.dim())), data)


def is_passed(value: Any) -> bool:
    """Whether an input or output travels on the wire."""
    return value is not None and not isinstance(value, (str, list, tuple))
