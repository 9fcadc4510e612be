"""Puts float graphs through a user's quantizer, and writes what it makes of each as a fixture."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from opgauge._torch.cases import Case, all_inputs, ancestry, outputs_by_case, side_by_side
from opgauge._torch.module import Spellings
from opgauge._torch.recorder import Recorder, by_name
from opgauge._worker.protocol import UnsupportedError

aten = torch.ops.aten


def convolution(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, extra, groups = options
    if is_transposed:
        transposed = getattr(functional, f"conv_transpose{weight.dim() - 2}d")
        return transposed(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(functional, f"conv{weight.dim() - 2}d")(x, weight, bias, stride, padding, dilation, groups)


# A quantizer knows the calls that `torch.nn` makes, and not those that the exporter turns them into.
SPELLINGS: Spellings = {
    "aten::convolution.out": convolution,
    "aten::constant_pad_nd.out": lambda x, pad, value: functional.pad(x, pad, value=value),
    "aten::_softmax.out": lambda x, dim, _: functional.softmax(x, dim),
    "aten::_log_softmax.out": lambda x, dim, _: functional.log_softmax(x, dim),
    "aten::native_layer_norm.out": functional.layer_norm,
    "aten::native_group_norm.out": lambda x, weight, bias, *rest: functional.group_norm(
        x, rest[3], weight, bias, rest[4]
    ),
    "aten::_native_batch_norm_legit_no_training.out": lambda x, weight, bias, mean, variance, momentum, eps: (
        functional.batch_norm(x, mean, variance, weight, bias, False, momentum, eps)
    ),
    "aten::view_copy.out": torch.reshape,
    "aten::permute_copy.out": torch.permute,
    "aten::unsqueeze_copy.out": torch.unsqueeze,
    "aten::slice_copy.Tensor_out": aten.slice.Tensor,
}


def convert(quantizer: Any, module: Any, inputs: tuple[Any, ...]) -> Any:
    # The guards are a submodule, on which some quantizers' passes raise.
    prepared = prepare_pt2e(torch.export.export(module, inputs).module(check_guards=False), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


def marks_of(quantizer: Any) -> dict[str, Any]:
    """What a quantizer leaves on a call that it has quantized. Some partitioners take no call without that."""
    converted = convert(quantizer, torch.nn.Linear(2, 2), (torch.ones(2, 2),))
    calls = [node for node in converted.graph.nodes if node.target is aten.linear.default]
    return {key: value for node in calls for key, value in node.meta.get("custom", {}).items()}


class ConvertedRecorder(Recorder):
    """Writes the calls of a converted graph, and what those that the oracle lacks are made of."""

    def record(self, overload: Any, args: Any, options: dict[str, Any]) -> Any:
        result, name = overload(*args, **options), self.name_for(overload)
        results = list(result) if isinstance(result, (list, tuple)) else [result]
        if overload is aten.native_batch_norm.default and not args[5]:
            name, overload = (
                "aten::_native_batch_norm_legit_no_training.out",
                aten._native_batch_norm_legit_no_training.default,
            )
            args = (*args[:5], *args[6:])
        if overload is aten.empty.memory_format:
            return result
        if name is None:
            raise UnsupportedError(f"the quantizer's graph calls {overload}, which the oracle does not know")
        self.write(results, name, self.keywords(overload, by_name(overload, args, options), lambda _: results[0].dtype))
        return result

    def __torch_dispatch__(self, overload: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.record(overload, args, kwargs or {})


def fixture(converted: Any, inputs: dict[Any, Any], outputs: list[Any], known: dict[Any, str]) -> str:
    """Of the part of a converted graph that gives these outputs. `inputs` has its placeholders' values."""
    recorder, values, needed = ConvertedRecorder(known), dict(inputs), ancestry(outputs)
    for node in (node for node in converted.graph.nodes if node in needed):
        args, options = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            recorder.leaf("input", values[node])
        elif node.op == "get_attr":
            values[node] = torch.fx.Interpreter(converted).fetch_attr(node.target)
        elif isinstance(node.target, torch._ops.OpOverload) and recorder.name_for(node.target):
            values[node] = recorder.record(node.target, args, options)
        else:
            with recorder:
                values[node] = node.target(*args, **options)
    last = "output " + ", ".join(recorder.argument(values[node]) for node in outputs)
    return "\n".join(["opgauge 1", *recorder.lines, last])


def convert_cases(quantizer: Any, cases: list[Case], known: dict[Any, str]) -> list[str | UnsupportedError]:
    """Each case is calibrated on its own inputs."""
    inputs = all_inputs(cases)
    converted = convert(quantizer, side_by_side(cases), inputs)
    given = dict(zip(converted.graph.find_nodes(op="placeholder"), inputs, strict=True))
    answers: list[str | UnsupportedError] = []
    for outputs in outputs_by_case(converted.graph, cases):
        try:
            with torch.no_grad():
                answers.append(fixture(converted, given, outputs, known))
        except UnsupportedError as error:
            answers.append(error)
    return answers
