"""`opgauge compile` from start to end, against calling `cc` with the same options.

A ratio of 0.91 is an overhead of 10%. The time of a cache hit is 1 over our rate in `compile_cached`.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lib.measuring import ROOT, opgauge
from lib.rounds import Benchmark, in_turns

SECONDS = 2.0
PLUGIN = (ROOT / "runtime/examples/kernels.c").read_text()


def ours() -> list[str | Path]:
    return [opgauge(), "compile", "kernel.c", "--output", "kernel.so"]


def peer() -> list[str | Path]:
    return ["cc", "-O2", "-shared", "-fPIC", "-pipe", "kernel.c", "-lm", "-o", "kernel.so"]


def rate(side: Callable[[], list[str | Path]], *, is_new: bool) -> float:
    """From the median time. A new source each time misses the cache, and is then stored in it."""
    command = side()
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "runtime/include/opgauge.h", folder)
        environment = os.environ | {"OPGAUGE_CACHE": f"{folder}/cache", "CC": "cc", "OPGAUGE_COMPILE_HELPER": ""}
        while len(times) < 5 or sum(times) < SECONDS:
            Path(folder, "kernel.c").write_text(f"{PLUGIN}/* {len(times) if is_new else 0} */\n")
            start = time.perf_counter()
            subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - start)
    return 1 / statistics.median(times)


def benchmark(*, is_new: bool, target: float) -> Benchmark:
    sides = [partial(rate, side, is_new=is_new) for side in (ours, peer)]
    return Benchmark(in_turns(*sides), "compiles/s", target)


BENCHMARKS = {
    "compile_plugin": benchmark(is_new=True, target=0.91),
    "compile_cached": benchmark(is_new=False, target=1),
}
