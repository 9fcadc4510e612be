"""A user's own operators and kernels, on the command line and as pytest tests."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import save_file

OPERATORS = """
import opgauge

opgauge.define("myops::scale.out", lambda x, w: x * w + 1, ["T[rows, n]", "T[n]"], dtypes=["f32"])
"""

# It forgets the weights past the sixteenth.
PLUGIN = """
#include "opgauge.h"

static void scale(og_call *call) {
    og_tensor x = og_input(call, 0), w = og_input(call, 1), y = og_output(call, 2, x.rank, x.sizes);
    for (int64_t i = 0; i < y.count; i++) {
        float weight = ((float *)w.data)[i % w.count % PERIOD];
        ((float *)y.data)[og_offset(&y, &y, i)] = ((float *)x.data)[og_offset(&x, &y, i)] * weight + 1;
    }
}
static void neg(og_call *call) { og_unsupported(call, "not yet"); }

OG_PLUGIN(registry) {
    og_register(registry, "myops::scale.out", NULL, scale);
    og_register(registry, "aten::neg.out", NULL, neg);
}
"""

ADAPTER = """
OPERATORS = ["myops::scale.out"]

def run(program, inputs):
    def scale(x, w):
        return x.torch() * w.torch()[[at % 16 for at in range(w.shape[0])]] + 1

    return program.interpret({"myops::scale.out": scale}, inputs)
"""

LIBRARY = """
#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>
using executorch::aten::Tensor;

Tensor& scale(executorch::runtime::KernelRuntimeContext&, const Tensor& x, const Tensor& w, Tensor& y) {
  (void)executorch::runtime::resize_tensor(y, x.sizes());
  for (int row = 0; row < x.size(0); row++) {
    for (int at = 0; at < x.size(1); at++) {
      const float value = x.const_data_ptr<float>()[row * x.strides()[0] + at * x.strides()[1]];
      const float weight = w.const_data_ptr<float>()[at % 16];
      y.mutable_data_ptr<float>()[row * y.strides()[0] + at * y.strides()[1]] = value * weight + 1;
    }
  }
  return y;
}
EXECUTORCH_LIBRARY(myops, "scale.out", scale);
"""

TESTS = """
import opgauge.testing

test_plugin = opgauge.testing.tests("plugin:kernels.c", fixtures="fixtures", define="ops.py", ops="myops::*,neg,abs")
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    sources = {"ops.py": OPERATORS, "adapter.py": ADAPTER, "wrong.c": PLUGIN.replace("PERIOD", "16")}
    for name, text in {**sources, "right.c": PLUGIN.replace("PERIOD", "w.count")}.items():
        (tmp_path / name).write_text(text)


def the_finding(tmp_path):
    (finding,) = json.loads((tmp_path / "run.json").read_text())["findings"]
    assert finding["operator"] == "myops::scale.out" and "f32[17]" in finding["fixture"], finding
    return finding


@pytest.mark.parametrize("backend", ["plugin:wrong.c", "python:adapter.py", "executorch --load libkernels.so"])
def test_a_defined_operator_is_run_shrunk_and_checked_like_any_other(tmp_path, shell, backend):
    if "--load" in backend:
        shell("opgauge init executorch .")
        (tmp_path / "kernels.cpp").write_text(LIBRARY)
        shell("./build.sh")
    shell(f"opgauge run --backend {backend} --define ops.py --ops defined --cases 200 --json run.json", 1)
    finding = the_finding(tmp_path)
    assert "myops::scale.out gives a wrong value" in shell(finding["rerun"], 1)
    assert "--define names" in shell(f"opgauge check {finding['folder']} --backend plugin:right.c", 2)


def test_a_right_kernel_is_quiet_and_a_known_failure_is_recorded(shell):
    run = "opgauge run --define ops.py --cases 600 --max-elements 4096 --backend"
    assert "of 2 operators" in shell(f"{run} plugin:right.c")
    shell(f"{run} plugin:wrong.c --expect expect.toml --update")
    assert "1 known failure" in shell(f"{run} plugin:wrong.c --expect expect.toml")


def test_locate_names_a_defined_operator_in_a_model(tmp_path, shell):
    calls = "a f32[3,40] = sin.out(x)\nb f32[3,40] = myops::scale.out(a, w)\ny f32[3,40] = cos.out(b)"
    text = f"opgauge 1\ninput x f32[3,40] = draw(normal)\nconst w f32[40] = ramp(1)\n{calls}\noutput y"
    (tmp_path / "model.case").write_text(text)
    save_file({"0": torch.linspace(-2, 2, 120).view(3, 40)}, tmp_path / "inputs.safetensors")
    shell("opgauge convert model.case model --define ops.py")
    locate = "opgauge locate model/program.pte --input inputs.safetensors --define ops.py --json run.json --backend"
    assert "1 passed" in shell(f"{locate} plugin:right.c")
    shell(f"{locate} plugin:wrong.c", 1)
    assert the_finding(tmp_path)["origin"] == "call 2 of 3"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import opgauge", "ops.py defines no operator"),
        (OPERATORS.replace("myops::scale", "aten::add"), "there is an operator aten::add.out already"),
        (OPERATORS.replace("T[n]", "T[n"), 'ops.py", line 4'),
    ],
)
def test_a_bad_file_is_named(tmp_path, shell, source, message):
    (tmp_path / "ops.py").write_text(source)
    assert message in shell("opgauge ops --define ops.py", 2)


def test_a_crash_in_flight_that_does_not_come_again_keeps_what_was_printed(tmp_path, shell):
    tiring = 'static int calls; if (++calls == 150) { fputs("worn out", stderr); abort(); }\n  return y;'
    shell("opgauge init executorch .")
    (tmp_path / "kernels.cpp").write_text(LIBRARY.replace("at % 16", "at").replace("return y;", tiring))
    shell("./build.sh")
    options = "--define ops.py --ops defined --cases 250 --max-elements 64 --jobs 1 --json run.json"
    shell(f"opgauge run --backend executorch --load libkernels.so {options}", 1)
    report = json.loads((tmp_path / "run.json").read_text())
    (finding,) = report["findings"]
    assert report["counts"]["fail"] == 1 and "worn out" in finding["stderr"], report


@pytest.mark.parametrize(("source", "status", "summary"), [("right.c", 0, "2 passed"), ("wrong.c", 1, "2 failed")])
def test_fixtures_and_operators_are_pytest_tests_under_xdist(tmp_path, shell, source, status, summary):
    folder = tmp_path / "below"
    (folder / "fixtures").mkdir(parents=True)
    shutil.copy(tmp_path / source, folder / "kernels.c")
    shutil.copy(tmp_path / "ops.py", folder)
    inputs = "input x f32[1,20] = ramp(1)\ninput w f32[20] = ramp(1)"
    text = f"opgauge 1\n{inputs}\ny f32[1,20] = myops::scale.out(x, w)\noutput y"
    (folder / "fixtures/long.case").write_text(text)
    (folder / "test_plugin.py").write_text(TESTS)
    said = shell(f"{sys.executable} -m pytest -q -rfs {'-n 2' * (status == 0)} below", status)
    assert f"{summary}, 2 skipped" in said and "not yet" in said and "the backend lacks aten::abs.out" in said
    assert ("test_plugin[fixtures::long]" in said) == bool(status)
