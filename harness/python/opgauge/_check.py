"""`opgauge.check`. The command does the work, on workers that are forks of this process."""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import re
import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opgauge._command import command
from opgauge._define import DTYPES, Definition, Sizes, declare
from opgauge._errors import Error, Mismatch, Undecided

# In a fixture, the kernel goes by this name whatever its own is.
OPERATOR = "python::kernel"
FOLDER = "opgauge-fixtures"
MOST_JOBS = 4
# For a small case. A kernel that may compile on any call gets the second.
TIMEOUT, COMPILING_TIMEOUT = 10.0, 120.0
COMPILERS = ["torch._dynamo", "torch.utils.cpp_extension", "triton", "numba", "jax", "tvm"]


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Sequence[str],
    sizes: Sizes | None = None,
    dtypes: Sequence[Any] = DTYPES,
    *,
    cases: int | None = None,
    seed: int = 1,
    device: Any = "cpu",
    contiguous: bool = False,
    deterministic: bool = True,
    profile: Mapping[str, bool | float | str] | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    fixtures: str | os.PathLike[str] | bool = True,
) -> dict[str, Any]:
    """Holds `kernel` to the ranges that the arithmetic of `reference` allows, and gives the JSON report.

    Raises `Mismatch` if there are findings, `Undecided` if too little could be judged, and `Error` if the check
    could not be done.

    Args:
        kernel: Takes and gives PyTorch tensors. It runs in another process.
        reference: The same in PyTorch's operators. It is traced.
        inputs: A type for each argument, such as "T[rows, n]" or "i64[rows] = ints(0, n - 1)".
        sizes: The inclusive range of each named size.
        dtypes: What `T` may be.
        cases: How many to generate. By default 2,000, or as many as ten seconds allow.
        seed: Another one gives other cases.
        device: Where the kernel's inputs are.
        contiguous: Whether to give it only contiguous inputs.
        deterministic: Whether two calls on the same inputs must agree in every bit.
        profile: The kernel's further liberties, with the keys of an expectation file's `[profile]`.
        timeout: The seconds that a small case may take before it counts as a hang.
        jobs: The number of workers.
        fixtures: The folder that keeps its failures, or False for none. By default it is beside the test's file.
    """
    __tracebackhide__ = True
    definition = declare(OPERATOR, reference, inputs, sizes, dtypes)
    if not callable(kernel):
        raise Error(f"the kernel must be a function, not {type(kernel).__name__}")
    for name, value, least in [("cases", cases, 1), ("jobs", jobs, 1), ("seed", seed, 0)]:
        if value is not None and not (isinstance(value, int) and least <= value < 1 << 63):
            raise Error(f"`{name}` must be a whole number from {least}, not {value!r}")
    if timeout is not None and not 0 < timeout < 1e7:
        raise Error(f"`timeout` must be a positive number of seconds, not {timeout!r}")
    from opgauge._backends.kernel import Subject
    from opgauge._host import Host

    subject = Subject(kernel, str(device or "cpu"), deterministic)
    folder, rerun = whereabouts(definition, fixtures)
    is_shared = subject.device != "cpu" or "PYTEST_XDIST_WORKER" in os.environ
    with tempfile.TemporaryDirectory(prefix="opgauge-") as scratch, Host(Path(scratch), definition, subject) as host:
        order_file, report_file, expect = (Path(scratch, name) for name in ["order.json", "report.json", "profile"])
        expect.write_text(expectations(contiguous, profile or {}), encoding="utf-8")
        order = {
            "name": getattr(kernel, "__name__", type(kernel).__name__),
            "tracer": host.tracer,
            "worker": host.worker,
            "expect": str(expect),
            "fixtures": folder,
            "rerun": rerun,
            "cases": cases,
            "seed": seed,
            "jobs": jobs or (1 if is_shared else min(MOST_JOBS, os.cpu_count() or 1)),
            "timeout": timeout or (COMPILING_TIMEOUT if sys.modules.keys() & COMPILERS else TIMEOUT),
        }
        order_file.write_text(json.dumps(order), encoding="utf-8")
        status, printed, complaints = host.run([command(), "python-check", str(order_file), "--json", str(report_file)])
        report = json.loads(report_file.read_bytes()) if report_file.exists() else None
        complaints = complaints.replace(scratch + os.sep, "").replace(f"{OPERATOR}: ", "")
    return conclude(status, report, printed.replace(OPERATOR, str(order["name"])), complaints.strip())


def expectations(contiguous: bool, profile: Mapping[str, Any]) -> str:
    scope = ['layouts = ["row_major"]', 'without = ["strided input", "sliced input"]'] if contiguous else []
    settings = [f"{json.dumps(key)} = {json.dumps(value)}" for key, value in profile.items()]
    return "\n".join(["version = 1", "[scope]", *scope, "[profile]", *settings])


def file_name(text: str) -> str:
    plain = re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII).strip("-.")[:80]
    return plain if plain == text else f"{plain}-{digest(text)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def whereabouts(definition: Definition, fixtures: str | os.PathLike[str] | bool) -> tuple[str | None, str]:
    """How the name of the folder of this check's fixtures starts, and the command that runs the check again."""
    callers = [frame for frame in inspect.stack(0) if frame.filename != __file__]
    file, test = Path(callers[0].filename), callers[0].function.strip("<>")
    rerun = shlex.join(["python", *sys.argv])
    if running := os.environ.get("PYTEST_CURRENT_TEST"):
        node = running.rpartition(" (")[0]
        path, _, test = node.partition("::")
        # A helper in another file may make the call.
        file = next((Path(one.filename) for one in callers if one.filename.endswith(os.path.basename(path))), file)
        rerun = shlex.join(["pytest", f"{os.path.relpath(file)}::{test}"])
    if fixtures is False:
        return None, rerun
    beside = (file.parent if file.is_file() else Path()) / FOLDER / file_name(file.stem.strip("<>")) / file_name(test)
    # One test may check kernels of several signatures.
    kinds = [(one["dtype"], one["shape"]) for one in definition.declaration["inputs"]]
    return os.path.abspath(os.path.join(beside if fixtures is True else fixtures, f"{digest(str(kinds))}-")), rerun


def conclude(status: int, report: dict[str, Any] | None, printed: str, complaints: str) -> dict[str, Any]:
    __tracebackhide__ = True
    if report and report["findings"]:
        worst = report["findings"][0]
        said = [f"It printed:\n{worst['stderr'].strip()}\n"] if worst["stderr"].strip() else []
        kept = [f"kept as {os.path.relpath(one['folder'])}" for one in report["findings"] if one["folder"]]
        headline = f"{report['backend']}: {worst['detail']}"
        raise Mismatch("\n".join([headline, "", printed, *said, *kept, complaints]).strip(), report)
    notes, _, error = f"\n{complaints}".partition("\nerror: ")
    if report is None or report["interrupted"]:
        raise Error(error or complaints or f"the opgauge command ended with {status}")
    if status != 0:
        raise Undecided(error, report)
    for dtype, counts in report["dtypes"][OPERATOR].items():
        if counts["unsupported"] > counts["pass"]:
            why = report["unjudged"][OPERATOR]["why"]
            raise Undecided(f"too little was decided: the kernel declined most cases in {dtype}: {why}", report)
    for note in notes.strip().splitlines():
        warnings.warn(note.removeprefix("note: "), stacklevel=3)
    return report
