"""Runs the reproduce.py of each case folder in a folder, and compares PyTorch's answer with the recorded one."""

import contextlib
import io
import runpy
import sys
import warnings
from pathlib import Path

import torch
from run_folders import agree
from safetensors.torch import load_file

warnings.simplefilter("ignore")
wrong, compared = [], 0
for folder in sorted(Path(sys.argv[1]).iterdir()):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            answers = runpy.run_path(folder / "reproduce.py")["expected"]
    except Exception as error:
        wrong.append(f"{folder.name}: {error!s:.200}")
        continue
    if (folder / "expected.safetensors").exists():
        for key, recorded in load_file(folder / "expected.safetensors").items():
            answer, compared = answers[int(key)], compared + 1
            # A gradient that was not asked for is None.
            if answer is not None and answer.dtype == torch.complex128:
                answer = torch.view_as_real(answer)
            if answer is not None and not (answer.dtype == recorded.dtype and agree(answer, recorded)):
                wrong.append(f"{folder.name}: output {key} differs")
assert compared > 1000 and not wrong, "\n".join(wrong)
