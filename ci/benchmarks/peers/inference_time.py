"""Times one of export_models.py's models on a peer, and prints the seconds of each run.

Usage: inference_time.py FOLDER torch|xnnpack THREADS RUNS TOLERANCE, with tests/peers in PYTHONPATH
"""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file


def eager(folder: Path, threads: int) -> Any:
    from export_models import MODELS

    torch.set_num_threads(threads)
    return MODELS[folder.name]()[0].eval()


def lower_for_xnnpack(folder: Path, path: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from export_models import MODELS

    # A quantized model is calibrated on its input, which must be the one that it was exported with.
    torch.manual_seed(0)
    model, inputs = MODELS[folder.name]()
    lowered = to_edge_transform_and_lower(torch.export.export(model.eval(), inputs), partitioner=[XnnpackPartitioner()])
    unfinished = path.with_suffix(".part")
    unfinished.write_bytes(lowered.to_executorch().buffer)
    unfinished.rename(path)


def xnnpack(folder: Path, threads: int) -> Any:
    from executorch.extension.pybindings import portable_lib

    path = folder / "xnnpack.pte"
    if not path.exists():
        lower_for_xnnpack(folder, path)
    torch.set_num_threads(threads)
    portable_lib._unsafe_reset_threadpool(threads)
    module = portable_lib._load_for_executorch(str(path))
    return lambda *inputs: module.forward(inputs)[0]


def main(folder: Path, peer: str, threads: str, runs: str, tolerance: str) -> None:
    inputs = [tensor for _, tensor in sorted(load_file(folder / "inputs.safetensors").items())]
    with torch.no_grad():
        model = {"torch": eager, "xnnpack": xnnpack}[peer](folder, int(threads))
    with torch.inference_mode():
        expected = load_file(folder / "expected.safetensors")["0"]
        torch.testing.assert_close(model(*inputs), expected, rtol=1e-3, atol=float(tolerance))
        for _ in range(int(runs)):
            start = time.perf_counter()
            model(*inputs)
            print(time.perf_counter() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
