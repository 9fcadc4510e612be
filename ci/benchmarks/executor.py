"""The executor's cost for each operator and for loading a model, against ExecuTorch 1.6's C++ runtime."""

import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks import PEERS
from lib.measuring import ROOT, example, model, python
from lib.rounds import Benchmark, in_turns

MODELS = ROOT / ".peers/models"


@functools.cache
def peer() -> Path:
    """Builds the peer's driver against the installed wheel."""
    locate = "import importlib.metadata as it; print(it.distribution('executorch').locate_file('executorch'))"
    package = subprocess.check_output([python(), "-c", locate], text=True).strip()
    driver = ROOT / ".peers/executor_rate"
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O2", str(PEERS / "executor_rate.cpp")]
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
        subprocess.run([python(), PEERS / "export_chain.py", path], check=True)
    return path


def benchmark(job: str, program: Callable[[], Path], repeats: int, unit: str) -> Benchmark:
    def rate(driver: Path) -> float:
        return float(subprocess.check_output([driver, job, program(), str(repeats)]))

    return Benchmark(in_turns(lambda: rate(example("executor_rate")), lambda: rate(peer())), unit, 1)


BENCHMARKS = {
    "executor_overhead": benchmark("execute", chain, 10_000, "executions/s"),
    "program_load": benchmark("load", lambda: model("distilgpt2") / "program.pte", 1_000, "loads/s"),
}
