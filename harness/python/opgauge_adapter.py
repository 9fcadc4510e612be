"""What a `python:FILE` adapter is given: the program, and tensors. It needs only the standard library."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opgauge._formats import pte
from opgauge._worker import protocol as worker
from opgauge._worker.dtypes import DTYPES, NAMES, byte_len, strides_of

__all__ = ["Program", "Tensor"]


def _pack_real(kind: str, value: float) -> bytes:
    try:
        return struct.pack("<" + kind, value)
    except OverflowError:
        return struct.pack("<" + kind, math.inf if value > 0 else -math.inf)


def _pack(dtype: str, value: Any) -> bytes:
    kind = DTYPES[dtype][1]
    if dtype == "bfloat16":
        bits = int.from_bytes(_pack_real("f", value), "little")
        return struct.pack("<H", 0x7FC0 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    if dtype.startswith("complex"):
        return _pack_real(kind, value.real) + _pack_real(kind, value.imag)
    if dtype.startswith("float"):
        return _pack_real(kind, value)
    size = struct.calcsize("<" + kind)
    return (bool(value) if dtype == "bool" else int(value) % (1 << 8 * size)).to_bytes(size, "little")


@dataclass(frozen=True)
class Tensor:
    """`data` holds the elements in `dim_order`, which lists the dimensions from outermost to innermost."""

    dtype: str
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]
    data: bytes

    @staticmethod
    def of(values: Iterable[Any], dtype: str, shape: Sequence[int]) -> Tensor:
        """From numbers in row-major order. Floats are rounded to the dtype, and integers wrap."""
        data = b"".join(_pack(dtype, value) for value in values)
        return Tensor(dtype, tuple(shape), tuple(range(len(shape))), data)

    def values(self) -> list[Any]:
        """The elements in row-major order, as one flat list."""
        stored = [value for (value,) in struct.iter_unpack("<" + DTYPES[self.dtype][1], self.data)]
        if self.dtype == "bfloat16":
            stored = [struct.unpack("<f", struct.pack("<I", bits << 16))[0] for bits in stored]
        if self.dtype.startswith("complex"):
            stored = list(map(complex, stored[::2], stored[1::2]))
        strides = strides_of(self.shape, self.dim_order)
        steps = (range(0, size * strides[dim], strides[dim]) for dim, size in enumerate(self.shape))
        return [stored[sum(offsets)] for offsets in itertools.product(*steps)]

    def numpy(self) -> Any:
        """A copy with the same layout. NumPy has `bfloat16` only through the package ml_dtypes."""
        numpy = importlib.import_module("numpy")
        if self.dtype == "bfloat16":
            try:
                importlib.import_module("ml_dtypes")
            except ImportError:
                raise NotImplementedError("NumPy has no bfloat16 without ml_dtypes") from None
        stored = numpy.frombuffer(bytearray(self.data), self.dtype).reshape([self.shape[dim] for dim in self.dim_order])
        return stored.transpose([self.dim_order.index(dim) for dim in range(len(self.shape))])

    def torch(self) -> Any:
        """A copy with the same layout."""
        return importlib.import_module("opgauge._torch.tensors").to_torch(to_wire(self))


def from_wire(tensor: worker.Tensor) -> Tensor:
    return Tensor(NAMES[tensor.dtype], tensor.sizes, tensor.dim_order, tensor.data)


def outputs_to_wire(outputs: Any) -> list[worker.Tensor]:
    """Of one output, or of several."""
    return [to_wire(output) for output in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]


def to_wire(value: Any) -> worker.Tensor:
    """Takes a `Tensor`, a PyTorch tensor, a NumPy array or a number."""
    if hasattr(value, "resolve_conj"):
        wired: worker.Tensor = importlib.import_module("opgauge._torch.tensors").from_torch(value)
        return wired
    if hasattr(value, "tobytes") and hasattr(value, "dtype"):
        value = Tensor(str(value.dtype), tuple(value.shape), tuple(range(value.ndim)), value.tobytes(order="C"))
    elif isinstance(value, (bool, int, float)):
        value = Tensor.of([value], {bool: "bool", int: "int64"}.get(type(value), "float64"), ())
    if not isinstance(value, Tensor):
        raise TypeError(f"an output must be a tensor, an array or a number, not {type(value).__name__}")
    if value.dtype not in DTYPES:
        raise TypeError(f"an output has the dtype {value.dtype}, which is none of {', '.join(DTYPES)}")
    code, data = DTYPES[value.dtype][0], bytes(value.data)
    if len(data) != byte_len(code, value.shape):
        raise ValueError(f"an output of {value.dtype} with shape {list(value.shape)} has {len(data)} bytes")
    return worker.Tensor(code, value.shape, value.dim_order, data)


class Program(bytes):
    """The bytes of a `.pte` file."""

    method: str
    weights: bytes | None
    # A backend sets it if it handed any call to kernels other than its own.
    fell_back = False

    @functools.cached_property
    def _plan(self) -> pte.Method:
        return pte.Method(self, self.method, self.weights)

    @property
    def operators(self) -> list[str]:
        """The operators that the method calls, such as `aten::add.out`."""
        return self._plan.operators

    def interpret(self, kernels: Mapping[str, Callable[..., Any]], inputs: Sequence[Tensor]) -> list[Any]:
        """Runs the method with these functions as its kernels, for a backend that does not read programs.

        A kernel takes its operator's arguments in order, without the `out` tensors, and gives its results.
        """
        plan = self._plan
        for name in set(plan.operators) - set(kernels):
            raise NotImplementedError(f"there is no kernel for {name}")
        if len(plan.chains) != 1 or any(tag != pte.KERNEL for tag, _, _ in plan.chains[0]):
            raise NotImplementedError("only a straight line of kernel calls is interpreted")
        values, views = [_constant(value) for value in plan.values], _views(plan)

        def store(slot: int, tensor: Tensor) -> None:
            values[slot] = tensor
            for view in views.get(plan.values[slot].place, []):
                if (values[view].dtype, len(values[view].data)) == (tensor.dtype, len(tensor.data)):
                    values[view] = replace(values[view], data=tensor.data)

        for slot, value in enumerate(plan.values):
            if isinstance(value, pte.TensorSpec) and value.data:
                store(slot, values[slot])
        passed = [slot for slot in plan.inputs if isinstance(plan.values[slot], (pte.TensorSpec, int, float))]
        for position, slot in enumerate(passed):
            if isinstance(plan.values[slot], pte.TensorSpec):
                store(slot, inputs[position])
            else:
                values[slot] = inputs[position].values()[0]

        for _, operator, slots in plan.chains[0]:
            arguments, written = plan.split_call(slots)
            results = kernels[plan.operators[operator]](*(pte.read(values, slot) for slot in arguments))
            results = results if isinstance(results, (list, tuple)) else [results]
            if len(results) != len(written):
                raise ValueError(f"{plan.operators[operator]} has {len(written)} results, not {len(results)}")
            for position, slot in enumerate(written):
                if isinstance(plan.values[slot], pte.TensorSpec):
                    store(slot, from_wire(to_wire(results[position])))
                else:
                    values[slot] = results[position]
        return [values[slot] for slot in plan.outputs if isinstance(values[slot], (Tensor, int, float))]


def _constant(value: Any) -> Any:
    if not isinstance(value, pte.TensorSpec):
        return value
    size = byte_len(value.dtype, value.sizes)
    file, start = value.data or (bytes(size), 0)
    return Tensor(NAMES[value.dtype], value.sizes, value.dim_order, file[start : start + size])


def _views(plan: pte.Method) -> dict[tuple[int, int], list[int]]:
    """By their place. A view of fixed shape has no call: it is planned on its base, and nothing writes it."""
    filled = {*plan.inputs, *(slot for _, _, slots in plan.chains[0] for slot in plan.split_call(slots)[1])}
    views: dict[tuple[int, int], list[int]] = {}
    for slot, value in enumerate(plan.values):
        if isinstance(value, pte.TensorSpec) and value.place and not value.data and slot not in filled:
            views.setdefault(value.place, []).append(slot)
    return views
