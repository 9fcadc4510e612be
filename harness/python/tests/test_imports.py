import pkgutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(code):
    return subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=ROOT, input="in", capture_output=True, text=True, check=True
    )


def modules():
    return [found.name for found in pkgutil.walk_packages([str(ROOT / "opgauge")], "opgauge.")]


def test_no_module_takes_stdio_or_needs_arguments():
    assert len(modules()) > 15
    code = f"import sys; sys.argv[1:] = []; import launch, opgauge_adapter, {', '.join(modules())}; print(input())"
    assert run(code).stdout.endswith("in\n")


def test_a_users_function_needs_only_the_standard_library():
    code = "import sys, opgauge._backends.function; print({'torch', 'numpy', 'executorch'} & sys.modules.keys())"
    assert run(code).stdout == "set()\n"
