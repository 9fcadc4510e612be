"""Prints how many cases a second another way of testing ONNX Runtime judges. Usage: onnx_rate.py export|nnsmith SECONDS

`export` makes a model of each case with PyTorch's TorchScript exporter, which is far faster than its present one.
`nnsmith` is NNSmith's own loop, with one operator in a model.
"""

import functools
import io
import logging
import os
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

# Before the runtime loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy
import onnx
import onnxruntime
import torch

CALLS: list[Callable[[Any, Any], Any]] = [
    torch.add,
    lambda a, b: torch.tanh(a),
    lambda a, b: torch.mm(a, b.t()),
    lambda a, b: torch.softmax(a, 1),
    lambda a, b: torch.sum(a, 1),
    lambda a, b: torch.conv2d(a[None, None], b[None, None, :2, :2]),
]
export = functools.partial(torch.onnx.export, dynamo=False)


def exported_case() -> bool:
    module, file, options = torch.nn.Module(), io.BytesIO(), onnxruntime.SessionOptions()
    module.forward, options.intra_op_num_threads = random.choice(CALLS), 1
    a, b = torch.randn(2, random.randint(2, 6), random.randint(3, 13))
    export(module, (a, b), file, input_names=["a", "b"])
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    feeds = {one.name: {"a": a, "b": b}[one.name].numpy() for one in session.get_inputs()}
    return bool(numpy.allclose(session.run(None, feeds)[0], module(a, b).numpy(), atol=1e-4))


def nnsmith_cases(scratch: str) -> Callable[[], bool]:
    os.environ["XDG_CACHE_HOME"] = os.path.join(tempfile.gettempdir(), "opgauge-nnsmith")
    # Its last release is older than these two changes in its dependencies.
    onnx._serialize, torch.onnx.export = onnx.ModelProto.SerializeToString, export
    import nnsmith.cli.fuzz
    from omegaconf import OmegaConf

    given = [f"fuzz.root={scratch}/reports", "model.type=onnx", "backend.type=onnxruntime", "mgen.max_nodes=1"]
    defaults = OmegaConf.load(os.path.join(nnsmith.__path__[0], "config", "main.yaml"))
    loop = nnsmith.cli.fuzz.FuzzingLoop(OmegaConf.merge(defaults, OmegaConf.from_dotlist(given)))

    def case() -> bool:
        try:
            return bool(loop.validate_and_report(loop.make_testcase(random.getrandbits(32))))
        except Exception:
            return False

    return case


def main(peer: str, seconds: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        case = exported_case if peer == "export" else nnsmith_cases(scratch)
        case()
        verdicts, start = [], time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(seconds):
            verdicts.append(case())
    assert 2 * sum(verdicts) > len(verdicts), "most of the peer's cases fail"
    print(len(verdicts) / elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
