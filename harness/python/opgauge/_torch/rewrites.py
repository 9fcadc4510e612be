"""Spells some of PyTorch's calls in those that the oracle knows, or bounds more closely.

Each takes the call's arguments, and gives `NotImplemented` to leave it as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten


def is_number(value: Any) -> bool:
    return not isinstance(value, torch.Tensor)


def scaled(packet: Any) -> Callable[..., Any]:
    def rewrite(x: Any, other: Any, alpha: Any = 1) -> Any:
        if alpha == 1:
            return NotImplemented
        return packet(x, (other if is_number(other) else other.to(torch.result_type(x, other))) * alpha)

    return rewrite


def squared(x: Any) -> Any:
    """A range that holds zero, times itself, would reach below zero."""
    size = x.abs()
    return aten.mul.Tensor(size, aten.alias.default(size))


def mul(x: Any, other: Any) -> Any:
    return squared(x) if x is other and x.is_floating_point() else NotImplemented


def power(x: Any, exponent: Any) -> Any:
    is_square = is_number(exponent) and exponent == 2 and x.is_floating_point()
    return squared(x) if is_square else NotImplemented


def xlogy(x: Any, y: Any) -> Any:
    """As in an entropy. A range that reaches down to zero would have no logarithm."""
    if x is not y:
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    logarithm = wide.abs().clamp(min=torch.finfo(wide.dtype).tiny).log()
    return (wide * logarithm).masked_fill(x < 0, math.nan).to(x.dtype)


def filled(value: Any) -> Callable[..., Any]:
    def rewrite(size: Any, *_strides: Any, dtype: Any = None, **_options: Any) -> Any:
        return aten.full.default(size, value, dtype=dtype or torch.get_default_dtype())

    return rewrite


def filled_like(value: Any) -> Callable[..., Any]:
    def rewrite(x: Any, *size: Any, dtype: Any = None, **_options: Any) -> Any:
        return aten.full.default(size[0] if size else x.shape, value, dtype=dtype or x.dtype)

    return rewrite


def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    return aten.where.self(
        mask, aten.full.default([], value, dtype=x.dtype) if is_number(value) else value.to(x.dtype), x
    )


def index_put(x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    mask = indices[0]
    if len(indices) > 1 or mask.dtype != torch.bool or values.dim() or accumulate:
        return NotImplemented
    return masked_fill(x, mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim())), values)


def index_by_mask(x: Any, indices: list[Any]) -> Any:
    parts = [one.nonzero().unbind(1) if one is not None and one.dtype == torch.bool else [one] for one in indices]
    return aten.index.Tensor(x, [one for part in parts for one in part])


def arange(*ends: Any, dtype: Any = None, **_options: Any) -> Any:
    return aten.arange.start_step(*ends, 1, dtype=dtype) if len(ends) == 2 else NotImplemented


def addmm(bias: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    """The oracle's own takes one dtype throughout."""
    if all(one is None or one.dtype == x.dtype for one in (weight, bias)):
        return NotImplemented
    wide = [None if one is None else one.float() for one in (weight, bias)]
    result, *statistics = aten.native_layer_norm.default(x.float(), shape, *wide, eps)
    return result.to(x.dtype), *statistics


REWRITES: dict[str, Callable[..., Any]] = {
    "add": scaled(aten.add),
    "sub": scaled(aten.sub),
    "mul": mul,
    "pow": power,
    "exp2": lambda x: aten.pow.Scalar(2.0, x),
    "sum": lambda x, *dims, dtype=None: NotImplemented if dims else aten.sum.dim_IntList(x, None, dtype=dtype),
    "__lshift__": aten.bitwise_left_shift,
    "__rshift__": aten.bitwise_right_shift,
    "xlogy": xlogy,
    "addmm": addmm,
    "_int_mm": lambda a, b: a.int() @ b.int(),
    "native_layer_norm": layer_norm,
    "masked_fill": masked_fill,
    "index_put": index_put,
    "index_by_mask": index_by_mask,
    "copy": lambda x, source, *_: source.to(x.dtype).expand(x.shape),
    "fill": lambda x, value: (
        aten.full.default([], value, dtype=x.dtype) if is_number(value) else value.to(x.dtype)
    ).expand(x.shape),
    **dict.fromkeys(
        ["squeeze", "squeeze_copy"],
        lambda x, *dims: NotImplemented if dims else x.reshape([size for size in x.shape if size != 1]),
    ),
    "arange": arange,
    "zeros": filled(0),
    "ones": filled(1),
    **dict.fromkeys(["zeros_like", "new_zeros", "zero"], filled_like(0)),
    **dict.fromkeys(["ones_like", "new_ones"], filled_like(1)),
    "full_like": lambda x, value, dtype=None, **_: aten.full.default(x.shape, value, dtype=dtype or x.dtype),
    "new_full": lambda x, size, value, dtype=None, **_: aten.full.default(size, value, dtype=dtype or x.dtype),
    **dict.fromkeys(
        ["empty_strided", "empty_permuted"], lambda size, _, dtype=None, **__: torch.empty(size, dtype=dtype)
    ),
    "empty_like": lambda x, dtype=None, **_: torch.empty(x.shape, dtype=dtype or x.dtype),
    "new_empty": lambda x, size, dtype=None, **_: torch.empty(size, dtype=dtype or x.dtype),
}


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    wide = torch.promote_types(query.dtype, torch.float32)
    keys, values = key.to(wide), value.to(wide)
    if enable_gqa:
        keys, values = (one.repeat_interleave(query.size(-3) // one.size(-3), -3) for one in (keys, values))
    scores = query.to(wide) @ keys.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.arange(scores.size(-1)) > torch.arange(scores.size(-2))[:, None], -math.inf)
    if attn_mask is None:
        return (torch.dropout(scores.softmax(-1), dropout_p, True) @ values).to(query.dtype)
    # A row that is masked whole gives zeros.
    is_masked = ~attn_mask if attn_mask.dtype == torch.bool else attn_mask == -math.inf
    is_live = (~is_masked).any(-1, keepdim=True)
    if attn_mask.dtype != torch.bool:
        scores = scores + attn_mask.masked_fill(is_masked, 0)
    shares = scores.masked_fill(is_masked & is_live, -math.inf).softmax(-1).masked_fill(~is_live, 0)
    return (torch.dropout(shares, dropout_p, True) @ values).to(query.dtype)


def one_hot(tensor: Any, num_classes: int = -1) -> Any:
    count = int(tensor.max()) + 1 if num_classes < 0 else num_classes
    return (tensor.unsqueeze(-1) == torch.arange(count)).long()


# PyTorch would choose among its kernels for attention, or scale both factors, and it reads the values for `one_hot`.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.scaled_dot_product_attention: attention,
    torch.nn.functional.one_hot: one_hot,
}
