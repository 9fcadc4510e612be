"""Cases judged a second on ONNX Runtime, against PyTorch's fastest exporter and against NNSmith."""

import functools
import os
import subprocess
from pathlib import Path

from benchmarks import PEERS
from lib.measuring import python, report
from lib.rounds import Benchmark, in_turns

# Those of the exporter's cases.
OPERATORS = "add.out,tanh,mm,_softmax,sum,convolution"


def ours(*options: str) -> float:
    backend = "--backend", "onnxruntime", "--python", python("onnx")
    run, measured = report("run", *backend, *options, "--max-elements", "20000", "--jobs", "1", "--cases", "20000")
    return float(run["counts"]["pass"] + run["counts"]["fail"]) / measured.seconds


def peer(name: str) -> float:
    # It borrows PyTorch from ExecuTorch's environment.
    (packages,) = Path(python("nnsmith")).parents[1].glob("lib/*/site-packages")
    command, environment = [python(), str(PEERS / "onnx_rate.py"), name, "10"], {"PYTHONPATH": str(packages)}
    return float(subprocess.check_output(command, env=os.environ | environment, stderr=subprocess.DEVNULL).split()[-1])


BENCHMARKS = {
    "onnx_case_rate": Benchmark(
        in_turns(functools.partial(ours, "--ops", OPERATORS), functools.partial(peer, "export")), "cases/s", 8
    ),
    "onnx_case_rate_nnsmith": Benchmark(in_turns(ours, functools.partial(peer, "nnsmith")), "cases/s", 1),
}
