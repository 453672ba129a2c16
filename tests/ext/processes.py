"""Starts Python processes with an environment of the test's choosing."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def start_python(*arguments, path=ROOT, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "CLSTANCE_REQUIRE_KERNELS"}
    chosen = {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [sys.executable, "-P", *map(str, arguments)],
        env=inherited | chosen | {"PYTHONPATH": str(path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """The standard output and error of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=280)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip(), errors
