"""The worker's side of the opgauge protocol: the part of TVM RPC that the harness uses.

The process that has done the slow imports only forks. Its child serves, so a crash costs a fork.
"""

from __future__ import annotations

import ctypes
import gc
import os
import signal
import struct
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, NoReturn

from opgauge._worker.dtypes import byte_len

# Packet codes and value tags of TVM RPC.
SHUTDOWN, INIT, CALL, RETURN, EXCEPTION, GET_GLOBAL = 1, 2, 3, 4, 5, 9
NONE, INT, POINTER, TEXT, BYTES, OWNED_TEXT, OWNED_BYTES = 0, 1, 4, 8, 9, 65, 66
# A function's handle is its position here, from 1. A worker's further functions follow.
BUILT_IN = ["opgauge.describe", "opgauge.run", "opgauge.renew"]
DESCRIBE, RUN, RENEW = 1, 2, 3

# Sections of a request, and of a reply.
PROGRAM, PROGRAM_PATH, WEIGHTS, WEIGHTS_PATH, METHOD, INPUTS = range(1, 7)
POISON, FORMAT, OWN_KERNELS = 7, 9, 20
OUTPUTS, NOT_LOADED, REFUSED, UNSUPPORTED, _MEMORY, DIED, CAUSE, BLOB = range(1, 9)
TIMING = SECONDS = 32
# Causes.
DELEGATE_MISSING, INPUT_CHANGED, VARIED = 2, 4, 5

# Exit codes by which the child tells its parent that it ended on purpose.
FINISHED, RENEWED, UNPREPARED = 90, 91, 92


class Tensor(NamedTuple):
    """Elements in memory order; `dtype` is PyTorch's number for it."""

    dtype: int
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    data: bytes


@dataclass
class Request:
    program: bytes = b""
    format: str = "pte"
    weights: bytes | None = None
    method: str = "forward"
    executions: list[list[Tensor]] = field(default_factory=list)
    # The evaluator's number, repeat and min_repeat_ms.
    timing: tuple[int, ...] = ()
    # Whether an execution still counts if some of its calls ran on other kernels.
    may_fall_back: bool = True
    # The byte that fresh memory should be full of.
    poison: int | None = None


class UnsupportedError(Exception):
    """The program is out of the backend's scope."""


class CausedError(Exception):
    """A refusal with a cause that the harness acts on."""

    def __init__(self, why: str, cause: int) -> None:
        super().__init__(why)
        self.cause = cause


class DelegateMissingError(CausedError, UnsupportedError):
    def __init__(self, why: str) -> None:
        super().__init__(why, DELEGATE_MISSING)


Execute = Callable[[list[Tensor]], list[Tensor]]
Load = Callable[[Request], Execute]
# It takes a call's arguments, which are text or bytes, and gives the blobs of the reply.
Function = Callable[[list[bytes]], list[bytes]]
# The descriptors from which a worker reads, and to which it writes.
Channel = tuple[int, int]


def _load_nothing(_: Request) -> Execute:
    raise UnsupportedError("this worker runs no programs")


@dataclass
class Worker:
    name: str
    load: Load = _load_nothing
    # Empty if it cannot tell.
    operators: Sequence[str] = ()
    formats: Sequence[str] = ()
    functions: Mapping[str, Function] = field(default_factory=dict)
    # Each fork starts with it, and the worker ends if it gives False.
    prepare: Callable[[], bool] = field(default=lambda: True)
    # A fork cannot use a device that its parent has opened. Without forks, the harness starts the worker anew.
    forks: bool = True

    def describe(self) -> str:
        lines = [*(f"format {name}" for name in self.formats), *(f"operator {name}" for name in self.operators)]
        return "".join(f"{line}\n" for line in ["protocol 1", f"name {self.name}", *lines])


def _section(tag: int, contents: bytes) -> bytes:
    return struct.pack("<IQ", tag, len(contents)) + contents


def _decode_tensors(data: bytes) -> Iterator[Tensor]:
    at = 0
    while at < len(data):
        dtype, rank = data[at], data[at + 1]
        sizes = struct.unpack_from(f"<{rank}I", data, at + 2)
        start = at + 2 + 5 * rank
        at = start + byte_len(dtype, sizes)
        yield Tensor(dtype, sizes, tuple(data[start - rank : start]), data[start:at])


def _encode_tensor(tensor: Tensor) -> bytes:
    rank = len(tensor.sizes)
    return struct.pack(f"<BB{rank}I{rank}B", tensor.dtype, rank, *tensor.sizes, *tensor.dim_order) + tensor.data


def _decode_request(data: bytes) -> Request:
    request, at = Request(), 0
    while at < len(data):
        tag, size = struct.unpack_from("<IQ", data, at)
        contents = data[at + 12 : at + 12 + size]
        at += 12 + size
        if tag in (PROGRAM_PATH, WEIGHTS_PATH):
            with open(contents, "rb") as file:
                contents = file.read()
        if tag in (PROGRAM, PROGRAM_PATH):
            request.program = contents
        elif tag in (WEIGHTS, WEIGHTS_PATH):
            request.weights = contents
        elif tag == METHOD:
            request.method = contents.decode()
        elif tag == FORMAT:
            request.format = contents.decode()
        elif tag == POISON:
            request.poison = contents[0]
        elif tag == OWN_KERNELS:
            request.may_fall_back = not any(contents)
        elif tag == TIMING:
            request.timing = struct.unpack("<3I", contents)
        elif tag == INPUTS:
            request.executions.append(list(_decode_tensors(contents)))
    return request


def _time(execute: Execute, inputs: list[Tensor], number: int, repeat: int, min_repeat_ms: int) -> bytes:
    """The seconds of an execution in each repeat. A batch that is too short is done again, larger."""
    seconds: list[float] = []
    while len(seconds) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            execute(inputs)
        elapsed = max(time.perf_counter() - start, 1e-9)
        if elapsed * 1000 >= min_repeat_ms:
            seconds.append(elapsed / number)
        else:
            number = int(max(number * min_repeat_ms / (elapsed * 1000) + 1, number * 1.618))
    return struct.pack(f"<{repeat}d", *seconds)


def _run(load: Load, data: bytes) -> bytes:
    sections, stage = [], NOT_LOADED
    try:
        request = _decode_request(data)
        execute = load(request)
        stage = REFUSED
        for inputs in request.executions:
            sections.append(_section(OUTPUTS, b"".join(map(_encode_tensor, execute(inputs)))))
            if request.timing:
                sections.append(_section(SECONDS, _time(execute, inputs, *request.timing)))
    except Exception as error:  # Whatever a backend raises is its way of refusing.
        tag = UNSUPPORTED if isinstance(error, UnsupportedError) else stage
        sections.append(_section(tag, (str(error) or type(error).__name__).encode(errors="replace")))
        if isinstance(error, CausedError):
            sections.append(_section(CAUSE, bytes([error.cause])))
    return b"".join(sections)


def _call(function: Function, arguments: list[bytes]) -> bytes:
    try:
        return b"".join(_section(BLOB, blob) for blob in function(arguments))
    except Exception as error:
        return _section(REFUSED, f"{type(error).__name__}: {error}".encode(errors="replace"))


def _arguments(body: bytes) -> list[bytes]:
    """Those of a call's packet, up to the first that is neither text nor bytes."""
    arguments, at = [], 16
    while body[at : at + 1] in (bytes([TEXT]), bytes([BYTES])):
        size = int.from_bytes(body[at + 4 : at + 12], "little")
        arguments.append(body[at + 12 : at + 12 + size])
        at += 12 + size
    return arguments


def _send(output: BinaryIO, code: int, count: int, values: bytes) -> None:
    # What a kernel printed must reach the harness before the reply that it belongs to.
    sys.stdout.flush()
    sys.stderr.flush()
    output.write(struct.pack("<Qii", 8 + len(values), code, count) + values)
    output.flush()


def _send_result(output: BinaryIO, kind: int, tag: int, contents: bytes) -> None:
    _send(output, RETURN, 2, struct.pack("<iqiQ", INT, kind, tag, len(contents)) + contents)


def _answer(source: BinaryIO, output: BinaryIO, worker: Worker) -> int:
    names = [*BUILT_IN, *worker.functions]
    handles = {name.encode(): handle for handle, name in enumerate(names, 1) if worker.forks or handle != RENEW}
    while len(header := source.read(8)) == 8:
        body = source.read(int.from_bytes(header, "little"))
        code = int.from_bytes(body[:4], "little")
        function = int.from_bytes(body[4:12], "little") if code == CALL else 0
        if code == SHUTDOWN:
            break
        if code == INIT:
            _send(output, RETURN, 1, struct.pack("<i", NONE))
        elif code == GET_GLOBAL:
            _send(output, RETURN, 1, struct.pack("<iQ", POINTER, handles.get(body[20:], 0)))
        elif function == DESCRIBE:
            _send_result(output, OWNED_TEXT, TEXT, worker.describe().encode())
        elif function == RUN:
            _send_result(output, OWNED_BYTES, BYTES, _run(worker.load, _arguments(body)[0]))
        elif function == RENEW:
            _send(output, RETURN, 2, struct.pack("<iqi", INT, NONE, NONE))
            return RENEWED
        elif RENEW < function <= len(names):
            _send_result(output, OWNED_BYTES, BYTES, _call(worker.functions[names[function - 1]], _arguments(body)))
        else:
            message = b"a worker does not take this packet"
            _send(output, EXCEPTION, 1, struct.pack("<iQ", TEXT, len(message)) + message)
    return FINISHED


def die_with_parent() -> None:
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def take_stdio() -> Channel:
    """Keeps stdin and stdout for the protocol, and sends everything that is printed to stderr."""
    channel = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return channel


def serve(channel: Channel, worker: Worker) -> NoReturn:
    """Answers the harness until it closes the channel."""
    # The parent never reads, so each child starts with an empty buffer.
    source, output = os.fdopen(channel[0], "rb"), os.fdopen(channel[1], "wb")
    # The collector would otherwise walk, and so copy, all that was imported, in each fork.
    gc.freeze()
    if not worker.forks:
        _answer(source, output, worker)
        os._exit(0)
    while True:
        child = os.fork()
        if child == 0:
            status = 1
            try:
                die_with_parent()
                status = _answer(source, output, worker) if worker.prepare() else UNPREPARED
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status in (FINISHED, UNPREPARED):
            os._exit(status != FINISHED)
        if status != RENEWED:
            _send_result(output, OWNED_BYTES, BYTES, _section(DIED, struct.pack("<i", -status)))
