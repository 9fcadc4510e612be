"""Delegated cases and programs judged a second on XNNPACK, against exporting and lowering one module for each."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks import PEERS
from lib.measuring import python, report
from lib.rounds import Benchmark, in_turns

SECONDS = 20
# The cache has all of a batch within this many seconds.
WRITING = 0.1
# The peers' operators.
FLOATS = "--ops", "add.out,mul.out,sub.out,maximum.out", "--expect", str(Path(__file__).with_name("floats.toml"))
INT8 = "--quantize", "--ops", "linear.out,convolution.out,add.out,mul.out"


class Run(NamedTuple):
    report: Any
    # Cases that ran on the delegate.
    cases: int
    # When each different program was lowered, in order.
    lowered: list[float]


def run(seconds: int, *arguments: str) -> Run:
    """With an empty cache. As for the peer, the imports are not on the clock."""
    backend = "--backend", "xnnpack", "--python", python()
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, OPGAUGE_CACHE=cache):
        made = report("run", *backend, "--time", str(seconds), *arguments)[0]
        entries = Path(cache).glob("*/lowered-*/*.quick")
        lowered = sorted(entry.stat().st_mtime for entry in entries if b'"lowered"' in entry.read_bytes()[:16])
    return Run(made, sum(made["counts"].values()) - made["counts"]["unsupported"], lowered)


def cases() -> float:
    return run(SECONDS, *FLOATS, "--jobs", "1").cases / SECONDS


def programs(*options: str) -> float:
    """From the end of the first batch, as the peer leaves out its first case. Those lowered for shrinking count too."""
    lowered = run(SECONDS, *options, "--jobs", "1").lowered
    return sum(time > lowered[0] + WRITING for time in lowered) / (lowered[-1] - lowered[0])


def peer(cases: int = 8, route: str = "xnnpack") -> float:
    command: list[str | Path] = [python(), PEERS / "export_rate.py", str(cases), route]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True))


BENCHMARKS = {
    "xnnpack_case_rate": Benchmark(in_turns(cases, peer), "cases/s", 10),
    "xnnpack_program_rate": Benchmark(in_turns(lambda: programs(*FLOATS), peer), "programs/s", 10),
    "xnnpack_int8_program_rate": Benchmark(
        in_turns(lambda: programs(*INT8), lambda: peer(4, "int8")), "programs/s", 10
    ),
}
