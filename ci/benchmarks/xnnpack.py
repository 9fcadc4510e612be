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
# The peers' operators.
FLOATS = "--ops", "add.out,mul.out,sub.out,maximum.out"
INT8 = "--quantize", "--ops", "linear.out,convolution.out,add.out,mul.out"


class Run(NamedTuple):
    report: Any
    # Cases that ran on the delegate, and the different programs among them.
    cases: int
    programs: int


def run(seconds: int, *arguments: str) -> Run:
    """With an empty cache. As for the peer, the imports are not on the clock."""
    backend = "--backend", "xnnpack", "--python", python()
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, OPGAUGE_CACHE=cache):
        made = report("run", *backend, "--time", str(seconds), *arguments)[0]
        programs = sum(b'"lowered"' in entry.read_bytes()[:16] for entry in Path(cache).glob("*/lowered-*/*.quick"))
    return Run(made, sum(made["counts"].values()) - made["counts"]["unsupported"], programs)


def cases() -> float:
    return run(SECONDS, *FLOATS, "--jobs", "1").cases / SECONDS


def programs(*options: str) -> float:
    """Those that are lowered only to shrink a failure count too."""
    return run(SECONDS, *options, "--jobs", "1").programs / SECONDS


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
