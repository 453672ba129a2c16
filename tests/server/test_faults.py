"""Models that fail, and what callers, probes and logs then see."""

import json
import subprocess
import sys

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from clstance.v1 import inference_pb2 as pb
from tests.server.harness import CLAIM, fails_with, stance_request


def test_a_batch_that_runs_out_of_memory_is_split(server):
    response = server.stub.PredictStance(stance_request(*[f"MEMORY {n}" for n in range(4)]))
    assert all(result.stance for result in response.results)
    assert list(map(len, server.batches[-3:])) == [4, 2, 2]


@pytest.mark.parametrize("fault", ["NAN", "POISON", "GARBLE"])
def test_an_item_that_breaks_the_model_fails_alone(server, fault):
    response = server.stub.PredictStance(stance_request(CLAIM, f"{fault} swordfish", CLAIM + "s"))
    assert [result.error.code for result in response.results] == ["", "INTERNAL", ""]
    assert [bool(result.probabilities) for result in response.results] == [True, False, True]
    assert "swordfish" not in str(response)
    assert server.health() == "SERVING"


def test_a_claim_that_breaks_a_table_fails_alone(server):
    claims, documents = [CLAIM, "POISON swordfish"], ["The tax.", "Water."]
    request = pb.CrossStanceRequest(claims=claims, documents=documents, model="memnet")
    pairs = [pair for response in server.stub.CrossStance(request) for pair in response.results]
    codes = sorted((pair.claim_index, pair.result.error.code) for pair in pairs)
    assert codes == [(0, ""), (0, ""), (1, "INTERNAL"), (1, "INTERNAL")]
    assert "swordfish" not in server.log


def test_a_reply_to_a_caller_who_has_gone_is_not_logged_as_an_error():
    script = """
import logging
from grpc._cython.cygrpc import ExecuteBatchError
from clstance_server.logs import configure_logs
configure_logs()
for error in ExecuteBatchError(), KeyError():
    logging.getLogger("grpc._cython.cygrpc").error("failed", exc_info=error)
"""
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr
    assert [json.loads(line)["exception"] for line in log.splitlines()] == ["KeyError"]


def test_logs_and_metrics_say_what_happened_without_users_text(server):
    errors = server.metric("clstance_item_errors_total", code="INTERNAL")
    truncations = server.metric("clstance_truncations_total", model="reader")
    request = stance_request("POISON swordfish", "swordfish " * 100, document="swordfish")
    request.items[0].id = "swordfish"
    server.stub.PredictStance(request)
    with fails_with("NOT_FOUND"):
        server.stub.PredictStance(stance_request(CLAIM, model="swordfish"))
    assert "swordfish" not in server.log + server.metrics_text()
    assert server.events("batch_failed")[-1]["exception"] == "RuntimeError"
    assert server.metric("clstance_item_errors_total", code="INTERNAL") == errors + 1
    assert server.metric("clstance_truncations_total", model="reader") == truncations + 1
    assert server.metric("clstance_requests_total", method="PredictStance", code="NOT_FOUND")
    assert server.metric("clstance_batch_tokens_sum", model="reader")
    for stage in "prepare", "wait", "run", "encode":
        assert server.metric("clstance_stage_seconds_sum", stage=stage)


@pytest.mark.parametrize(
    ("fault", "event"), [("DIE", "thread_died"), ("BREAK", "thread_died"), ("HOLD", "thread_hung")]
)
def test_a_dead_or_hung_model_ends_the_server(start, fault, event):
    server = start(*["--hang-seconds", 0.3] * (fault == "HOLD")).ready()
    (server.folder / "held").touch()
    watch = server.health_stub.Watch(HealthCheckRequest())
    assert next(watch).status == HealthCheckResponse.SERVING
    with fails_with("UNAVAILABLE"):
        server.stub.PredictStance(stance_request(f"{fault} now"))
    assert next(watch).status == HealthCheckResponse.NOT_SERVING
    assert server.exit_status() == 1
    assert server.events(event)
