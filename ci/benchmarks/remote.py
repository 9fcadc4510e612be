"""Cases a second on `portable` over `rpc://`, through a relay that adds 5 ms each way, against one that adds none."""

import queue
import socket
import threading
import time
from contextlib import suppress
from functools import partial

from lib.measuring import opgauge, report, serving
from lib.rounds import Benchmark, in_turns

CASES = 30_000
LOOPBACK = "127.0.0.1"


def forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    """Delays each piece from its arrival, so that the line is long and not narrow."""
    pieces: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            for due, piece in iter(pieces.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while piece := source.recv(1 << 20):
            pieces.put((time.monotonic() + delay, piece))
    pieces.put((0, b""))


def relay(listener: socket.socket, port: int, delay: float) -> None:
    with suppress(OSError):
        while True:
            ends = listener.accept()[0], socket.create_connection((LOOPBACK, port))
            for source, target in ends, ends[::-1]:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=forward, args=(source, target, delay), daemon=True).start()


def rate(delay: float) -> float:
    with serving([opgauge(), "serve", "--port", "0"]) as port, socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=relay, args=(listener, port, delay), daemon=True).start()
        backend = f"rpc://{LOOPBACK}:{listener.getsockname()[1]}/portable"
        options = "--backend", backend, "--max-elements", "20000", "--cases", str(CASES)
        try:
            return CASES / report("run", *options, must_pass=True)[1].seconds
        finally:
            listener.shutdown(socket.SHUT_RDWR)


BENCHMARKS = {"remote_case_rate": Benchmark(in_turns(partial(rate, 0.005), partial(rate, 0)), "cases/s", 0.5)}
