"""Runs where Ray is installed, on a cluster of its own on the loopback interface."""

import importlib.util
import json
import os
import secrets
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from clstance.batch.cluster import plan_workers
from clstance.errors import InputError
from tests.server.harness import eventually, free_port


def test_workers_fill_the_cluster():
    nodes = [{}, {"CPU": 16}, {"CPU": 6, "GPU": 2}]
    assert plan_workers(nodes, on_gpus=False) == (5, 4)
    assert plan_workers(nodes, on_gpus=True) == (2, 3)
    assert plan_workers([{"CPU": 1}, {"CPU": 2}], on_gpus=False) == (3, 1)


@pytest.fixture
def cluster(tmp_path):
    # Without this file Ray asks cloud metadata services where it runs, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "OMP_WAIT_POLICY": "passive",  # the machine may have fewer cores than the cluster
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on any system
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
    }
    port = free_port()
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
    command += [f"--port={port}", "--node-ip-address=127.0.0.1", "--include-dashboard=false"]
    command += ["--num-cpus=8", "--num-gpus=0", "--object-store-memory=200000000"]  # two workers
    log = tmp_path / "ray.log"
    with open(log, "w") as file:
        head = subprocess.Popen(
            command, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        eventually(lambda: "runtime started" in log.read_text() or head.poll() is not None)
        assert head.poll() is None, log.read_text()
        yield f"127.0.0.1:{port}", environment, psutil.Process(head.pid)
    finally:
        head.terminate()
        head.wait()


def test_a_wrong_address_fails_at_once(stance_job, jsonl, pairs, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        silent = f"127.0.0.1:{closed.getsockname()[1]}"
        for address, message in (silent, "no cluster answers"), ("local", "auto or HOST:PORT"):
            with pytest.raises(InputError, match=message):
                stance_job(jsonl(pairs(1)), ray=address).write_files([tmp_path / "out.jsonl"])


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")
def test_the_results_survive_a_killed_worker(
    cluster, stance_job, jsonl, pairs, reader_folder, tmp_path
):
    address, environment, head = cluster
    rows = pairs(4000)
    rows[300]["claim"] = ""
    source = jsonl(rows)
    command = [sys.executable, "-m", "clstance_cli", "predict", "stance", source.name]
    command += [
        "--model",
        reader_folder,
        "--precision",
        "float32",
        "--ray",
        address,
        "-o",
        "ray.jsonl",
    ]
    with subprocess.Popen(command, env=environment, cwd=tmp_path) as job:
        eventually(
            lambda: job.poll() or any(p.stat().st_size for p in tmp_path.glob("*/*.answers"))
        )
        workers = [process for process in head.children(True) if "MapWorker" in process.name()]
        assert len(workers) == 2
        worker = max(workers, key=lambda process: process.cpu_times().user)
        worker.send_signal(signal.SIGKILL)
        assert next(tmp_path.glob("*/*.answers")).read_bytes().count(b"\n") < len(rows) / 2
    assert job.returncode == 3
    stance_job(source, precision="float32").write_files([tmp_path / "here.jsonl"])
    there, here = (
        map(json.loads, (tmp_path / name).read_text().splitlines())
        for name in ("ray.jsonl", "here.jsonl")
    )
    for row, expected in zip(there, here, strict=True):
        assert (row["id"], row.get("stance")) == (expected["id"], expected.get("stance"))
        assert row.get("probabilities") == pytest.approx(expected.get("probabilities"), abs=1e-4)
