"""The counter stream against memcpy, its memory as it goes on, and ResNet-18 with and without profiling at 1 kHz."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from measuring import ROOT, Benchmark, model


def drive(*arguments: str | Path) -> tuple[float, float]:
    example = "--package", "opgauge-runtime", "--example", "counter_speed"
    command = "cargo", "run", "--release", "--locked", "--quiet", *example, "--", *arguments
    ours, peer = map(float, subprocess.check_output(command, cwd=ROOT, text=True).split())
    return ours, peer


def paired(measure: Callable[[], tuple[float, float]], unit: str, target: float) -> Benchmark:
    """Both sides come from one process, since a difference of 3% is less than that between two."""
    peers: list[float] = []

    def ours() -> float:
        rate, peer = measure()
        peers.append(peer)
        return rate

    return Benchmark(ours, peers.pop, unit, target)


def profile(source: str) -> tuple[float, float]:
    return drive("profile", model("resnet18") / "program.pte", source)


def streams_in_a_gibibyte() -> tuple[float, float]:
    after_long_run, after_short_run = drive("memory")
    return 2**20 / after_long_run, 2**20 / after_short_run


BENCHMARKS = {
    "counter_stream": paired(lambda: drive("stream"), "bytes/s", 0.5),
    "counter_stream_memory": paired(streams_in_a_gibibyte, "streams/GiB", 0.99),
    "profile_overhead": paired(lambda: profile("auto"), "executions/s", 0.97),
    "profile_overhead_portable": paired(lambda: profile("portable"), "executions/s", 0.97),
}
