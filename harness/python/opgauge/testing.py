"""Makes each fixture and each operator a pytest test of a backend."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opgauge._command import command
from opgauge._errors import Error

__all__ = ["tests"]

# One path or name, or several.
Several = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def tests(
    backend: str,
    *,
    fixtures: Several = (),
    expect: str | os.PathLike[str] | None = None,
    ops: str | Sequence[str] = (),
    cases: int = 200,
    seed: int = 1,
    timeout: float = 30,
    define: Several = (),
    load: Several = (),
    executorch: str | os.PathLike[str] | None = None,
) -> Callable[[str], None]:
    """Gives a test function with a parameter for each test. Assign it to a name that starts with `test`.

    The arguments are the command's options of the same names, and paths start from the calling file's folder. `cases`
    is for each operator; with 0 there are only the fixtures. A test that judges nothing is skipped, unless the
    expectation file counts on its operator.
    """
    pytest = importlib.import_module("pytest")
    folder = Path(inspect.stack(0)[1].filename).absolute().parent
    options: dict[str, Any] = {
        "backend": backend,
        "python": os.environ.get("OPGAUGE_PYTHON") or sys.executable,
        "fixtures": fixtures,
        "expect": expect or (),
        "ops": ops.split(",") if isinstance(ops, str) else ops,
        "cases": cases,
        "seed": seed,
        "timeout": timeout,
        "define": define,
        "load": load,
        "executorch": executorch or (),
    }
    words = [
        f"--{option}={value}"
        for option, values in options.items()
        for value in (values if isinstance(values, Sequence) and not isinstance(values, str) else [values])
    ]

    def ask(*name: str) -> Any:
        __tracebackhide__ = True
        ran = subprocess.run([command(), "python-test", *words, "--", *name], cwd=folder, capture_output=True)
        if ran.returncode != 0:
            raise Error(ran.stderr.decode(errors="replace").strip().removeprefix("error: "))
        return json.loads(ran.stdout)

    def test(name: str) -> None:
        outcome, text = ask(name)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)
        if outcome != "passed":
            (pytest.xfail if outcome == "known" else pytest.skip)(text)

    listed = dict(ask())
    if all(listed.values()):
        raise Error(f"nothing would be checked: there is no fixture, and {backend} has none of the operators")
    marked = [
        pytest.param(name, id=name, marks=[pytest.mark.skip(reason=why)] if why else []) for name, why in listed.items()
    ]
    parametrized: Callable[[str], None] = pytest.mark.parametrize("name", marked)(test)
    return parametrized
