"""A second device for PyTorch, `toy`. As with CUDA, no fork can use it once it has been opened.

Its `relu` loses NaN, it lacks `sin`, and after `cos` every call fails.
"""

import os

import torch
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
state = {}


def open_device():
    if state.setdefault("process", os.getpid()) != os.getpid():
        raise RuntimeError("Cannot re-initialize toy in forked subprocess")
    if "fault" in state:
        raise RuntimeError("an illegal memory access was encountered")


class ToyTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        place = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, **place, dtype=inner.dtype, device="toy")
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, overload, types, args=(), kwargs=None):
        return run(overload, *args, **(kwargs or {}))


def run(overload, *args, **options):
    if overload is aten.cos.default:
        state["fault"] = True
    open_device()
    if overload is aten.sin.default:
        raise NotImplementedError("toy has no sin")
    leaves = options.get("device") == torch.device("cpu")
    inner, options = tree_map_only(ToyTensor, lambda tensor: tensor.inner, (args, options))
    result = overload(*inner, **{**options, **({"device": "cpu"} if "device" in options else {})})
    if overload is aten.relu.default:
        result = result.masked_fill(result != result, 0)
    if overload._schema.is_mutable:
        return args[0]
    return tree_map(lambda one: ToyTensor(one) if isinstance(one, torch.Tensor) and not leaves else one, result)


def register():
    if not hasattr(torch, "toy"):
        _setup_privateuseone_for_python_backend("toy")
        state["library"] = library = torch.library.Library("aten", "IMPL")
        for overload in (aten.empty.memory_format, aten.empty_strided.default, aten.full.default):
            library.impl(overload, lambda *args, own=overload, **options: run(own, *args, **options), "PrivateUse1")
