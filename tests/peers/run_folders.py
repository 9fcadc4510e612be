"""Runs case folders on ExecuTorch's own Python runtime, with nothing of opgauge's.

For each folder it prints `agrees`, `differs`, `ran` (no answer is recorded), `refuses` or `crashes`.
"""

import os
import sys
from pathlib import Path

import torch
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime
from safetensors.torch import load_file

OUTCOMES = ["agrees", "differs", "ran", "refuses"]
TOLERANCES = {
    torch.float64: (1e-7, 1e-9),
    torch.float32: (1e-4, 1e-4),
    torch.complex64: (1e-4, 1e-4),
    torch.float16: (4e-3, 4e-3),
    torch.bfloat16: (3e-2, 3e-2),
}


def laid_out(tensor, dim_order):
    return torch.empty_permuted(tensor.shape, list(dim_order), dtype=tensor.dtype).copy_(tensor)


def agree(got, expected):
    relative, absolute = TOLERANCES.get(expected.dtype, (0, 0))
    return got.shape == expected.shape and torch.allclose(got, expected, relative, absolute, equal_nan=True)


def outcome(folder):
    program = (folder / "program.pte").read_bytes()
    plan = deserialize_pte_binary(program).program.execution_plan[0]
    given = load_file(folder / "inputs.safetensors")
    inputs = [
        laid_out(given[str(position)], plan.values[value].val.dim_order) for position, value in enumerate(plan.inputs)
    ]
    try:
        outputs = Runtime.get().load_program(program).load_method("forward").execute(inputs)
    except RuntimeError:
        return "refuses"
    if not (folder / "expected.safetensors").exists():
        return "ran"
    expected = load_file(folder / "expected.safetensors")
    return "agrees" if all(agree(outputs[int(key)], value) for key, value in expected.items()) else "differs"


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        child = os.fork()
        if child == 0:
            os._exit(10 + OUTCOMES.index(outcome(folder)))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if 0 <= status < 10:
            sys.exit(f"{folder}: the script itself failed")
        print("crashes" if status < 0 else OUTCOMES[status - 10], flush=True)
