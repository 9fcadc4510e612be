"""Drives a server on loopback with TVM's own client. The server needs --allow-code and --test-functions."""

import argparse
import contextlib
import gc
import math
import os
import tempfile
import time

import numpy as np
import tvm
import tvm_ffi
from tvm import rpc, te
from tvm.error import RPCError, RPCSessionTimeoutError

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def raises(text, kind=RPCError):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"nothing raised {text!r}")


def values_come_back(session):
    echo = session.get_function("testing.echo")
    for value in [None, True, -(2**63), 2**53 + 1, 1.5, -math.inf, "", "1234567", "h\u00e9\u4e16" * 40_000]:
        assert echo(value) == value and isinstance(echo(value), type(value)), value
    for value in [b"", b"\0", b"1234567", b"12345678", os.urandom(1 << 20)]:
        assert bytes(echo(value)) == value
    assert str(echo(tvm_ffi.dtype("float16x4"))) == "float16x4"
    assert echo(session.cpu(3)).index == 3
    assert session.get_function("testing.nop")(*[None, 1, 2.0, "s", b"b", True] * 50) is None
    assert session.get_function("rpc.test.strcat")("abc", 11) == "abc:11"


def errors_leave_the_session_usable(session):
    with raises("two\nlines"):
        session.get_function("rpc.test.except")("two\nlines")
    with raises("expected an integer"):
        session.get_function("rpc.test.addone")("text")
    with raises("no.such", AttributeError):
        session.get_function("no.such")
    assert not session.ext_dev().exist
    with raises("no device"):
        tvm.runtime.empty((4,), "float32", session.ext_dev())
    assert session.get_function("rpc.test.addone")(41) == 42


def tensors_come_back(session):
    # The last is larger than one message through the proxy may be.
    shapes = [("bool", (7,)), ("int8", (0, 4)), ("float16", ()), ("int64", (2, 3, 5)), ("int32", (3 << 20,))]
    for dtype, shape in shapes:
        data = np.asarray(np.random.default_rng(1).integers(0, 100, shape)).astype(dtype)
        source, target = tvm.runtime.tensor(data, session.cpu()), tvm.runtime.empty(shape, dtype, session.cpu())
        source.copyto(target)
        assert np.array_equal(target.numpy(), data), (dtype, shape)
    ones = tvm.runtime.tensor(np.ones((3, 4), "float32"), session.cpu())
    session.get_function("rpc.test.remote_tensor_func")(ones)
    assert session.get_function("testing.echo")(ones).numpy().tolist() == [[1] * 4] * 3
    assert session.get_function("rpc.test.remote_return_nd")("get_arr")().numpy().tolist() == [0] * 10


def files_come_back(session):
    for name in "abc":
        session.upload(bytearray(name.encode() * 9), name)
    session.remove("b")
    session.remove("b")
    assert (session.listdir("."), bytes(session.download("c"))) == ("a,c", b"c" * 9)
    with raises("b: "):
        session.download("b")


def handles_are_freed(session):
    held, live = [session.get_function("check.make_closure")() for _ in range(10)], "check.live_closures"
    del held[3:]
    assert session.get_function(live)() == 3
    assert session.get_function("rpc.test.add_to_lhs")(40)(2) == 42


def functions_are_timed(session):
    def timer(name, **options):
        return session._sess.time_evaluator(name, session.cpu(), **options)

    assert len(timer("check.count", number=4, repeat=3, cache_flush_bytes=1 << 20)(1).results) == 3
    timer("testing.nop", number=4, repeat=3, f_preproc="check.count")(100)
    assert session.get_function("check.count")(0) == 13 + 300
    assert min(timer("check.sleep_ms", number=2, repeat=2)(10).results) >= 0.01
    start = time.monotonic()
    timer("testing.nop", number=1, repeat=2, min_repeat_ms=50, cooldown_interval_ms=50)()
    assert time.monotonic() - start >= 0.2


def load_kernel(session, addend):
    """It needs a workspace, and has a parallel loop."""
    source = te.placeholder((4096,), name="source")
    middle = te.compute((4096,), lambda i: source[i] * 2.0, name="middle")
    target = te.compute((4096,), lambda i: middle[4095 - i] + addend, name="target")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([source, target]).with_attr("global_symbol", "kernel"))
    schedule.parallel(schedule.get_loops(schedule.get_sblock("target"))[0])
    with tempfile.TemporaryDirectory() as folder:
        tvm.compile(schedule.mod, target="llvm").export_library(os.path.join(folder, "kernel.so"))
        session.upload(os.path.join(folder, "kernel.so"))
    return session.load_module("kernel.so")


def compiled_kernels_run(session):
    data = np.arange(4096, dtype="float32")
    source, target = tvm.runtime.tensor(data, session.cpu()), tvm.runtime.empty((4096,), "float32", session.cpu())
    for addend, module in [(addend, load_kernel(session, addend)) for addend in (1.0, 5.0)]:
        module["kernel"](source, target)
        assert np.array_equal(target.numpy(), data[::-1] * 2 + addend)
    assert len(module.time_evaluator("kernel", session.cpu(), repeat=2)(source, target).results) == 2
    with raises("Expected 2 arguments"):
        module["kernel"](source)
    with raises("no_such", AttributeError):
        module["no_such"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--key", required=True)
    parser.add_argument("--tracker", type=int, metavar="PORT", help="where the server is on offer too")
    options = parser.parse_args()
    for check in [
        values_come_back,
        errors_leave_the_session_usable,
        tensors_come_back,
        files_come_back,
        handles_are_freed,
        functions_are_timed,
        compiled_kernels_run,
    ]:
        check(rpc.connect(LOOPBACK, options.port, options.key))
        gc.collect()
    with raises("no.such"):
        rpc.connect(LOOPBACK, options.port, options.key, session_constructor_args=["no.such"])
    with raises("", RPCSessionTimeoutError):
        rpc.connect(LOOPBACK, options.port, options.key, session_timeout=1).get_function("check.sleep_ms")(10**9)
    gc.collect()
    if options.tracker:
        tracker = rpc.connect_tracker(LOOPBACK, options.tracker)
        # The device must be offered again after each session.
        for _ in range(2):
            files_come_back(tracker.request(options.key))


if __name__ == "__main__":
    main()
