"""Calls and copies over TVM RPC on loopback, against TVM's own server and client."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks import PEERS
from lib.measuring import ROOT, example, opgauge, python, serving
from lib.rounds import Benchmark, in_turns

Command = list[str | Path]


def our_server() -> Command:
    return [opgauge(), "serve", "--port", "0", "--test-functions"]


def tvms_server() -> Command:
    return [python("tvm"), ROOT / "tests/peers/tvm_peer.py", "server"]


def tvms_client(what: str) -> Callable[[str], Command]:
    return lambda port: [python("tvm"), PEERS / "tvm_rates.py", what, port]


def our_client(port: str) -> Command:
    return [example("rpc_copy"), port, "64"]


def rate(server: Command, client: Callable[[str], Command]) -> float:
    """Each client prints its rate."""
    with serving(server) as port:
        return float(subprocess.check_output(client(str(port)), text=True))


def benchmark(what: str, client: Callable[[str], Command], unit: str, target: float) -> Benchmark:
    sides = in_turns(lambda: rate(our_server(), client), lambda: rate(tvms_server(), tvms_client(what)))
    return Benchmark(sides, unit, target)


BENCHMARKS = {
    "rpc_call": benchmark("call", tvms_client("call"), "calls/s", 1.2),
    "rpc_copy": benchmark("copy", our_client, "MiB/s", 20),
}
