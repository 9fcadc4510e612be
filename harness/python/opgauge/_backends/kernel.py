"""The worker of `opgauge.check`: each program is one call of the user's kernel."""

from __future__ import annotations

import contextlib
import functools
import importlib
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch

from opgauge._errors import Error
from opgauge._formats import graph as graphs
from opgauge._torch.devices import end_if_lost, open_device
from opgauge._torch.tensors import flattened, from_torch, placed
from opgauge._worker import protocol as worker
from opgauge._worker.memory import poison_new_memory
from opgauge._worker.user_file import print_users_traceback


class Subject(NamedTuple):
    kernel: Callable[..., Any]
    device: str
    is_deterministic: bool

    def devices(self) -> list[str]:
        """A kernel may also move its inputs by itself."""
        opened = [name for name in ("cuda", "xpu") if getattr(torch, name).is_initialized()]
        return [name for name in [self.device, *opened] if name != "cpu"]

    def open_devices(self) -> None:
        for device in self.devices():
            open_device(device)

    def pickled(self) -> bytes:
        # Their import may be what registers the device.
        owners = [self.kernel, getattr(torch, self.device.partition(":")[0], None)]
        modules = [getattr(owner, "__module__", None) or getattr(owner, "__name__", None) for owner in owners]
        importable = [name for name in ["conftest", *modules] if name != "__main__" and name in sys.modules]
        try:
            return pickle.dumps((importable, importlib.import_module("cloudpickle").dumps(self)))
        except Exception as error:
            raise Error(
                f"a fork cannot use {self.devices()[0]}, and the kernel cannot be sent to a new process: {error}. "
                "Make it a function at the top level of a module"
            ) from error


class Input:
    """A tensor, with the memory that it is a view of."""

    def __init__(self, given: worker.Tensor, declared: graphs.Declared, device: str) -> None:
        self.memory, self.tensor = placed(given, declared, device)
        self.original, self.form = self.memory.cpu().clone(), self.current_form()

    def current_form(self) -> tuple[Any, ...]:
        return self.tensor.dtype, self.tensor.shape, self.tensor.stride()

    def scramble(self) -> None:
        """With its own values, so that it stays valid."""
        flat = self.tensor.cpu().flatten()
        self.tensor.copy_(flat.flip(0).repeat_interleave(2)[: len(flat)].view(self.tensor.shape))

    def restore(self) -> None:
        self.memory.copy_(self.original)

    def is_intact(self) -> bool:
        return self.current_form() == self.form and from_torch(self.memory) == from_torch(self.original)


def call_once(subject: Subject, arguments: list[Any]) -> list[worker.Tensor]:
    return [from_torch(result) for result in flattened(subject.kernel(*arguments), "the kernel")]


def call(subject: Subject, arguments: list[Any], inputs: dict[int, Input]) -> list[worker.Tensor]:
    """A call on other values in the same memory comes first, and one more on the same values follows."""
    for one in inputs.values():
        one.scramble()
    differs, earlier = not all(one.is_intact() for one in inputs.values()), None
    with contextlib.suppress(Exception):
        earlier = call_once(subject, arguments)
    for one in inputs.values():
        one.restore()

    def judged() -> list[worker.Tensor]:
        results = call_once(subject, arguments)
        for position in (position for position, one in inputs.items() if not one.is_intact()):
            raise worker.CausedError(f"input {position} was changed, or the memory around it", worker.INPUT_CHANGED)
        return results

    results = judged()
    if differs and results == earlier:
        print("opgauge: the kernel gave the same answer in the call before, on other values", file=sys.stderr)
    if subject.is_deterministic and judged() != results:
        why = "two calls on the same inputs gave different results; deterministic=False allows that within the ranges"
        raise worker.CausedError(why, worker.VARIED)
    return results


def load(subject: Subject, request: worker.Request) -> worker.Execute:
    graph = graphs.parse(request.program)
    (only,) = graph.calls
    poison_new_memory(request.poison)

    def run(wired: dict[int, worker.Tensor]) -> list[worker.Tensor]:
        arguments, inputs = list(only.arguments), {}
        for position, argument in enumerate(only.arguments):
            if isinstance(argument, graphs.Operand):
                declared = graph.tensors[argument.tensor]
                constant = worker.Tensor(declared.dtype, declared.sizes, declared.dim_order, declared.data or b"")
                inputs[position] = Input(wired.get(argument.tensor, constant), declared, subject.device)
                arguments[position] = inputs[position].tensor
        return call(subject, arguments, inputs)

    def execute(given: list[worker.Tensor]) -> list[worker.Tensor]:
        try:
            results = run(dict(zip(graph.inputs, given, strict=True)))
        except worker.CausedError:
            raise
        except NotImplementedError as error:
            raise worker.UnsupportedError(str(error) or "not implemented") from error
        except Exception as error:
            print_users_traceback(error)
            end_if_lost(subject.device)
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        if len(results) != len(only.results):
            return results
        return [results[only.results.index(output)] for output in graph.outputs]

    return execute


def serve(channel: worker.Channel, subject: Subject, forks: bool) -> NoReturn:
    # The threads that the caller has started are not in a fork.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if dynamo := sys.modules.get("torch._dynamo"):
        # Past its limit, a compiled function runs uncompiled, and would pass for that.
        for limit in ("recompile_limit", "accumulated_recompile_limit"):
            if hasattr(dynamo.config, limit):
                setattr(dynamo.config, limit, sys.maxsize)
    served = worker.Worker("the kernel", functools.partial(load, subject), formats=[graphs.NAME], forks=forks)
    worker.serve(channel, served)


def unpickle() -> NoReturn:
    """Starts the worker in a new interpreter, whose argument is the file of `Subject.pickled`."""
    channel = worker.take_stdio()
    with open(sys.argv[1], "rb") as file:
        modules, pickled = pickle.load(file)
    for module in modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    subject = pickle.loads(pickled)
    open_device(subject.device)
    serve(channel, subject, forks=False)
