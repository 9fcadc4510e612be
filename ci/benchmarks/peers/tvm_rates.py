"""`tvm_rates.py call|copy PORT`: what TVM's client gets from a server on loopback, in calls or MiB a second."""

import sys
import time

import numpy as np
import tvm
from tvm import rpc

CALLS = 50_000
MEBIBYTES = 64


def call(session: rpc.RPCSession) -> float:
    nop = session.get_function("testing.nop")
    for _ in range(CALLS // 10):
        nop()
    start = time.perf_counter()
    for _ in range(CALLS):
        nop()
    return CALLS / (time.perf_counter() - start)


def copy(session: rpc.RPCSession) -> float:
    data = np.frombuffer(np.random.default_rng(1).bytes(MEBIBYTES << 20), "uint8")
    remote = tvm.runtime.empty(data.shape, "uint8", session.cpu())
    start = time.perf_counter()
    back = remote.copyfrom(data).numpy()
    seconds = time.perf_counter() - start
    assert np.array_equal(back, data)
    return 2 * MEBIBYTES / seconds


if __name__ == "__main__":
    print({"call": call, "copy": copy}[sys.argv[1]](rpc.connect("127.0.0.1", int(sys.argv[2]))))
