import json
import math
import struct
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from opgauge._formats import graph, pte
from opgauge._torch.interpreter import GraphInterpreter
from opgauge._torch.lift import as_graph
from opgauge._torch.module import as_module
from opgauge._worker.protocol import UnsupportedError
from opgauge_adapter import Program, Tensor, from_wire, to_wire

MODELS = Path(__file__).parents[3] / "tests/programs/models"


def program(version=1):
    """Adds a transposed constant to the input, and clamps the sum from below only."""
    tensor = {"dtype": 6, "sizes": [2, 2], "dim_order": [0, 1], "dynamic": False, "offset": None}
    constant = {**tensor, "source": "constant", "dim_order": [1, 0], "offset": 0}
    add = [["self", {"tensor": 0}], ["other", {"tensor": 1}], ["alpha", 1]]
    clamp = [["self", {"tensor": 2}], ["min", {"float": "1.5e0"}], ["max", {"float": "inf"}]]
    header = {
        "version": version,
        "tensors": [{**tensor, "source": "input"}, constant, *[{**tensor, "source": "result"}] * 2],
        "calls": [
            {"operator": "aten::add.out", "arguments": add, "results": [2]},
            {"operator": "aten::clamp.out", "arguments": clamp, "results": [3]},
        ],
        "outputs": [3],
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + struct.pack("<4f", 1, 2, 3, 4)


def test_a_graph_gives_the_same_interpreted_and_as_a_module():
    parsed = graph.parse(program())
    (output,) = GraphInterpreter(parsed).execute([to_wire(torch.zeros(2, 2))])
    assert from_wire(output).values() == [1.5, 3, 2, 4]
    assert as_module(parsed)(torch.zeros(2, 2))[0].tolist() == [[1.5, 3], [2, 4]]


def test_a_graph_of_another_version_is_unsupported():
    with pytest.raises(UnsupportedError, match="version 2"):
        graph.parse(program(2))


@pytest.mark.parametrize("name", ["convnet", "lstm", "gpt2"])
def test_a_model_lifted_to_a_graph_gives_its_recorded_answer(name):
    method = pte.Method((MODELS / name / "program.pte").read_bytes(), "forward")
    inputs, expected = (load_file(MODELS / name / f"{kind}.safetensors") for kind in ("inputs", "expected"))
    outputs = as_module(as_graph(method))(*(inputs[key] for key in sorted(inputs, key=int)))
    torch.testing.assert_close(
        list(outputs), [expected[key] for key in sorted(expected, key=int)], atol=1e-4, rtol=1e-4
    )


def test_an_interpreted_model_reads_its_views_and_gives_its_recorded_answer():
    def plain(value):
        if isinstance(value, list):
            return [plain(one) for one in value]
        return value.torch() if isinstance(value, Tensor) else value

    def kernel(base):
        special = {
            "addmm": lambda bias, a, b, beta, alpha: torch.addmm(bias, a, b, beta=beta, alpha=alpha),
            "add": lambda a, b, alpha: torch.add(a, b, alpha=alpha),
            "full": lambda size, value: torch.full(size, float(value)),
        }
        return lambda *arguments: special.get(base, getattr(torch.ops.aten, base))(*plain(list(arguments)))

    model = Program((MODELS / "lstm/program.pte").read_bytes())
    model.method, model.weights = "forward", None
    inputs, expected = (load_file(MODELS / f"lstm/{kind}.safetensors") for kind in ("inputs", "expected"))
    given = [from_wire(to_wire(inputs[key])) for key in sorted(inputs, key=int)]
    outputs = model.interpret(
        {name: kernel(name.removeprefix("aten::").partition(".")[0]) for name in model.operators}, given
    )
    torch.testing.assert_close([one.torch() for one in outputs], [expected[key] for key in sorted(expected, key=int)])


def test_control_flow_is_not_lifted():
    with pytest.raises(UnsupportedError, match="straight line"):
        as_graph(pte.Method((MODELS / "cond-true/program.pte").read_bytes(), "forward"))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_an_adapters_tensor_rounds_as_pytorch_does(dtype):
    values = [0.1, -1e-40, 70000.0, math.inf]
    assert Tensor.of(values, dtype, [4]).values() == torch.tensor(values).to(getattr(torch, dtype)).tolist()
