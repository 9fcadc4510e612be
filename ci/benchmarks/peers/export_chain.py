"""Usage: export_chain.py OUT.pte

Exports a chain of 1,000 operators on tensors of one element.
"""

import sys
from pathlib import Path

import torch
from executorch.exir import to_edge


class Chain(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x
        for _ in range(250):
            y = torch.relu(-(y + x) * x)
        return y


Path(sys.argv[1]).write_bytes(to_edge(torch.export.export(Chain(), (torch.ones(1),))).to_executorch().buffer)
