"""Arm's VGF delegate with its own quantizer. `ci/vgf` runs it."""

from typing import Any

from executorch.backends.arm.quantizer import VgfQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner

PROFILE = "TOSA-1.0+INT"


def partitioner() -> Any:
    return VgfPartitioner(VgfCompileSpec(PROFILE))


def quantizer() -> Any:
    return VgfQuantizer(VgfCompileSpec(PROFILE)).set_global(get_symmetric_quantization_config())
