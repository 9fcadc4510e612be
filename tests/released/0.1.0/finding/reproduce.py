"""A finding of opgauge."""

# aten::flip.out gives a wrong value on opgauge faulty 0.1.0
# When: channels-last input
# y[0,0,0,1] is 3; accepted: 2 (2 of 4 elements wrong)
from math import inf, nan

import torch


class Case(torch.nn.Module):
    def forward(self, t0):
        t1 = torch.ops.aten.flip(t0, dims=[])
        return [t1]


def inputs():
    return (
        torch.tensor([1, 2, 3, 4], dtype=torch.float32).reshape([1,2,1,2]).clone(memory_format=torch.channels_last),
    )


expected = Case()(*inputs())
print("PyTorch gives", expected)
