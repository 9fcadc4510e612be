"""The backends `torch` and `torch:DEVICE`."""

from __future__ import annotations

import functools

import torch

from opgauge._formats import graph, pte
from opgauge._torch.devices import end_if_lost, open_device
from opgauge._torch.interpreter import GraphInterpreter, PteInterpreter
from opgauge._torch.lift import as_graph
from opgauge._worker import protocol as worker


def load(request: worker.Request) -> worker.Execute:
    if request.format == graph.NAME:
        return GraphInterpreter(graph.parse(request.program)).execute
    return PteInterpreter(request).execute


def load_on(device: str, request: worker.Request) -> worker.Execute:
    is_graph = request.format == graph.NAME
    calls = (
        graph.parse(request.program)
        if is_graph
        else as_graph(pte.Method(request.program, request.method, request.weights))
    )
    interpreter = GraphInterpreter(calls, device)

    def execute(inputs: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            return interpreter.execute(inputs)
        except NotImplementedError as error:
            # This is how PyTorch says that a device lacks an operator or a dtype.
            raise worker.UnsupportedError(str(error).partition(". ")[0]) from error
        except Exception:
            end_if_lost(device)
            raise

    return execute


def main(channel: worker.Channel, arguments: list[str]) -> None:
    """The argument is the device, unless that is the CPU."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    served = worker.Worker(f"PyTorch {torch.__version__}", load, formats=[graph.NAME, "pte"])
    for device in arguments:
        open_device(device)
        # The bounds are those of f32, of which CUDA's convolutions keep only ten bits by default.
        torch.backends.cudnn.allow_tf32 = False
        served.name, served.load, served.forks = f"{served.name} on {device}", functools.partial(load_on, device), False
    worker.serve(channel, served)
