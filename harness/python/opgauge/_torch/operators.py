"""The PyTorch operator behind each call of a program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed

from opgauge._formats import pte
from opgauge._torch.tensors import DTYPES
from opgauge._worker.protocol import UnsupportedError

# It takes a call's inputs and the dtype that the program gives its result.
Kernel = Callable[[list[Any], Any], Any]


def memory_format(dim_order: list[int] | None, otherwise: Any = torch.preserve_format) -> Any:
    if dim_order is None:
        return otherwise
    if dim_order == sorted(dim_order):
        return torch.contiguous_format
    return {4: torch.channels_last, 5: torch.channels_last_3d}.get(len(dim_order), otherwise)


# ExecuTorch's own operators, with the number of their inputs.
EXTRAS: dict[str, tuple[int, Kernel]] = {
    "dim_order_ops::_to_dim_order_copy.out": (
        3,
        lambda args, dtype: args[0].to(dtype, non_blocking=args[1], copy=True, memory_format=memory_format(args[2])),
    ),
    "dim_order_ops::_clone_dim_order.out": (
        3,
        lambda args, _: args[0].clone(memory_format=memory_format(args[2])),
    ),
    "dim_order_ops::_empty_dim_order.out": (
        2,
        lambda args, dtype: torch.empty(args[0], dtype=dtype, memory_format=memory_format(args[1], None)),
    ),
    "et_copy::_h2d_copy.out": (1, lambda args, _: args[0].clone()),
    "et_copy::_d2h_copy.out": (1, lambda args, _: args[0].clone()),
}

# Outside ATen, the overload that goes with each out variant's.
OVERLOADS = {"": "default", "out": "default", "Tensor_out": "tensor", "dtype_out": "dtype"}


def outside_aten(name: str) -> tuple[int, Kernel]:
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    found = getattr(getattr(getattr(torch.ops, namespace), base, None), OVERLOADS.get(overload, overload), None)
    if found is None:
        raise UnsupportedError(f"PyTorch has no operator {name}")
    inputs = found._schema.arguments
    return len(inputs), functools.partial(call_with_dtypes, found)


def call_with_dtypes(overload: Any, args: list[Any], _dtype: Any) -> Any:
    """Partitioners read these calls' arguments by position, and compare them with PyTorch's dtypes."""
    parameters = overload._schema.arguments
    # An older release may lack the last parameter.
    if any(args[len(parameters) :]):
        raise UnsupportedError(f"this release of {overload} takes fewer arguments")
    given = [
        (parameter, DTYPES[value] if "ScalarType" in str(parameter.real_type) and value is not None else value)
        for parameter, value in zip(parameters, args, strict=False)
    ]
    options = {parameter.name: value for parameter, value in given if parameter.kwarg_only and value is not None}
    return overload(*(value for parameter, value in given if not parameter.kwarg_only), **options)


@functools.cache
def functional(name: str) -> tuple[int, Kernel]:
    """The number of inputs of an out variant, and the overload that computes the same from them."""
    if name in EXTRAS:
        return EXTRAS[name]
    if not name.startswith("aten::"):
        return outside_aten(name)
    base, _, overload = name.removeprefix("aten::").partition(".")
    packet = getattr(torch.ops.aten, base, None)
    if packet is None or not hasattr(packet, overload or "default"):
        raise UnsupportedError(f"PyTorch has no operator {name}")
    inputs = [arg for arg in getattr(packet, overload or "default")._schema.arguments if not arg.is_out]
    names = [arg.name for arg in inputs]
    for candidate in (getattr(packet, other) for other in packet.overloads()):
        arguments = candidate._schema.arguments
        extra = [arg.name for arg in arguments if arg.name not in names]
        shared = [(arg.name, str(arg.type)) for arg in arguments if arg.name in names]
        if shared == [(arg.name, str(arg.type)) for arg in inputs] and set(extra) <= {
            "dtype",
            "layout",
            "device",
            "pin_memory",
        }:
            return len(inputs), functools.partial(
                call, candidate, [arg.name for arg in inputs if arg.kwarg_only], "dtype" in extra
            )
    raise UnsupportedError(f"PyTorch has no functional form of {name}")


def overload_of(name: str) -> Any:
    """The PyTorch operator that a call becomes, if it is just one."""
    kernel = functional(name)[1]
    return kernel.args[0] if isinstance(kernel, functools.partial) else None


def call(overload: Any, keywords: list[str], takes_dtype: bool, args: list[Any], dtype: Any) -> Any:
    split = len(args) - len(keywords)
    options = dict(zip(keywords, args[split:], strict=True))
    return overload(*args[:split], **options, **({"dtype": dtype} if takes_dtype else {}))


def call_operator(name: str, args: list[Any], dtype: int | None, wants_indices: bool = True) -> list[Any]:
    """Gives a call's results, with None for one that was not asked for. `dtype` is that of the first."""
    # A model that wants no indices makes this call, and a partitioner may take no other.
    if name == "aten::max_pool2d_with_indices.out" and not wants_indices:
        return [torch.ops.aten.max_pool2d(*args), None]
    results = functional(name)[1](args, None if dtype is None else DTYPES[dtype])
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    # A gradient that was not asked for comes back as None, or as anything.
    wanted = args[-1] if name == "aten::convolution_backward.out" else [True] * len(results)
    return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]


def split_slots(method: pte.Method, name: str, slots: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The values of a kernel call that are its arguments, and those that are its results."""
    count = functional(name)[0]
    results = slots[count:-1]
    is_list = results and isinstance(method.values[results[0]], pte.References)
    return slots[:count], method.values[results[0]].indices if is_list else results
