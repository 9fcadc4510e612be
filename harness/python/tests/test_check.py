import ctypes
import itertools
import math
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import opgauge

README = Path(__file__).parents[3] / "README.md"
ROWS = ["T[rows, n]"]


def check(kernel, reference, inputs=ROWS, sizes=None, dtypes=("f32",), **options):
    """Its cases are few and small."""
    names = set(re.findall(r"\b[a-z]+\b(?!\()", " ".join(text.partition("[")[2].partition("]")[0] for text in inputs)))
    sizes = dict.fromkeys(names, (1, 40)) | (sizes or {})
    return opgauge.check(kernel, reference, inputs, sizes, dtypes, **{"cases": 120, "fixtures": False, **options})


def finding(*arguments, **options):
    with pytest.raises(opgauge.Mismatch) as caught:
        check(*arguments, **options)
    return caught.value.report["findings"][0]


def doubled(x):
    return x * 2


def test_the_readmes_example_passes_and_keeps_the_shrunk_case_of_its_bug(tmp_path, shell):
    source = README.read_text().partition("```python test_norm.py\n")[2].partition("```")[0]
    (tmp_path / "test_norm.py").write_text(source)
    shell("python -m pytest -q")
    (tmp_path / "test_norm.py").write_text(source.replace("/ n +", "/ (n - n % 4 or n) +"))
    said = shell("python -m pytest -q", 1)
    assert "| input x f32[1,5]" in said and "rerun  pytest test_norm.py::test_rms_norm" in said
    assert "_check.py" not in said
    kept = list(tmp_path.glob("opgauge-fixtures/test_norm/test_rms_norm/*/*.case"))
    assert kept and f"{len(kept)} case" in shell("python -m pytest -q", 1)


def test_a_kept_fixture_runs_first_and_yields_to_new_ranges(tmp_path):
    def short(x):
        return x * (2 if x.shape[1] < 20 else 3)

    assert "f32[1,20]" in finding(short, doubled, fixtures=tmp_path)["fixture"]
    assert Path(finding(short, doubled, fixtures=tmp_path, cases=1)["folder"]).is_relative_to(tmp_path)
    assert check(doubled, doubled, fixtures=tmp_path, cases=1)["counts"]["pass"] > 1
    with pytest.warns(match="passed over: a size is outside its range"):
        check(short, doubled, sizes={"n": (1, 19)}, fixtures=tmp_path)
    next(tmp_path.glob("*/*.case")).write_text("opgauge 1\nnonsense")
    with pytest.raises(opgauge.Error, match=r"\.case:2:"):
        check(doubled, doubled, fixtures=tmp_path)


def crashes(x):
    return ctypes.string_at(0) if x.shape[1] > 6 else x * 2


def hangs(x):
    time.sleep(100 * (x.shape[1] > 6))
    return x * 2


def leaves_the_tail(x):
    # Over 1 KiB, so that the poison is certain.
    y = torch.empty(x.numel() + 512)[: x.numel()].view(x.shape)
    y[:, :6] = x[:, :6] * 2
    return y


def remembers(x, answers={}):  # noqa: B006
    return answers.setdefault((x.data_ptr(), x.shape), x * 2)


def wavers(x, calls=itertools.count()):  # noqa: B008
    return x * 2 if next(calls) % 2 else (x * 2).nextafter(x * 3)


def writes_beside(x):
    if x.storage_offset():
        x.as_strided([1], [1], 0).zero_()
    return x * 2


@pytest.mark.parametrize(
    ("kernel", "symptom", "shown"),
    [
        (crashes, "crash", "f32[1,7]"),
        (hangs, "hang", "f32[1,7]"),
        (leaves_the_tail, "unwritten", "f32[1,7]"),
        (remembers, "value", "the same answer in the call before"),
        (wavers, "flaky", "deterministic=False"),
        (lambda x: x.mul_(2), "overrun", "input 0 was changed"),
        (writes_beside, "overrun", "memory unaligned"),
        (lambda x: x.view(-1).view(x.shape) * 2, "refused", "RuntimeError: view size"),
        (lambda x: (x * 2).double(), "dtype", "not f32"),
        (lambda x: (x * 2, x), "shape", "2 outputs, not 1"),
        (lambda x: None, "refused", "the kernel must give tensors, not NoneType"),
    ],
)
def test_each_way_of_going_wrong_is_a_shrunk_finding(kernel, symptom, shown):
    found = finding(kernel, doubled, **({"timeout": 1, "jobs": 1} if kernel is hangs else {}))
    assert found["symptom"] == symptom and shown in found["fixture"] + found["detail"] + found["stderr"], found
    # No worker is left.
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_options_allow_what_they_name():
    check(wavers, doubled, ["T[n] = reals(1, 2)"], deterministic=False)
    check(lambda x: x.view(-1).view(x.shape) * 2, doubled, contiguous=True)
    inexact, inputs = lambda x: x.tanh() * (1 + 2e-6), ["T[n] = reals(-3, 3)"]
    line = finding(inexact, torch.tanh, inputs)["accepted_by"]
    check(inexact, torch.tanh, inputs, profile={line.split()[0]: float(line.split()[2])})
    with pytest.raises(opgauge.Error, match="function_ulps"):
        check(doubled, doubled, profile={"function_ulp": 8})


def test_a_softmax_that_gives_zeros_fails_however_long_its_rows():
    finding(torch.zeros_like, lambda x: x.softmax(-1), ["T[2, n] = reals(0, 1)"], {"n": (3000, 4000)}, ["bf16"])


def rotated(x, cos, sin):
    y, even, odd = torch.empty_like(x), x[:, 0::2], x[:, 1::2]
    y[:, 0::2], y[:, 1::2] = even * cos - odd * sin, even * sin + odd * cos
    return y


def quantized(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-5) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def unpacked(x, packed, scales):
    weights = torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1).float() - 8
    return x @ (weights * scales.repeat_interleave(8, 0)).to(x.dtype)


def gates(x):
    weights, experts = x.float().softmax(-1).topk(2)
    return weights / weights.sum(-1, keepdim=True), experts


def padded(x, lengths):
    assert lengths.dtype == torch.int32
    return x.masked_fill(torch.arange(x.shape[1]) >= lengths[:, None], -math.inf).softmax(-1)


@pytest.mark.parametrize(
    ("reference", "inputs"),
    [
        (lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), ["T[rows, n]", "T[n]"]),
        (lambda x, w: functional.layer_norm(x, w.shape, w), ["T[rows, n]", "f32[n]"]),
        (rotated, ["T[s, 2*h]", "T[s, h]", "T[s, h]"]),
        (lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True), ["T[1, 2, s, d]"] * 3),
        (lambda x, t: functional.cross_entropy(x.float(), t, label_smoothing=0.1), ["T[rows, n]", "i64[rows]"]),
        (functional.mse_loss, ROWS * 2),
        (lambda w, t: functional.embedding(t, w) + functional.one_hot(t, len(w))[:, :1], ["T[v, d]", "i64[n]"]),
        (quantized, ROWS),
        (unpacked, ["T[m, k]", "u8[k/2, n]", "T[k/8, n]"]),
        (gates, ["T[rows, n + 1]"]),
        (padded, ["T[rows, n]", "i32[rows]"]),
        (lambda x, eps, k: x / (x.abs() + eps) * k, ["T[n]", "float = reals(0.01, 1)", "int = ints(1, n)"]),
    ],
)
def test_a_reference_passes_as_its_own_kernel_and_fails_a_tenth_off(reference, inputs):
    def off(*arguments):
        results = reference(*arguments)
        return (results[0] * 9 // 10, *results[1:]) if isinstance(results, tuple) else results * 0.9

    check(reference, reference, inputs, dtypes=["f32", "f16", "bf16"])
    assert finding(off, reference, inputs, dtypes=["bf16"], cases=16)["symptom"] == "value"


def test_indices_are_valid_and_take_the_values_that_the_reference_looks_for():
    def picked(x, target):
        return -x.log_softmax(-1)[torch.arange(len(x)), target.clamp(min=0)]

    def reference(x, target):
        return functional.cross_entropy(x, target, reduction="none")

    assert "= [-100]" in finding(picked, reference, ["T[rows, n]", "i64[rows]"])["fixture"]
    check(picked, reference, ["T[rows, n]", "i64[rows] = ints(0, n - 1)"])


CAPTURED = torch.arange(64)


@pytest.mark.parametrize(
    "positions",
    [
        lambda n: torch.arange(2 * n).split(n)[0],
        lambda n: torch.zeros(n, dtype=torch.long) + torch.arange(n),
        lambda n: (torch.arange(n)[:, None] * 4 + torch.arange(4)).flatten()[:n],
        lambda n: CAPTURED[:n],
    ],
)
def test_a_length_is_valid_however_the_positions_are_made(positions):
    def reference(x, lengths):
        return torch.where(positions(x.shape[1]) < lengths[:, None], x, 0)

    def kernel(x, lengths):
        assert lengths.min() >= 0 and lengths.max() <= x.shape[1]
        return reference(x, lengths)

    check(kernel, reference, ["T[rows, n]", "i64[rows]"], cases=40)


def changed_copy(x):
    y = x * 2
    return y, y[:, :2].contiguous().add_(1)


def attended(q, k, v, mask):
    return functional.scaled_dot_product_attention(q, k, v, mask)


def by_blocks(x, scales):
    return x * scales.repeat_interleave(8)[: len(x)]


def wrapped(t, i):
    return t.gather(0, torch.where(i < 0, i + len(t), i))


def in_two_tables(t, i):
    n = len(t)
    return torch.where(i < n, t.gather(0, i.clamp(max=n - 1)), -t.gather(0, (i - n).clamp(min=0)))


TABLE, ATTENTION = ["T[v]", "i64[n]"], [*["T[1, s, d]"] * 3, "bool[s, s]"]


@pytest.mark.parametrize(
    ("reference", "wrong", "inputs"),
    [
        (lambda x, w: x * torch.nn.Parameter(w), lambda x, w: 0 * x, ROWS * 2),
        (lambda t, q: t[q.long() + 128], lambda t, q: t[q.long().clamp(min=0) + 128], ["T[256]", "i8[n]"]),
        (lambda t, i: t[i.clamp(0, len(t) - 1)], lambda t, i: t[i % len(t)], TABLE),
        (lambda t, i: t[i.clamp(0, len(t) - 1)] * (i != 0), lambda t, i: t[i % len(t)] * (i != 0), TABLE),
        (wrapped, lambda t, i: wrapped(t, i.clamp(max=0)), TABLE),
        (wrapped, lambda t, i: wrapped(t, i.clamp(min=-1)), TABLE),
        (in_two_tables, lambda t, i: in_two_tables(t, i.clamp(min=len(t) - 1)), TABLE),
        (in_two_tables, lambda t, i: in_two_tables(t, i.clamp(max=len(t))), TABLE),
        (lambda t, i: t.gather(0, i - 1), lambda t, i: t.gather(0, i % len(t)), TABLE),
        (attended, lambda *given: attended(*given) + ~given[3].any(-1, keepdim=True), ATTENTION),
        (lambda a: (a.double() @ a.double()).int(), lambda a: a.int() @ a.int() // 2 * 2, ["i8[n, n]"]),
        (lambda x: torch.cat([(x * 3.3).bfloat16(), x]), lambda x: torch.cat([x * 3.4, x]), ROWS),
        (lambda x, q: x.add(q, alpha=4), lambda x, q: x + q * 4, ["T[n]", "u8[n]"]),
        (lambda q: torch.where(q > torch.zeros_like(q), q, -q), torch.clone, ["i32[n]"]),
        (lambda q: q[:, None] >= torch.tensor([3, 5]), lambda q: q.abs()[:, None] >= torch.tensor([3, 5]), ["i32[n]"]),
        (lambda x, w: x + w.sum(), lambda x, w: x + w.sum() + len(x) % 2, ["T[n]", "T[n // 2 + 1]"]),
        (by_blocks, lambda x, w: by_blocks(x, w) * (len(x) % 8 == 0), ["T[n]", "T[(n + 7) // 8]"]),
        (lambda x, w: x + w[0], lambda x, w: x, ["T[n]", "T[(n + 1) / 2]"]),
        (changed_copy, lambda x: (x * 2 + 1, x[:, :2] * 2 + 1), ["T[rows + 1, n + 2]"]),
    ],
)
def test_a_trace_means_what_its_reference_does(reference, wrong, inputs):
    check(reference, reference, inputs)
    finding(wrong, reference, inputs, cases=60)


def test_a_range_of_sizes_that_was_not_reached_is_named():
    def scan(x):
        return torch.stack([one * 2 for one in x])

    with pytest.warns(match=r"the size s was tried only up to \d+, of 4096"):
        check(doubled, scan, ["T[s]"], {"s": (1, 4096)}, cases=20)


def test_a_kernel_may_have_used_its_threads_before(tmp_path):
    source = "int count(void) { int n = 0;\n#pragma omp parallel num_threads(2) reduction(+:n)\nn++; return n; }"
    (tmp_path / "threads.c").write_text(source)
    subprocess.run(["cc", "-shared", "-fPIC", "-fopenmp", "threads.c", "-o", "threads.so"], cwd=tmp_path, check=True)
    count = ctypes.CDLL(str(tmp_path / "threads.so")).count
    assert count() == 2
    check(lambda x: x * count(), doubled, cases=10, timeout=2)


def product(x, w, feed=lambda one: one, stored=lambda one: one):
    return (stored(feed(x.float().tanh()) @ w.float()) + 1).to(x.dtype)


@pytest.mark.parametrize(
    ("kernel", "reference", "is_right"),
    [
        (lambda a, b: a + (b + a.flip(0)), lambda a, b: a + b + a.flip(0), True),
        (lambda a, b: a * (b * a.sin()), lambda a, b: a * b * a.sin(), True),
        (lambda a, b: (a.double() * b + a).to(a.dtype), lambda a, b: a * b + a, True),
        (lambda a, b: (a.float() * b + a).to(a.dtype), lambda a, b: (a.double() * b + a).to(a.dtype), True),
        (lambda a, b: product(a, b, feed=lambda one: one.to(a.dtype).float()), product, True),
        (lambda a, b: product(a, b, stored=lambda one: one.bfloat16().float()), product, False),
        (lambda a, b: a * b + a, lambda a, b: (a.float() * b + a).to(a.dtype), False),
    ],
)
def test_a_fused_kernel_has_its_liberties_and_no_others(kernel, reference, is_right):
    (check if is_right else finding)(kernel, reference, ["T[n, n]"] * 2, dtypes=["f32", "f16", "bf16"])


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: x.sort().values, r"test_check.py:\d+, `.*`: the oracle does not know the operator aten.sort"),
        (lambda x: x if x.sum() > 0 else -x, r"test_check.py:\d+, .*depends on a tensor's values"),
        (lambda x: x if x.shape[1] < 9 else x.sort().values, "aten.sort"),
        (lambda x: torch.from_numpy(x.numpy()), "`numpy` takes values out"),
        (lambda x: functional.dropout(x), "bernoulli"),
        (lambda x: x[0].mul_(2), "changes input 0"),
        (lambda x: x.missing, r"test_check.py:\d+, .*AttributeError"),
        (lambda x: x.view(2, 2), "hardly any of the sizes"),
        (lambda x: x.shape, "must give tensors"),
    ],
)
def test_a_reference_that_cannot_be_traced_is_an_error_that_says_where(reference, message):
    with pytest.raises(opgauge.Error, match=message):
        check(reference, reference)


def declines_halves(x):
    if x.dtype == torch.float16:
        raise NotImplementedError("only f32")
    return x * 2


@pytest.mark.parametrize(
    ("kernel", "reference", "message"),
    [
        (None, lambda x: (x.float().tanh() + 1e9) - 1e9, "the reference's own rounding"),
        (None, lambda x: ((x.float().tanh() + 1e9) - 1e9) * 1e-9, "the reference's own rounding"),
        (None, lambda x: (x * 2, ((x.float().tanh() + 1e9) - 1e9).sum()), "the reference's own rounding"),
        (declines_halves, doubled, "declined most cases in f16: only f32"),
    ],
)
def test_a_check_that_decides_too_little_fails(kernel, reference, message):
    with pytest.raises(opgauge.Undecided, match=message):
        check(kernel or reference, reference, dtypes=["f32", "f16"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "T[n]"}, "must be a list"),
        ({"inputs": ["T[n"]}, r"input 'T\[n' is not a type"),
        ({"inputs": ["T[n ** 2]"]}, "is no size"),
        ({"inputs": ["T[a * b]"]}, "cannot be told"),
        ({"inputs": ["T[n // 2]"]}, "loses the remainder"),
        ({"inputs": ["T[n, n // 8 * 2]"]}, "may have one `//`"),
        ({"inputs": ["T[n] = reals(2, 1)"]}, "the least and the greatest"),
        ({"inputs": ["f33[n]"]}, 'unknown dtype "f33"'),
        ({"inputs": ["T[4096, 4096]"]}, "too large"),
        ({"sizes": {"m": (1, 2)}}, "the inputs' sizes are: n"),
        ({"sizes": {"n": (5, 2)}}, "must be a range"),
        ({"dtypes": []}, "is empty"),
        ({"cases": 0}, "whole number from 1"),
        ({"device": "tpu"}, "cannot use the device 'tpu'"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(options, message):
    with pytest.raises(opgauge.Error, match=message):
        opgauge.check(doubled, doubled, **{"inputs": ["T[n]"], "fixtures": False, **options})


def test_types_are_read_as_people_type_them_and_least_sizes_may_be_large():
    report = opgauge.check(
        torch.mm, torch.mm, [" T [ m , k, ] ", "T[k,400]"], {"k": 400}, torch.float32, cases=8, fixtures=False
    )
    assert report["counts"]["pass"] > 4 and list(report["dtypes"]["python::kernel"]) == ["f32"]
