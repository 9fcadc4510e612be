"""Trace events a second to a file, against Halide 21 on the same 44-byte events."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import PEERS
from lib.measuring import example, python
from lib.rounds import Benchmark, in_turns

EVENTS = "1000000"
REPEATS = "7"


def ours(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(example("trace_rate")), str(Path(folder, "trace")), str(threads), EVENTS, REPEATS]
        return float(subprocess.check_output(command))


def peer(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"HL_TRACE_FILE": str(Path(folder, "trace")), "HL_NUM_THREADS": str(threads)}
        command = [python("tracing"), str(PEERS / "halide_rate.py"), EVENTS, REPEATS]
        return float(subprocess.check_output(command, env=environment))


BENCHMARKS = {
    "trace_1_thread": Benchmark(in_turns(partial(ours, 1), partial(peer, 1)), "events/s", 1.5),
    "trace_2_threads": Benchmark(in_turns(partial(ours, 2), partial(peer, 2)), "events/s", 5),
}
