"""Runs a reference on tensors of the given shapes, and writes its calls in the operators that the oracle knows."""

from __future__ import annotations

import functools
import linecache
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode

from opgauge._torch.domains import Domains
from opgauge._torch.recorder import Recorder, by_name
from opgauge._torch.rewrites import FUNCTIONS, REWRITES
from opgauge._torch.tensors import CODES, DTYPES, flattened

aten = torch.ops.aten
# What the oracle's pass over one element costs, in multiplications of a matrix product.
ELEMENT_WORK = 32
MOST_CALLS = 1500
LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen")
COPIES = {"alias", "alias_copy", "clone", "detach", "detach_copy", "lift_fresh", "lift_fresh_copy"}
# They make a number or a shape of a tensor's values.
READS = {"_local_scalar_dense", "allclose", "equal", "is_nonzero", "masked_select", "nonzero"}
# They take a tensor's values out of PyTorch, and no operator shows that.
ESCAPES = {"__array__", "__dlpack__", "data_ptr", "numpy", "tolist", "untyped_storage"}
FOR_NUMBERS = {"Tensor": "Scalar", "Tensor_mode": "Scalar_mode"}
# What no value depends on.
IGNORED = {"memory_format", "non_blocking"}


class Untraceable(BaseException):
    """No `except Exception` in a reference may catch it."""


class TooLarge(BaseException):
    pass


def place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first line of the user's among the frames."""
    for frame, line in frames:
        if not (path := frame.f_code.co_filename).startswith(LIBRARIES):
            return described(path, line)
        if frame.f_code is record.__code__:
            break
    return "the reference"


@functools.cache
def described(path: str, line: int) -> str:
    source = linecache.getline(path, line).strip()[:100]
    return f"{os.path.basename(path)}:{line}" + (f", `{source}`" if source else "")


def here() -> str:
    return place(traceback.walk_stack(sys._getframe()))


def tensors_in(values: Iterable[Any]) -> list[Any]:
    items = (item for value in values for item in (value if isinstance(value, (list, tuple)) else [value]))
    return [item for item in items if isinstance(item, torch.Tensor)]


def foreseen_work(base: str, overload: Any, args: Any) -> int:
    """Of the calls whose result can be far larger than their operands, so that none is made that is too large."""
    if base in ("mm", "bmm"):
        return int(math.prod(args[0].shape[:-1]) * args[1].shape[-1] * (args[0].shape[-1] + ELEMENT_WORK))
    if base in ("embedding", "index", "index_select"):
        positions = tensors_in(args[1:])[0].numel()
        return int(ELEMENT_WORK * positions * math.prod(sorted(args[0].shape)[:-1]))
    if torch.Tag.pointwise in overload.tags:
        columns = zip(*([*reversed(one.shape), *[1] * 16][:16] for one in tensors_in(args)), strict=True)
        return ELEMENT_WORK * math.prod(map(max, columns))
    if base in ("full", "expand", "expand_copy"):
        return ELEMENT_WORK * abs(math.prod(args[base != "full"]))
    return 0


@functools.cache
def parameters_of(name: str) -> frozenset[str]:
    base, _, overload = name.removeprefix("aten::").partition(".")
    schema = getattr(getattr(aten, base), overload or "default")._schema
    return frozenset(one.name for one in schema.arguments) - IGNORED


def exact_dtype(number: Any) -> Any:
    return torch.float64 if isinstance(number, float) else None


class Tracer(Recorder):
    def __init__(self, known: dict[Any, str], arguments: list[Any], work_limit: int) -> None:
        super().__init__(known)
        self.work, self.work_limit = 0, work_limit
        self.places: list[str] = []
        # The names of the tensors that depend on an input.
        self.variables: set[str] = set()
        self.domains = Domains(len(arguments))
        # The calls that are being decomposed, outermost first.
        self.composites: list[Any] = []
        # The 16-bit dtype of the call that is being decomposed, if it has one.
        self.half: Any = None
        for position, tensor in enumerate(arguments):
            if isinstance(tensor, torch.Tensor):
                self.lines.append(f"input {self.declare(tensor)} = draw(normal)")
                self.variables.add(self.argument(tensor))
                self.domains.start(tensor, position)

    def is_variable(self, tensor: Any) -> bool:
        return id(tensor) in self.names and self.names[id(tensor)][0] in self.variables

    def recognize(self, tensor: Any) -> None:
        """A new object over a variable's memory, such as a `Parameter`, is no constant."""
        sharers = [(name, one) for name, one in self.names.values() if torch._C._is_alias_of(one, tensor)]
        sharers = [(name, one) for name, one in sharers if name in self.variables]
        for name, one in sharers:
            if one.dtype == tensor.dtype and one.is_set_to(tensor):
                self.names[id(tensor)] = (name, tensor)
                return
        if sharers:
            raise Untraceable(f"{here()}: a tensor is made over another's memory")

    def argument(self, value: Any) -> str:
        if isinstance(value, torch.Tensor) and id(value) not in self.names:
            self.recognize(value)
        return super().argument(value)

    def __torch_dispatch__(self, overload: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        base, options = overload.overloadpacket.__name__, kwargs or {}
        for unseen in (one for one in tensors_in([*args, *options.values()]) if id(one) not in self.names):
            self.recognize(unseen)
        variables = [one for one in tensors_in([*args, *options.values()]) if self.is_variable(one)]
        if base in COPIES:
            result = overload(*args, **options)
            self.names[id(result)] = (self.argument(args[0]), result)
            self.domains.follow("alias", args, result, variables)
            return result
        if base in READS or (base == "index" and any(one.dtype == torch.bool for one in tensors_in(args[1]))):
            if base == "index" and not any(self.is_variable(one) for one in tensors_in(args[1])):
                return self.expanded(overload, REWRITES["index_by_mask"], args, options)
            if variables:
                raise Untraceable(f"{here()}: a branch, a number or a shape depends on a tensor's values")
            return overload(*args, **options)
        if base.startswith("_assert"):
            return None
        if overload._schema.is_mutable:
            return self.change(overload, args, options)
        if (
            base in REWRITES
            and (result := self.expanded(overload, REWRITES[base], args, options)) is not NotImplemented
        ):
            return result
        # Python passes a number to the overload for tensors, but it does not promote as a tensor does.
        if overload._overloadname in FOR_NUMBERS and len(args) > 1 and isinstance(args[1], (int, float)):
            overload = getattr(overload.overloadpacket, FOR_NUMBERS[overload._overloadname], overload)
        if name := self.name_for(overload):
            return self.call(name, overload, args, options, variables)
        if overload not in self.composites:
            if (result := self.expanded(overload, overload.decompose, args, options)) is not NotImplemented:
                return result
            if overload.namespace == "prims":
                in_aten = functools.partial(overload._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd)
                return self.expanded(overload, in_aten, args, options)
            if overload in decomposition_table:
                return self.decomposed(overload, args, options)
        raise self.unknown(overload)

    def decomposed(self, overload: Any, args: Any, options: dict[str, Any]) -> Any:
        """A decomposition computes in `f32`, where PyTorch's own kernel may round each step to its 16-bit dtype."""
        floats = {one.dtype for one in tensors_in(args) if one.is_floating_point()}
        outer, self.half = self.half, floats.pop() if floats in ({torch.float16}, {torch.bfloat16}) else self.half
        try:
            return self.expanded(overload, decomposition_table[overload], args, options)
        finally:
            self.half = outer

    def unknown(self, overload: Any) -> Untraceable:
        part = f", which is part of {self.composites[0]}" if self.composites else ""
        return Untraceable(f"{here()}: the oracle does not know the operator {overload}{part}")

    def change(self, overload: Any, args: Any, options: dict[str, Any]) -> Any:
        """The reference's own changes are gone by now, but PyTorch's composite operators change their temporaries."""
        base, target = overload.overloadpacket.__name__, args[0]
        plain = getattr(getattr(aten, base[:-1], None), overload._overloadname, None) if base.endswith("_") else None
        sharers = [one for _, one in self.names.values() if one is not target and torch._C._is_alias_of(one, target)]
        if plain is None or sharers:
            raise self.unknown(overload)
        result = self.expanded(overload, lambda: plain(*args, **options).to(target.dtype), (), {})
        self.names[id(target)] = (self.argument(result), target.copy_(result))
        return target

    def expanded(self, overload: Any, way: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        self.composites.append(overload)
        try:
            with self:
                return way(*args, **options)
        finally:
            self.composites.pop()

    def spend(self, work: int, is_done: bool) -> None:
        if self.work + work > self.work_limit or len(self.places) >= MOST_CALLS:
            raise TooLarge
        self.work += work * is_done

    def call(self, name: str, overload: Any, args: Any, options: dict[str, Any], variables: list[Any]) -> Any:
        base = overload.overloadpacket.__name__
        self.spend(foreseen := foreseen_work(base, overload, args), is_done=False)
        result = overload(*args, **options)
        results = tensors_in([result])
        self.spend(foreseen if base in ("mm", "bmm") else ELEMENT_WORK * sum(one.numel() for one in results), True)
        for odd in (one for one in [*tensors_in(args), *results] if one.dtype not in CODES or one.is_complex()):
            raise Untraceable(f"{here()}: the oracle cannot follow {overload} in {odd.dtype}")
        given = {key: value for key, value in by_name(overload, args, options).items() if key in parameters_of(name)}
        self.write(results, name, self.keywords(overload, given, exact_dtype))
        self.places.append(here())
        self.variables.update(self.argument(one) for one in results if variables)
        self.domains.follow(name.removeprefix("aten::").partition(".")[0], args, result, variables)
        if self.half and torch.Tag.pointwise in overload.tags and results[0].dtype == torch.float32:
            return self.expanded(overload, lambda: result.to(self.half).float(), (), {})
        return result


class Functions(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Sees the reference's calls before PyTorch has chosen operators for them."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", None) in ESCAPES and torch._C._functorch.is_functionaltensor(args[0]):
            raise Untraceable(f"{here()}: `{function.__name__}` takes values out of PyTorch")
        return FUNCTIONS.get(function, function)(*args, **(kwargs or {}))


def record(reference: Callable[..., Any], arguments: list[Any], limit: int, known: dict[Any, str]) -> dict[str, Any]:
    def without_changes(*given: Any) -> list[Any]:
        results = flattened(reference(*given), "the reference")
        for position, one in enumerate(given):
            if isinstance(one, torch.Tensor):
                inner = torch._C._functorch.get_unwrapped(one)
                torch._sync(one)
                if torch._C._functorch.get_unwrapped(one) is not inner or inner is not arguments[position]:
                    raise Untraceable(f"the reference changes input {position}; have it change a clone")
        return results

    with Tracer(known, arguments, limit) as tracer, Functions():
        results = torch.func.functionalize(without_changes, remove="mutations")(*arguments)
    outputs = []
    for result in results:
        copy = result.detach()
        tracer.write([copy], "aten::alias_copy.out", [tracer.argument(result)])
        tracer.places.append("the reference's result")
        outputs.append(tracer.argument(copy))
    text = "\n".join(["opgauge 1", *tracer.lines, "output " + ", ".join(outputs)])
    return {"text": text, "places": tracer.places, "domains": tracer.domains.found(), "work": tracer.work}


def trace(reference: Callable[..., Any], given: list[Any], limit: int, known: dict[Any, str]) -> dict[str, Any]:
    """`given` has a dtype and sizes for each tensor, and each number itself."""
    refusal = ""
    # Zero is a valid index, and one a valid divisor.
    for value in (0, 1):
        arguments = [torch.full(one[1], value, dtype=DTYPES[one[0]]) if isinstance(one, list) else one for one in given]
        try:
            return {"Ok": record(reference, arguments, limit, known)}
        except TooLarge:
            return {"Err": "too_large"}
        except Untraceable as error:
            return {"Err": {"untraceable": str(error)}}
        except Exception as error:
            where = place(reversed(list(traceback.walk_tb(error.__traceback__))))
            shapes = ", ".join(str(one[1] if isinstance(one, list) else one) for one in given)
            refusal = refusal or f"{where}: on {shapes} it raises {type(error).__name__}: {error}"
    return {"Err": {"refused": refusal}}
