"""Run inside new user, mount and network namespaces, this serves a model as a container would.

The server gets an ordinary user, a read-only file system, a CPU quota of one, no home folder, no
programs on its PATH and no network but loopback. What it then does is printed as JSON.
"""

import ctypes
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

from clstance import Client

SET_INTERFACE_FLAGS, UP = 0x8914, 1
MOUNT_SETATTR, RECURSIVE, READ_ONLY = 442, 0x8000, 1


def confine():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    subprocess.run(["mount", "-t", "tmpfs", "quota", "/sys/fs/cgroup"], check=True)
    Path("/sys/fs/cgroup/cpu.max").write_text("100000 100000\n")
    _set_mount_flags(b"/", RECURSIVE, add=READ_ONLY)
    _set_mount_flags(b"/proc", 0, remove=READ_ONLY)  # a new user is mapped by writing there
    assert not any(os.access(path, os.W_OK) for path in (".", "/tmp", "/dev/shm"))


def _set_mount_flags(path, flags, add=0, remove=0):
    change = struct.pack("4Q", add, remove, 0, 0)
    assert ctypes.CDLL(None).syscall(MOUNT_SETATTR, -1, path, flags, change, len(change)) == 0


def main(kernels, *models):
    confine()
    environment = {
        "PATH": "/nonexistent",
        "HOME": "/nonexistent",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "OMP_NUM_THREADS": "64",
        "MKL_DYNAMIC": "false",
        "CLSTANCE_KERNEL_CACHE": kernels,
        "CLSTANCE_REQUIRE_KERNELS": "1",
    }
    as_user = [shutil.which("unshare"), "--map-user=54321", "--map-group=54321"]
    serve = [sys.executable, "-m", "clstance_cli", "serve", "--port=0", "--device=cpu"]
    command = [*as_user, *serve, *(f"--model={model}" for model in models)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            report = _observe(server)
        finally:
            server.terminate()
    print(json.dumps(report))


def _observe(server):
    log = []
    while not log or '"serving"' not in log[-1]:
        log.append(server.stderr.readline())
        assert log[-1], "".join(log)
    serving = json.loads(log[-1])
    pair = "The council approved the bridge", "The council approved the bridge on Monday."
    with Client(serving["address"]) as client:
        results = [
            getattr(client, f"predict_{model.task}")([pair], model.name)[0]
            for model in client.list_models()
        ]
    return {
        "log": log,
        "threads": serving["threads"],
        "answered": [bool(result.probabilities) for result in results],
        "kernels_loaded": sys.argv[1] in Path(f"/proc/{server.pid}/maps").read_text(),
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
