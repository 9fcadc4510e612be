"""What `ci/fused` runs. A model wrote `fused_kernels.py` without seeing opgauge."""

import sys

import torch
from fused_kernels import PROBLEMS

import opgauge

# With KernelBench's tolerances.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}


def failing_dtypes(problem, kernel, dtypes, **options):
    try:
        opgauge.check(kernel, problem.reference, problem.inputs, problem.sizes, dtypes, fixtures=False, **options)
    except opgauge.Mismatch as error:
        print("   ", str(error).partition("\n")[0][:150], flush=True)
        return {dtype for dtype, counts in error.report["dtypes"]["python::kernel"].items() if counts["fail"]}
    return set()


def by_check(problem, kernel, is_right):
    """A check stops at its first failures, so each dtype that has none yet gets one of its own."""
    dtypes = ["f32", "f16", "bf16"]
    failing = failing_dtypes(problem, kernel, dtypes)
    return sum(
        dtype in failing or (not is_right and bool(failing_dtypes(problem, kernel, [dtype]))) for dtype in dtypes
    )


def by_allclose(problem, kernel, _is_right):
    def differs(dtype, tolerance):
        inputs = problem.example(dtype)
        results = [function(*(one.clone() for one in inputs)) for function in (kernel, problem.reference)]
        pairs = zip(*(one if isinstance(one, tuple) else [one] for one in results), strict=True)
        return not all(torch.allclose(got, wanted, tolerance, tolerance) for got, wanted in pairs)

    torch.manual_seed(0)
    return sum(differs(dtype, tolerance) for dtype, tolerance in TOLERANCES.items())


def score(judge):
    totals = {}
    for kind in ("right", "wrong"):
        counts = []
        for title, problem in PROBLEMS.items():
            for name, kernel in getattr(problem, kind).items():
                counts.append(judge(problem, kernel, kind == "right"))
                print(f"{title}, {kind}, {name}: fails in {counts[-1]} dtypes", flush=True)
        totals[kind] = (sum(counts), len(TOLERANCES) * len(counts))
    print("{}: {} of {} caught, and {} of {} false alarms".format(judge.__name__, *totals["wrong"], *totals["right"]))
    return totals["right"][0] == 0 and totals["wrong"][0] >= 0.9 * totals["wrong"][1]


def compiles():
    failed = []
    for title, problem in PROBLEMS.items():
        compiled = torch.compile(problem.reference, dynamic=True)
        failed += [title] * bool(failing_dtypes(problem, compiled, ["f32", "f16", "bf16"], cases=100, contiguous=True))
        print(f"torch.compile of {title}: {'fails' if title in failed else 'passes'}", flush=True)
    return not failed


if __name__ == "__main__":
    # `allclose` is only there for comparison, and has no target.
    parts = {"kernels": lambda: score(by_check), "allclose": lambda: score(by_allclose) or True, "compile": compiles}
    sys.exit(not all([parts[name]() for name in sys.argv[1:] or parts]))
