"""The blind set, on few cases. `ci/fused` scores all of it with the defaults."""

import pytest
from fused_kernels import PROBLEMS

import opgauge

# Each shows only at sizes that a short check does not reach.
OF_LARGE_SIZES = {
    "statistics_stop_at_8192",
    "merge_omits_gap_between_means",
    "grid_capped_at_4096_blocks",
    "positions_clamped_to_4095",
    "lazy_rescale_skips_accumulator",
    "workspace_holds_8_splits",
    "nan_when_first_block_is_all_neg_inf",
    "target_held_in_int16",
}


def kernels(kind):
    pairs = (
        (problem, name, kernel) for problem in PROBLEMS.values() for name, kernel in getattr(problem, kind).items()
    )
    slow = pytest.mark.skip(reason="it takes a long check; ci/fused runs it")
    return [
        pytest.param(
            problem, kernel, id=f"{problem.reference.__name__}-{name}", marks=[slow] * (name in OF_LARGE_SIZES)
        )
        for problem, name, kernel in pairs
    ]


def check(problem, kernel, cases):
    sizes = {name: (least, min(most, 320)) for name, (least, most) in problem.sizes.items()}
    return opgauge.check(kernel, problem.reference, problem.inputs, sizes, cases=cases, fixtures=False)


@pytest.mark.parametrize(("problem", "kernel"), kernels("right"))
def test_a_right_kernel_passes(problem, kernel):
    assert check(problem, kernel, 60)["counts"]["pass"] > 30


@pytest.mark.parametrize(("problem", "kernel"), kernels("wrong"))
def test_a_wrong_kernel_is_caught(problem, kernel):
    with pytest.raises(opgauge.Mismatch):
        check(problem, kernel, 150)
