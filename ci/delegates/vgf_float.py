"""Arm's VGF delegate for `--backend delegate:FILE`, in floats. `ci/vgf` runs it."""

from typing import Any

from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner


def partitioner() -> Any:
    return VgfPartitioner(VgfCompileSpec("TOSA-1.0+FP"))
