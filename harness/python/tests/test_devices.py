import json

import pytest

CHECK = """
import os, torch, opgauge, toy_device
toy_device.register()

def doubled(x):
    assert x.device.type == "toy"
    return x * 2

def test_it():
    if os.environ["OPENED"]:
        torch.ones(1).to("toy")
    options = dict(inputs=["T[m, n]"], dtypes=["f32"], device="toy", cases=150, fixtures=False)
    assert opgauge.check(doubled, lambda x: x + x, **options)["counts"]["pass"] > 100
    try:
        opgauge.check(lambda x: x.relu(), torch.relu, **options)
    except opgauge.Mismatch as error:
        print("found", error.report["findings"][0]["condition"])
"""

TRITON = """
import torch, triton, triton.language as tl, opgauge

@triton.jit
def softmax_row(source, target, n, stride, BLOCK: tl.constexpr, PADDING: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    x = tl.load(source + tl.program_id(0) * stride + columns, columns < n, PADDING).to(tl.float32)
    powers = tl.exp(x - tl.max(x))
    tl.store(target + tl.program_id(0) * n + columns, powers / tl.sum(powers), columns < n)

def softmax(x, padding=float("-inf")):
    x = x.contiguous()
    y = torch.empty_like(x)
    softmax_row[(len(x),)](x, y, x.shape[1], x.shape[1], triton.next_power_of_2(x.shape[1]), padding)
    return y

def check(kernel):
    sizes = {"rows": (1, 3), "n": (1, 5000)}
    return opgauge.check(kernel, lambda x: x.softmax(-1), ["T[rows, n]"], sizes, ["f32", "f16"], cases=60)

assert check(softmax)["counts"]["pass"] > 40
check(lambda x: softmax(x, 0.0))
"""


@pytest.mark.parametrize("opened", ["", "1"])
def test_check_runs_on_a_device_whether_or_not_the_caller_has_opened_it(tmp_path, shell, opened):
    (tmp_path / "test_toy.py").write_text(CHECK)
    assert "found NaN" in shell(f"OPENED={opened} python -m pytest -qs test_toy.py")


def test_a_device_is_a_backend(tmp_path, shell):
    plugin = tmp_path / "toy-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[torch.backends]\ntoy = toy_device:register\n")
    run = "opgauge run --backend torch:toy --max-elements 256 --json run.json --ops relu,neg,sin,full --cases 600"
    shell(run, 1, [tmp_path])
    report = json.loads((tmp_path / "run.json").read_text())
    assert {(one["operator"], one["symptom"]) for one in report["findings"]} == {("aten::relu.out", "value")}
    assert min(report["operators"][f"aten::{name}.out"]["pass"] for name in ("neg", "full")) > 100
    assert report["unjudged"]["aten::sin.out"]["why"] == "toy has no sin"

    for name in ("cos", "neg"):
        (tmp_path / f"{name}.case").write_text(f"opgauge 1\ninput x f32[1] = [1]\ny f32[1] = {name}.out(x)\noutput y")
    said = shell("opgauge check cos.case neg.case --backend torch:toy", 1, [tmp_path])
    assert "the device is lost" in said and "1 passed, 1 failed" in said


def test_a_device_that_pytorch_lacks_is_an_error(shell):
    assert "PyTorch cannot use the device 'tpu'" in shell("opgauge run --backend torch:tpu", 2)


def test_a_triton_kernel_is_checked_on_the_interpreter(tmp_path, shell):
    (tmp_path / "softmax.py").write_text(TRITON)
    said = shell("TRITON_INTERPRET=1 python softmax.py", 1)
    assert "opgauge.Mismatch: <lambda>: " in said and "[1,3] = " in said
