"""The counter stream against memcpy, its memory as it goes on, and ResNet-18 with and without profiling at 1 kHz."""

import subprocess
from pathlib import Path

from lib.measuring import example, model
from lib.rounds import Benchmark, Rates


def drive(*arguments: str | Path) -> Rates:
    """Both sides come from one process, since a difference of 3% is less than that between two."""
    ours, peer = map(float, subprocess.check_output([example("counter_speed"), *arguments]).split())
    return ours, peer


def profile(source: str) -> Rates:
    return drive("profile", model("resnet18") / "program.pte", source)


def streams_in_a_gibibyte() -> Rates:
    after_long_run, after_short_run = drive("memory")
    return 2**20 / after_long_run, 2**20 / after_short_run


BENCHMARKS = {
    "counter_stream": Benchmark(lambda: drive("stream"), "bytes/s", 0.5),
    "counter_stream_memory": Benchmark(streams_in_a_gibibyte, "streams/GiB", 0.99),
    "profile_overhead": Benchmark(lambda: profile("auto"), "executions/s", 0.97),
    "profile_overhead_portable": Benchmark(lambda: profile("portable"), "executions/s", 0.97),
}
