"""The server as a locked-down container runs it, after `clstance build` and `clstance export`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clstance.folder import export_model
from clstance_ext.build import find_or_build

UNSHARE = ["unshare", "--map-root-user", "--mount", "--net"]


@pytest.fixture(scope="module")
def report(tmp_path_factory, reader_folder, memnet_folder, framing_folder):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this system does not allow user namespaces")
    exports = tmp_path_factory.mktemp("exports")
    for folder in reader_folder, memnet_folder, framing_folder:
        export_model(folder, exports / folder.name)
    script, kernels = Path(__file__).with_name("sandbox.py"), find_or_build().parents[1]
    command = [*UNSHARE, sys.executable, "-P", script, kernels, *exports.iterdir()]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_it_serves_on_its_kernels_with_no_writing_home_compiler_or_network(report):
    assert report["answered"] == [True] * 3
    assert report["kernels_loaded"]
    assert [json.loads(line)["level"] for line in report["log"]] == ["info"] * 4, report["log"]


def test_threads_follow_the_cpu_quota(report):
    assert report["threads"] == 1
