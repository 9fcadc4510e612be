"""Inferences a second on the `cpu` backend, against the faster of ExecuTorch with XNNPACK and PyTorch eager."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from array import array
from functools import partial
from pathlib import Path

from benchmarks import PEERS
from lib.measuring import ROOT, example, model, python
from lib.rounds import Benchmark, in_turns

THREADS = "2"
RUNS = "100"


def elements(path: Path) -> list[bytes]:
    """The bytes of each tensor of a safetensors file, in the method's order."""
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    offsets = (header[key]["data_offsets"] for key in sorted(filter(str.isdigit, header), key=int))
    return [contents[start + first : start + end] for first, end in offsets]


def rate(*command: str | Path) -> float:
    """Runs a command that prints the seconds of each inference."""
    # The peer takes its models from export_models.py, which the tests use too.
    environment = os.environ | {"RAYON_NUM_THREADS": THREADS, "PYTHONPATH": str(ROOT / "tests/peers")}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    if ran.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{ran.stderr}")
    return 1 / statistics.median(map(float, ran.stdout.split()))


def tolerance(name: str) -> float:
    """A tie that falls the other way in one quantized layer moves the logits by a few of their steps."""
    return 0.25 if name.endswith("int8") else 1e-3


def ours(name: str) -> float:
    folder = model(name)
    with tempfile.TemporaryDirectory() as scratch:
        output, inputs = Path(scratch, "output"), []
        for position, contents in enumerate(elements(folder / "inputs.safetensors")):
            inputs.append(Path(scratch, str(position)))
            inputs[-1].write_bytes(contents)
        measured = rate(example("cpu_inference"), folder / "program.pte", RUNS, output, *inputs)
        got, expected = array("f", output.read_bytes()), array("f", elements(folder / "expected.safetensors")[0])
    slack = tolerance(name)
    if not all(abs(a - b) <= slack + 1e-3 * abs(b) for a, b in zip(got, expected, strict=True)):
        raise RuntimeError(f"{name}: the answer is not PyTorch's")
    return measured


def peer(name: str) -> float:
    script = PEERS / "inference_time.py"
    # PyTorch would run the quantized graph in floats.
    peers = ["xnnpack"] if name.endswith("int8") else ["xnnpack", "torch"]
    rates = {peer: rate(python(), script, model(name), peer, THREADS, RUNS, str(tolerance(name))) for peer in peers}
    print(name, *(f"{peer} {1000 / value:.1f} ms" for peer, value in rates.items()), file=sys.stderr)
    return max(rates.values())


BENCHMARKS = {
    f"cpu_{name.replace('-', '_')}": Benchmark(in_turns(partial(ours, name), partial(peer, name)), "inferences/s", goal)
    for name, goal in (("resnet18", 1.0), ("minilm", 1.0), ("resnet18-int8", 0.7))
}
