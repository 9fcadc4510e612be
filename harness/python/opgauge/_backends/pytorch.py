"""The `torch` backend."""

from __future__ import annotations

import torch

from opgauge._formats import graph
from opgauge._torch.interpreter import GraphInterpreter, PteInterpreter
from opgauge._worker import protocol as worker


def load(request: worker.Request) -> worker.Execute:
    if request.format == graph.NAME:
        return GraphInterpreter(graph.parse(request.program)).execute
    return PteInterpreter(request).execute


def main(channel: worker.Channel, _arguments: list[str]) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    worker.serve(channel, worker.Worker(f"PyTorch {torch.__version__}", load, formats=[graph.NAME, "pte"]))
