"""What the long-running scripts share: a release build, the peers, and measured runs of the command."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def _build_release(*options: str) -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked", "--quiet", *options], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"


@functools.cache
def opgauge() -> Path:
    return _build_release() / "opgauge"


@functools.cache
def example(name: str) -> Path:
    """A release build of one of the runtime's examples."""
    return _build_release("--package", "opgauge-runtime", "--example", name) / "examples" / name


@functools.cache
def install(installer: str, *arguments: str) -> str:
    """Runs a script of ci/setup, and gives the path that it prints."""
    return subprocess.check_output([ROOT / "ci/setup" / installer, *arguments], text=True).strip()


def python(environment: str = "executorch-1.6") -> str:
    return install("python-env", environment)


def model(name: str) -> Path:
    """The case folder of a pretrained model, exported at first use."""
    folder = ROOT / ".peers/models" / name
    if not (folder / "program.pte").exists():
        subprocess.run([python(), ROOT / "tests/peers/export_models.py", folder.parent, name], check=True)
    return folder


@contextlib.contextmanager
def pinned_to(cores: int) -> Iterator[None]:
    """Keeps this process, and those that it starts, on so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextlib.contextmanager
def serving(command: Sequence[str | Path]) -> Iterator[int]:
    """Runs a server whose first line ends in its port, and gives the port."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield int(re.findall(r"\d+", server.stdout.readline())[-1])
        finally:
            server.terminate()


@dataclass
class Measured:
    status: int
    seconds: float
    # The peak resident memory of the command's own process, and of the largest in its tree.
    own_megabytes: float
    largest_megabytes: float


def _peak_kilobytes(process: int) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM:")), 0)


def measure(*arguments: str | Path, cwd: Path = ROOT, must_pass: bool = False) -> Measured:
    """Runs `opgauge` from start to end. The exit code 1, as for findings, is an error only with `must_pass`."""
    command, start, own = [opgauge(), *arguments], time.perf_counter(), 0
    process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    while (ended := os.wait4(process.pid, os.WNOHANG))[0] == 0:
        own = max(own, _peak_kilobytes(process.pid))
        time.sleep(0.01)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode not in ((0,) if must_pass else (0, 1)):
        raise subprocess.CalledProcessError(process.returncode, command)
    return Measured(process.returncode, time.perf_counter() - start, own / 1024, ended[2].ru_maxrss / 1024)


def report(command: str, *arguments: str | Path, must_pass: bool = False) -> tuple[Any, Measured]:
    """The JSON report of `run`, `check` or `locate`. The findings' folders are thrown away."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "report.json")
        measured = measure(command, *arguments, "--json", path, cwd=Path(scratch), must_pass=must_pass)
        return json.loads(path.read_text()), measured


class Verdicts:
    """Prints each measured claim, and remembers whether all of them held."""

    def __init__(self) -> None:
        self.status = 0

    def claim(self, holds: bool, text: str) -> None:
        print("ok  " if holds else "MISS", text, flush=True)
        self.status |= not holds
