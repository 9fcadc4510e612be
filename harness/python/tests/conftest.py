import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.fixture
def shell(tmp_path):
    """Runs a command in the test's folder, where `python` and `opgauge` are those under test."""

    def run(line, status=0, path=()):
        folders = [os.path.dirname(os.environ["OPGAUGE"]), os.path.dirname(sys.executable), os.environ["PATH"]]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environment = {
            **inherited,
            "PATH": os.pathsep.join(folders),
            "PYTHONPATH": os.pathsep.join(map(str, [TESTS.parent, TESTS, *path])),
            "PYTHONDONTWRITEBYTECODE": "1",
            "OPGAUGE_NO_EXPORT": "1",
        }
        ran = subprocess.run(f"exec 2>&1; {line}", shell=True, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
        assert ran.returncode == status, ran.stdout.decode()
        return ran.stdout.decode()

    return run
