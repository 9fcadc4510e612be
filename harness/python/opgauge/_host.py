"""Gives the command workers that have the caller's functions, which may be closures or handles of a C library.

The command starts `relay.py` as if it were a worker. That passes its stdin, stdout and stderr to this process, which
forks onto them. A device that cannot be used after a fork gets a new interpreter instead, and a pickled kernel.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import select
import signal
import socket
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from opgauge._backends import kernel, tracer
from opgauge._define import Definition
from opgauge._worker import protocol
from opgauge._worker.libraries import loaded_libraries

HERE = Path(__file__).parent
# How long a fork may take to open its device, and how long the command may take to end when it is told to.
PROBE_SECONDS, STOP_SECONDS = 60, 5
OMP_PAUSE_SOFT = 1


def fork(work: Callable[[], object]) -> int:
    """The child ends with the work, in a process group of its own."""
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if child := os.fork():
            return child
    status = 1
    try:
        os.setsid()
        protocol.die_with_parent()
        # The test runner's handlers would write to its own terminal.
        faulthandler.disable()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def end(child: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def take_over(descriptors: list[int]) -> None:
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
    for descriptor in set(descriptors):
        os.close(descriptor)
    sys.stdout, sys.stderr = (open(number, "w", 1, errors="replace", closefd=False) for number in (1, 2))


def end_thread_pools() -> None:
    """GNU OpenMP would wait in a fork for threads that are not there. It starts them again when it needs them."""
    for path in loaded_libraries():
        if Path(path).name.startswith("libgomp"):
            with contextlib.suppress(OSError, AttributeError):
                ctypes.CDLL(path).omp_pause_resource_all(OMP_PAUSE_SOFT)


def survives_fork(subject: kernel.Subject) -> bool:
    def probe() -> None:
        take_over([os.open(os.devnull, os.O_RDWR)] * 3)
        signal.alarm(PROBE_SECONDS)
        subject.open_devices()

    return not subject.devices() or os.waitpid(fork(probe), 0)[1] == 0


class Host:
    def __init__(self, scratch: Path, definition: Definition, subject: kernel.Subject) -> None:
        self.scratch, self.definition, self.subject = scratch, definition, subject
        relay = [sys.executable, "-I", "-S", str(HERE / "_worker/relay.py"), str(scratch)]
        self.tracer, self.worker = [*relay, "t"], [*relay, "k"]
        end_thread_pools()
        if not survives_fork(subject):
            (scratch / "kernel").write_bytes(subject.pickled())
            start = f"import sys; sys.path[:] = {[str(HERE.parent), *map(str, sys.path)]!r}"
            self.worker = [sys.executable, "-c", f"{start}; from opgauge._backends.kernel import unpickle; unpickle()"]
            self.worker.append(str(scratch / "kernel"))
        self.listener = socket.socket(socket.AF_UNIX)
        # The worker of each relay.
        self.workers: dict[socket.socket, int] = {}

    def __enter__(self) -> Host:
        # A socket's path may have only a hundred bytes, so it is named from its folder.
        here = os.open(".", os.O_RDONLY)
        try:
            os.chdir(self.scratch)
            self.listener.bind("socket")
        finally:
            os.fchdir(here)
            os.close(here)
        self.listener.listen()
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.close()
        for relay in list(self.workers):
            self.dismiss(relay)

    def dismiss(self, relay: socket.socket) -> None:
        relay.close()
        end(self.workers.pop(relay))

    def admit(self) -> None:
        relay = self.listener.accept()[0]
        role, descriptors, _, _ = socket.recv_fds(relay, 1, 3)

        def serve() -> NoReturn:
            for connection in [self.listener, relay, *self.workers]:
                connection.close()
            take_over(descriptors)
            channel = protocol.take_stdio()
            if role == b"t":
                tracer.serve(channel, [self.definition])
            kernel.serve(channel, self.subject, forks=True)

        if descriptors:
            self.workers[relay] = fork(serve)
        for descriptor in descriptors:
            os.close(descriptor)

    def run(self, words: list[str]) -> tuple[int, str, str]:
        """Serves the command until it ends. Gives its exit status, stdout and stderr."""
        paths = [self.scratch / "stdout", self.scratch / "stderr"]
        with paths[0].open("wb") as stdout, paths[1].open("wb") as stderr:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        try:
            while process.poll() is None:
                for ready in select.select([self.listener, *self.workers], [], [], 0.02)[0]:
                    self.admit() if ready is self.listener else self.dismiss(ready)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()
        printed, complaints = (path.read_text("utf-8", errors="replace") for path in paths)
        return process.wait(), printed, complaints
