"""Large cases made and judged a second, without the backend's time, against the same test written with PyTorch.

The rate is the geometric mean over four calls, on one thread.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import PEERS
from lib.measuring import pinned_to, python, report
from lib.rounds import Benchmark, in_turns

# The shapes of the inputs and of the result, and the call. peers/large_case_time.py has the same ones.
CALLS = {
    "mm": (["1024,1024", "1024,1024"], "1024,1024", "mm.out(x0, x1)"),
    "convolution": (
        ["1,64,56,56", "64,64,3,3"],
        "1,64,56,56",
        "convolution.out(x0, x1, none, [1,1], [1,1], [1,1], false, [0,0], 1)",
    ),
    "softmax": (["64,32768"], "64,32768", "_softmax.out(x0, 1, false)"),
    "add": (["4000000", "4000000"], "4000000", "add.out(x0, x1)"),
}
# Each side takes the mean of this many cases in one process, as a run would have them.
COPIES = 4


def rate(side: str, seconds: dict[str, float]) -> float:
    print(side, *(f"{name} {1000 * value:.1f} ms" for name, value in seconds.items()), file=sys.stderr)
    return 1 / statistics.geometric_mean(seconds.values())


def our_seconds(inputs: list[str], result: str, call: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(COPIES):
            lines = [
                f"input x{at} f32[{shape}] = draw(normal, seed={2 * copy + at})" for at, shape in enumerate(inputs)
            ]
            text = "\n".join(["opgauge 1", *lines, f"y f32[{result}] = {call}", "output y"])
            Path(scratch, f"{copy}.case").write_text(text)
        checked = report("check", scratch, "--backend", "cpu")[0]
    if checked["counts"]["pass"] != COPIES:
        raise RuntimeError(f"{call} does not pass")
    return float(checked["seconds"] - checked["backend_seconds"]) / COPIES


def ours() -> float:
    with pinned_to(1):
        return rate("ours", {name: our_seconds(*call) for name, call in CALLS.items()})


def peer() -> float:
    script = PEERS / "large_case_time.py"
    return rate("peer", json.loads(subprocess.check_output([python(), script, str(COPIES)], text=True)))


BENCHMARKS = {"large_case": Benchmark(in_turns(ours, peer), "cases/s", 0.8)}
