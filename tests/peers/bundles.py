"""`verify FILE...` runs bundled programs on ExecuTorch's own runner. `make` writes files as its tools and NumPy do."""

import sys
from pathlib import Path

import numpy
import torch
from executorch.extension.pybindings import portable_lib


def verify(*paths):
    for path in paths:
        bundle = portable_lib._load_bundled_program_from_buffer(Path(path).read_bytes())
        try:
            bundle.verify_result_with_bundled_expected_output("forward", 0, 1e-4, 1e-4)
            print("verified")
        except RuntimeError:
            print("differs")


def make():
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer
    from executorch.exir import to_edge

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 2), torch.nn.ReLU()).requires_grad_(False)
    inputs = [torch.randn(2, 2, 3) for _ in range(2)]
    program = to_edge(torch.export.export(model, (inputs[0],))).to_executorch()
    suite = MethodTestSuite("forward", [MethodTestCase([x], [model(x)]) for x in inputs])
    Path("theirs.bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(BundledProgram(program, [suite])))
    first = inputs[0].numpy()
    numpy.save("plain.npy", first)
    numpy.save("fortran.npy", numpy.asfortranarray(first).astype(">f4"))
    numpy.savez("plain.npz", first)
    numpy.savez_compressed("named.npz", image=first)


if __name__ == "__main__":
    {"verify": verify, "make": make}[sys.argv[1]](*sys.argv[2:])
