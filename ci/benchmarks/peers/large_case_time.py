"""Prints the seconds that a usual PyTorch test of each large call takes, without the kernel under test."""

import json
import sys
import time
from collections.abc import Callable

import torch

Call = Callable[..., torch.Tensor]
CALLS: dict[str, tuple[list[list[int]], Call]] = {
    "mm": ([[1024, 1024], [1024, 1024]], torch.mm),
    "convolution": ([[1, 64, 56, 56], [64, 64, 3, 3]], lambda x, weight: torch.conv2d(x, weight, padding=1)),
    "softmax": ([[64, 32768]], lambda x: torch.softmax(x, 1)),
    "add": ([[4_000_000], [4_000_000]], torch.add),
}


def seconds(shapes: list[list[int]], call: Call) -> float:
    start = time.perf_counter()
    inputs = [torch.randn(shape) for shape in shapes]
    paused = time.perf_counter()
    actual = call(*inputs)
    resumed = time.perf_counter()
    expected = call(*(tensor.double() for tensor in inputs))
    torch.testing.assert_close(actual, expected.float(), rtol=1e-3, atol=1e-3)
    return time.perf_counter() - resumed + paused - start


def main(copies: int) -> None:
    torch.set_num_threads(1)
    for shapes, call in CALLS.values():
        seconds(shapes, call)
    print(json.dumps({name: sum(seconds(*it) for _ in range(copies)) / copies for name, it in CALLS.items()}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
