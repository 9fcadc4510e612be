"""Prints the cases a second of the usual route: export, lower, run and compare one small module per case.

Usage: export_rate.py CASES [xnnpack|int8]. With `int8` it is quantized by PT2E first.
Imports and one warm-up case are left out of the rate.
"""

import random
import sys
import time
import warnings
from collections.abc import Callable

warnings.simplefilter("ignore")
import torch  # noqa: E402
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner  # noqa: E402
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer  # noqa: E402
from executorch.exir import to_edge_transform_and_lower  # noqa: E402
from executorch.extension.pybindings.portable_lib import _load_for_executorch_from_buffer  # noqa: E402
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e  # noqa: E402

OPERATORS = [torch.add, torch.mul, torch.sub, torch.maximum]


class Call(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, operator: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return self.operator(a, b)


def quantized_case(seed: int) -> None:
    x, layers = (
        torch.randn(1, 3, 5, 4),
        [torch.nn.Linear(4, 6), torch.nn.Conv2d(3, 4, 2), Call(torch.add), Call(torch.mul)],
    )
    module, inputs = layers[seed % 4].eval(), (x,) if seed % 4 < 2 else (x, torch.randn_like(x))
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(xnnpack_quantizer.get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(module, inputs).module(), quantizer)
    prepared(*inputs)
    converted = convert_pt2e(prepared)
    edge = to_edge_transform_and_lower(torch.export.export(converted, inputs), partitioner=[XnnpackPartitioner()])
    got = _load_for_executorch_from_buffer(edge.to_executorch().buffer).forward(inputs)[0]
    torch.testing.assert_close(got, converted(*inputs), atol=0.1, rtol=0.04)


def float_case(seed: int) -> None:
    rng = random.Random(seed)
    shape = [rng.randint(1, 6) for _ in range(rng.randint(1, 4))]
    module, inputs = Call(OPERATORS[seed % len(OPERATORS)]), (torch.randn(shape), torch.randn(shape))
    partitioners = [XnnpackPartitioner()] if "xnnpack" in sys.argv else None
    edge = to_edge_transform_and_lower(torch.export.export(module, inputs), partitioner=partitioners)
    program = edge.to_executorch().buffer
    torch.testing.assert_close(_load_for_executorch_from_buffer(program).forward(inputs)[0], module(*inputs))


count, case = int(sys.argv[1]), quantized_case if "int8" in sys.argv else float_case
case(0)
start = time.perf_counter()
for seed in range(1, count + 1):
    case(seed)
print(count / (time.perf_counter() - start))
