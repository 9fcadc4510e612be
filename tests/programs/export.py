"""Exports the programs in `features/`, each of which uses one part of the file format.

Run it with an interpreter that has ExecuTorch 1.6: `python tests/programs/export.py`.
With ExecuTorch 1.0 it exports only `returned`, which later releases plan in another way.
"""

from importlib.metadata import version
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import Dim, export

FOLDER = Path(__file__).parent / "features"


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([10.0, 20.0]))

    def forward(self, x):
        return self.total.add_(x) * 2


def save(name, programs, partitioners=None, **config):
    edge = to_edge_transform_and_lower(programs, partitioner=partitioners)
    program = edge.to_executorch(ExecutorchBackendConfig(**config)).buffer
    # Stack traces are left out by default, so the file holds no path.
    (FOLDER / f"{name}.pte").write_bytes(program)


def put(x):
    y = torch.cat([x, x]) * 3
    y[torch.arange(1, 3)] = x
    return y + y


def main():
    if version("executorch").startswith("1.0"):
        save("returned", export(Function(put), (torch.ones(2),)), run_reinplace_pass=True)
        return
    pair = torch.ones(2, 2), torch.ones(2, 2)
    add = Function(torch.add)
    save("add", export(add, pair))
    save("methods", {"plus": export(add, pair), "negate": export(Function(torch.neg), (torch.ones(3),))})
    save("long", export(Function(torch.neg), (torch.ones(5000),)))
    save("counter", export(Counter(), (torch.ones(2),)), passes=[InitializedMutableBufferPass(["total"])])
    save("delegated", export(add, pair), [XnnpackPartitioner()])
    save(
        "unplanned",
        export(add, pair),
        memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False),
    )
    numbers = Function(lambda x, step, flag: (x.reshape(-1) + step, x.shape[0] * 3 + 1, None, flag))
    save(
        "numbers",
        export(
            numbers,
            (torch.ones(4, 2), 0.5, True),
            dynamic_shapes=(({0: Dim("rows", min=1, max=8)}, None, None),),
        ),
    )


if __name__ == "__main__":
    main()
