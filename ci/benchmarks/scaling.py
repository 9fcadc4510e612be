"""opgauge against itself: two cores against one, and ten times the work against a tenth of it.

Rates are in items a second for the whole command, so a ratio of 1 means ten times the time.
"""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lib.measuring import ROOT, measure, pinned_to, report
from lib.rounds import Benchmark, in_turns

CASES = 100_000
# Enough of the short chains that starting the command does not hide their cost.
CHAINS = 20


def case_rate(cases: int, cores: int = 2) -> float:
    with pinned_to(cores):
        return cases / report("run", "--cases", str(cases), must_pass=True)[1].seconds


def fixture_rate(copies: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(copies):
            shutil.copytree(ROOT / "fixtures", Path(scratch, str(copy)))
        checked, measured = report("check", scratch, must_pass=True)
    return float(checked["counts"]["pass"] / measured.seconds)


def chain(calls: int) -> str:
    lines = (f"x{at + 1} f32[8] = add.out(x{at}, x0)" for at in range(calls))
    return "\n".join(["opgauge 1", "input x0 f32[8] = ramp(1)", *lines, f"output x{calls}"])


def graph_rate(calls: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(CHAINS):
            Path(scratch, f"{copy}.case").write_text(chain(calls))
        return CHAINS * calls / report("check", scratch, must_pass=True)[1].seconds


def trace_rate(calls: int) -> float:
    """Writes the trace of every element of a chain, and then dumps, compares and exports it."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "chain.case").write_text(chain(calls).replace("[8]", "[500]"))
        run = partial(measure, cwd=Path(scratch), must_pass=True)
        run("convert", "chain.case", "chain")
        model = "chain/program.pte", "--input", "chain/inputs.safetensors", "--output", "outputs"
        steps = [
            run("exec", *model, "--trace", "trace", "--trace-level", "elements"),
            run("trace", "dump", "trace"),
            run("trace", "diff", "trace", "trace"),
            run("trace", "export", "trace", "--output", "trace.json"),
        ]
    return calls / sum(step.seconds for step in steps)


def tenfold(rate: Callable[[int], float], size: int, unit: str) -> Benchmark:
    return Benchmark(in_turns(partial(rate, 10 * size), partial(rate, size)), unit, 0.8)


BENCHMARKS = {
    "two_cores": Benchmark(in_turns(partial(case_rate, CASES), partial(case_rate, CASES, cores=1)), "cases/s", 1.7),
    "tenfold_cases": tenfold(case_rate, 10_000, "cases/s"),
    "tenfold_fixtures": tenfold(fixture_rate, 20, "fixtures/s"),
    "tenfold_graph": tenfold(graph_rate, 400, "calls/s"),
    "tenfold_trace": tenfold(trace_rate, 300, "calls/s"),
}
