"""Devices other than the CPU."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def trouble_with(device: str) -> str | None:
    """Why the device cannot be used, if it cannot."""
    try:
        torch.ones(1).to(device).cpu()
    except Exception as error:
        return str(error).strip().partition("\n")[0]
    return None


def open_device(device: str) -> None:
    if why := trouble_with(device):
        sys.exit(f"PyTorch cannot use the device {device!r}: {why}")


def end_if_lost(device: str) -> None:
    """After an illegal access, CUDA fails every later call. That is a crash, and the next case needs a new process."""
    if device != "cpu" and (why := trouble_with(device)):
        print(f"the device is lost: {why}", file=sys.stderr, flush=True)
        os._exit(1)


class DefaultDevice(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """`torch.device` as a context does this only for the functions of `torch`, and not for those of `torch.ops`."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = torch.device(device)

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        parameters = function._schema.arguments if hasattr(function, "_schema") else []
        makes = function is torch.empty or any(one.name == "device" for one in parameters)
        return function(*args, **({"device": self.device} if makes else {}), **(kwargs or {}))
