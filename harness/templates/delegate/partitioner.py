"""An ExecuTorch delegate for opgauge. `partitioner` is all that it needs.

If your delegate's runtime is not part of the installed ExecuTorch, load the library that registers it here.
"""

from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner


def partitioner() -> Any:
    """Called for each graph that is lowered. XNNPACK's stands in for yours."""
    return XnnpackPartitioner()


# To test quantized graphs too, give the PT2E quantizer that your users have:
#
# def quantizer():
#     return YourQuantizer()
