"""The `xnnpack` backend, which is `delegate:` with this file."""

from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner


def partitioner() -> Any:
    return XnnpackPartitioner()
