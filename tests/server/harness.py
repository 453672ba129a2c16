"""Real server processes on loopback, and stock gRPC stubs to call them with."""

import json
import multiprocessing
import os
import signal
import socket
import time
from contextlib import contextmanager
from http.client import HTTPConnection

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from clstance.v1 import inference_pb2 as pb
from clstance.v1.inference_pb2_grpc import InferenceStub
from tests.server.launcher import launch

# Servers are forked from a process that has imported torch, which saves seconds on each.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["clstance.predictors", "clstance_ext", "loky", "pytest"])

PATIENCE = 120  # only a failing test waits this long
CLAIM = "The council approved the new bridge"
DOCUMENT = "The river is high.\n\nThe council approved the bridge.\n\nThe school closed."


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def stance_request(*claims, document=DOCUMENT, **fields):
    items = [{"id": str(i), "claim": claim, "document": document} for i, claim in enumerate(claims)]
    return pb.StanceRequest(items=items, **fields)


@contextmanager
def fails_with(code, words=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert words in caught.value.details()


class Server:
    def __init__(self, folder, *arguments, port=0, environment=None):
        self.folder = folder
        for name in "log", "batches":
            (folder / name).touch()
        arguments = ["--port", port, "--metrics-port", 0, "--device", "cpu", *arguments]
        # With no cache, a repeated item reaches the model and its injected faults again.
        defaults = {"CLSTANCE_PRECISION": "float32", "CLSTANCE_CACHE_BYTES": "0"}
        environment = defaults | (environment or {})
        self.process = _PROCESSES.Process(
            target=launch, args=(folder, list(map(str, arguments)), environment), daemon=True
        )
        self.process.start()
        self.channel = None
        if port:
            self._connect(f"127.0.0.1:{port}")

    def _connect(self, address):
        self.address = address
        options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
        self.channel = grpc.insecure_channel(address, options)
        self.stub = InferenceStub(self.channel)
        self.health_stub = health_pb2_grpc.HealthStub(self.channel)

    def ready(self):
        eventually(lambda: self.events("serving") or not self.process.is_alive())
        assert self.process.is_alive(), self.log
        (serving,) = self.events("serving")
        self.metrics_port = serving["metrics_port"]
        if not self.channel:
            self._connect(serving["address"])
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def events(self, name):
        lines = [line for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    @property
    def batches(self):
        return list(map(json.loads, (self.folder / "batches").read_text().split("\n")[:-1]))

    def health(self):
        request = health_pb2.HealthCheckRequest()
        status = self.health_stub.Check(request, wait_for_ready=True, timeout=PATIENCE).status
        return health_pb2.HealthCheckResponse.ServingStatus.Name(status)

    def metrics_text(self):
        connection = HTTPConnection("127.0.0.1", self.metrics_port)
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()

    def metric(self, name, **labels):
        lines = [line for line in self.metrics_text().split("\n") if line.startswith(name)]
        return sum(
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def wait_until_idle(self):
        eventually(lambda: not self.metric("clstance_queue_bytes"))

    @contextmanager
    def held(self):
        """Keeps the model's thread inside a batch. Yields the call that the batch belongs to."""
        before = len(self.batches)
        (self.folder / "held").touch()
        try:
            call = self.stub.PredictStance.future(stance_request("HOLD the model"))
            eventually(lambda: ["HOLD the model"] in self.batches[before:])
            yield call
        finally:
            (self.folder / "held").unlink()
        call.exception()  # waits, or the next test could hold this same batch again

    def signal(self, number):
        os.kill(self.process.pid, number)

    def reload(self):
        done = len(self.events("reloaded"))
        self.signal(signal.SIGHUP)
        eventually(lambda: len(self.events("reloaded")) > done)

    def exit_status(self):
        self.process.join(PATIENCE)
        return self.process.exitcode

    def close(self):
        if self.channel:
            self.channel.close()
        self.process.kill()
        self.process.join()
