import io
import struct

from opgauge._worker import protocol
from opgauge._worker.protocol import Tensor, Worker


def call(worker, handle, *arguments):
    """The sections of the reply."""
    values = b"".join(struct.pack("<iQ", protocol.BYTES, len(one)) + one for one in arguments)
    body = struct.pack("<iQi", protocol.CALL, handle, len(arguments)) + values
    output = io.BytesIO()
    protocol._answer(io.BytesIO(struct.pack("<Q", len(body)) + body), output, worker)
    reply, sections = output.getvalue()[40:], []
    while reply:
        tag, size = struct.unpack_from("<IQ", reply)
        sections.append((tag, reply[12 : 12 + size]))
        reply = reply[12 + size :]
    return sections


def test_tensors_come_back_as_they_went_and_unknown_sections_are_skipped():
    tensor = protocol._encode_tensor(Tensor(2, (1, 2), (1, 0), b"abcd"))
    request = protocol._section(999, b"later") + protocol._section(protocol.INPUTS, tensor * 2)
    echo = Worker("echo", lambda _: lambda inputs: inputs)
    assert call(echo, protocol.RUN, request) == [(protocol.OUTPUTS, tensor * 2)]


def test_a_missing_delegate_has_its_cause():
    def load(_):
        raise protocol.DelegateMissingError("gone")

    assert call(Worker("", load), protocol.RUN, b"") == [(protocol.UNSUPPORTED, b"gone"), (protocol.CAUSE, b"\2")]


def test_a_further_function_gives_blobs_or_refuses():
    worker = Worker("", functions={"swap": lambda arguments: [arguments[1], arguments[0]]})
    assert call(worker, 4, b"", b"b") == [(protocol.BLOB, b"b"), (protocol.BLOB, b"")]
    assert [tag for tag, _ in call(worker, 4)] == [protocol.REFUSED]
