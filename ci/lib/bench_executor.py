"""The executor's cost for each operator and for loading a model, against ExecuTorch 1.6's C++ runtime."""

import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from measuring import ROOT, Benchmark, example, model, python

MODELS = ROOT / ".peers/models"


@functools.cache
def peer() -> Path:
    """Builds the peer's driver against the installed wheel."""
    found = subprocess.check_output([python(), ROOT / "harness/adapters/opgauge_locate.py", "executorch"], text=True)
    package, driver = Path(found.split(maxsplit=2)[2].strip()), ROOT / ".peers/executor_rate"
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O2", str(ROOT / "tests/peers/executor_rate.cpp")]
    command += ["-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED", "-DET_USE_THREADPOOL"]
    command += [f"-I{package}/include", f"-I{package}/include/executorch/runtime/core/portable_type/c10"]
    command += [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-Wl,--no-as-needed"]
    command += ["-lexecutorch", "-lexecutorch_threadpool", "-lexecutorch_kernels_optimized", "-o", str(driver)]
    subprocess.run(command, check=True)
    return driver


def chain() -> Path:
    path = MODELS / "chain.pte"
    if not path.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        subprocess.run([python(), ROOT / "tests/peers/export_chain.py", path], check=True)
    return path


def benchmark(job: str, program: Callable[[], Path], repeats: int, unit: str) -> Benchmark:
    def rate(driver: Path) -> float:
        return float(subprocess.check_output([driver, job, program(), str(repeats)]))

    return Benchmark(lambda: rate(example("executor_rate")), lambda: rate(peer()), unit, 1)


BENCHMARKS = {
    "executor_overhead": benchmark("execute", chain, 10_000, "executions/s"),
    "program_load": benchmark("load", lambda: model("distilgpt2") / "program.pte", 1_000, "loads/s"),
}
