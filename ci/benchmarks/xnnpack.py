"""Delegated cases judged a second on XNNPACK, against exporting and lowering one module for each."""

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
        programs = sum(b'"delegated"' in entry.read_bytes()[:16] for entry in Path(cache).glob("*/lowered-*/*.quick"))
    return Run(made, sum(made["counts"].values()) - made["counts"]["unsupported"], programs)


def ours() -> float:
    return run(SECONDS, "--ops", "add.out,mul.out,sub.out,maximum.out", "--jobs", "1").cases / SECONDS


def peer(cases: int = 8) -> float:
    command: list[str | Path] = [python(), PEERS / "export_rate.py", str(cases), "xnnpack"]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True))


BENCHMARKS = {"xnnpack_case_rate": Benchmark(in_turns(ours, peer), "cases/s", 10)}
