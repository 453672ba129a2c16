"""Starting, reloading and stopping."""

import queue
import shutil
import signal

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

import clstance
from clstance.folder import write_model
from tests.server.harness import CLAIM, DOCUMENT, eventually, fails_with, free_port, stance_request
from tests.tiny import tiny_model


def test_it_is_not_serving_until_it_is_warm(start, tmp_path):
    (tmp_path / "cold").touch()
    server = start(folder=tmp_path, port=free_port())
    assert server.health() == "NOT_SERVING"
    early = server.stub.PredictStance.future(stance_request(CLAIM))
    assert server.health() == "NOT_SERVING"
    (tmp_path / "cold").unlink()
    assert early.result().results[0].stance
    assert server.ready().health() == "SERVING"


def test_a_second_server_cannot_share_a_port(server, start):
    port = server.address.rpartition(":")[2]
    for flag, taken in ("--port", port), ("--metrics-port", server.metrics_port):
        second = start(flag, taken)
        assert second.exit_status() == 1
        assert second.log == (
            f"error: cannot listen on 127.0.0.1:{taken}: address already in use; "
            f"choose another {flag}\n"
        )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model", "reader=elsewhere"], "two models are named 'reader'"),
        (["--model", "name="], "must be NAME=PATH"),
        (["--device", "cuda:99"], "'cuda:99' is not available"),
    ],
)
def test_bad_settings_give_one_line(start, arguments, words):
    server = start(*arguments)
    assert server.exit_status() == 1
    (line,) = server.log.splitlines()
    assert words in line


def test_an_unknown_model_gives_one_line(start):
    server = start(model="nonesuch")
    assert server.exit_status() == 1
    (line,) = server.log.splitlines()
    assert "unknown model 'nonesuch'" in line


def test_sigterm_answers_accepted_work_and_exits_0(start):
    server = start("--grace-seconds", 600).ready()
    watch = server.health_stub.Watch(HealthCheckRequest())
    inbox = queue.Queue()
    with server.held() as unary:
        inbox.put(stance_request(*[f"{n} {CLAIM}" for n in range(30)]))
        open_stream = server.stub.StreamStance(iter(inbox.get, None))
        finished_stream = server.stub.StreamStance(iter([stance_request(CLAIM)]))
        eventually(lambda: server.metric("clstance_queue_bytes", queue="stream") > 31 * 1200)
        eventually(lambda: server.metric("clstance_streams") == 2)
        server.stub.PredictStance(stance_request(""))
        server.signal(signal.SIGTERM)
        assert [update.status for update in watch][-1] == HealthCheckResponse.NOT_SERVING
        with fails_with("UNAVAILABLE"):
            server.stub.PredictStance(stance_request(CLAIM))
    assert unary.result().results[0].stance
    assert [len(response.results) for response in finished_stream] == [1]
    assert len(next(open_stream).results) == 30
    with fails_with("UNAVAILABLE", "stopping"):
        next(open_stream)
    inbox.put(None)
    assert server.exit_status() == 0


def test_the_grace_period_is_a_limit(start):
    server = start("--grace-seconds", 0.2).ready()
    with server.held() as call:
        server.signal(signal.SIGTERM)
        assert server.exit_status() == 0
        assert call.exception().code().name == "UNAVAILABLE"
    assert server.events("grace_expired")


def test_sighup_replaces_a_model_without_dropping_a_call(
    start, tmp_path, tiny_encoder, reader_folder, framing_folder, reader
):
    folder = shutil.copytree(reader_folder, tmp_path / "live")
    server = start("--cache-bytes", 1 << 20, model=f"news={folder}").ready()
    inbox, request = queue.Queue(), stance_request(CLAIM)
    stream = server.stub.StreamStance(iter(inbox.get, None))
    inbox.put(request)
    old = next(stream)
    assert (old.model, old.model_version) == ("news", reader.version)

    (folder / "weights.safetensors").write_bytes(b"half a file")
    server.reload()
    for path in (folder / "encoder").iterdir():
        path.write_bytes(b"")  # in place, as `cp` does, which would crash a model that maps it
    assert server.stub.PredictStance(request) == old
    shutil.copytree(framing_folder, folder, dirs_exist_ok=True)
    server.reload()
    assert ["weights" in e["message"] for e in server.events("reload_failed")] == [True, False]
    assert server.stub.PredictStance(request) == old
    assert server.metric("clstance_cache_hits_total", model="news")

    shutil.rmtree(folder)
    write_model(tiny_model("reader", tiny_encoder, seed=1), folder)
    with server.held() as begun:
        server.signal(signal.SIGHUP)
    eventually(lambda: len(server.events("reloaded")) == 3)
    assert begun.result().model_version == reader.version
    inbox.put(request)
    inbox.put(None)
    (new,), replacement = stream, clstance.load(folder, "cpu", "float32")
    (expected,) = replacement.predict([(CLAIM, DOCUMENT)])
    assert new.model_version == replacement.version != old.model_version
    assert dict(new.results[0].probabilities) == pytest.approx(expected.probabilities, abs=1e-5)
    assert dict(old.results[0].probabilities) != pytest.approx(expected.probabilities, abs=1e-3)
    assert server.metric("clstance_model_info") == 1


def test_each_device_has_its_own_replica(start):
    server = start("--device", "cpu,cpu").ready()
    assert server.events("model_loaded")[0]["devices"] == ["cpu", "cpu"]
    with server.held() as first:
        assert server.stub.PredictStance(stance_request(CLAIM)).results[0].stance
        assert not first.done()
    assert first.result().results[0].stance
