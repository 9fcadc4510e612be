"""Cases judged a second on real ExecuTorch, against exporting one module for each."""

import subprocess

from benchmarks import PEERS
from lib.measuring import python, report
from lib.rounds import Benchmark, in_turns

CASES = 200_000


def ours() -> float:
    backend = "--backend", "executorch", "--python", python()
    operators = "add.out,mul.out,sub.out,maximum.out"
    options = "--ops", operators, "--max-elements", "20000", "--jobs", "1", "--cases", str(CASES)
    return CASES / report("run", *backend, "--no-export", *options)[1].seconds


def peer() -> float:
    script = PEERS / "export_rate.py"
    return float(subprocess.check_output([python(), script, "20"], stderr=subprocess.DEVNULL, text=True))


BENCHMARKS = {"case_rate": Benchmark(in_turns(ours, peer), "cases/s", 15_000)}
