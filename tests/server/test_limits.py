"""Large messages, full queues, deadlines and fairness."""

import queue
import signal
import threading
import time

import grpc
import pytest

from clstance.v1 import inference_pb2 as pb
from clstance.wire import MIB, SERVICE
from tests.server.harness import CLAIM, Server, eventually, fails_with, stance_request

PAGE = "The council approved the bridge on the river. " * 10


@pytest.fixture(scope="module")
def small(tmp_path_factory, reader_folder):
    """A server whose batches, queue and buffers fill quickly, configured by variables."""
    settings = {
        "CLSTANCE_MODEL": str(reader_folder),
        "CLSTANCE_BATCH_TOKENS": "400",
        "CLSTANCE_QUEUE_TOKENS": "8000",
        "CLSTANCE_MAX_STREAMS": "2",
        "CLSTANCE_STREAM_BUFFER_BYTES": str(2 * MIB),
        "CLSTANCE_STALL_SECONDS": "0.5",
    }
    shared = Server(tmp_path_factory.mktemp("server"), environment=settings)
    yield shared.ready()
    shared.close()


def bulky(size):
    """A request whose response is as large as itself, and costs the model nothing."""
    return pb.StanceRequest(items=[{"id": "x" * size}])


def wait_until_prepared(server):
    # A bad item needs no model, and is prepared after the smaller items that came before it.
    server.stub.PredictStance(bulky(20_000))


def test_message_limits(server):
    with fails_with("RESOURCE_EXHAUSTED", "4,097 items; the limit is 4,096"):
        server.stub.PredictStance(pb.StanceRequest(items=[{}] * 4097))
    with fails_with("RESOURCE_EXHAUSTED", "4,097 claims"):
        list(server.stub.CrossStance(pb.CrossStanceRequest(claims=["a"] * 4097)))
    with fails_with("RESOURCE_EXHAUSTED", "more than 4,096 items"):
        server.channel.unary_unary(f"/{SERVICE}/PredictStance")(b"\x0a\x00" * 10**6)
    with fails_with("RESOURCE_EXHAUSTED", str(32 * MIB)):
        server.stub.PredictStance(bulky(32 * MIB))
    with fails_with("RESOURCE_EXHAUSTED", str(32 * MIB)):
        list(server.stub.StreamStance(iter([bulky(32 * MIB)])))


def test_five_megabytes_of_evidence_arrive_on_a_stream(server):
    document = "\n\n".join([f"The tax{' ' * 400}closed."] * 3)
    request = stance_request(*["tax"] * 4096, document=document)
    batches = len(server.batches)
    with fails_with("RESOURCE_EXHAUSTED", "use the streaming call"):
        server.stub.PredictStance(request)
    assert len(server.batches) == batches
    responses = list(server.stub.StreamStance(iter([request])))
    assert sum(response.ByteSize() for response in responses) > 5_000_000
    assert all(response.model_version for response in responses)
    assert [r.id for response in responses for r in response.results] == [*map(str, range(4096))]


def test_a_result_too_large_for_any_response_is_an_item_error(server):
    request = stance_request(CLAIM, CLAIM)
    request.items[0].id = "x" * 5 * MIB
    huge, other = (r for each in server.stub.StreamStance(iter([request])) for r in each.results)
    assert (huge.error.code, bool(other.stance)) == ("RESOURCE_EXHAUSTED", True)


def test_huge_texts_do_not_shut_out_other_callers(start):
    server = start().ready()
    memory = server.metric("process_resident_memory_bytes")
    predict = server.stub.PredictStance.future
    assert predict(stance_request(CLAIM, document="字" * 200_000)).result().results[0].stance
    texts = [f"{number:02}" + "." * 999_998 for number in range(20)]
    calls = [predict(stance_request(CLAIM, document=text)) for text in texts]
    eventually(lambda: server.metric("clstance_queue_bytes") > 15_000_000)
    assert predict(stance_request(CLAIM)).result().results[0].stance
    assert sum(call.done() for call in calls) < 10
    assert eventually(lambda: [c for c in calls if c.done()])[0].result().results[0].stance
    assert server.metric("process_resident_memory_bytes") < memory + 1000 * MIB


def test_an_item_larger_than_the_batch_budget_runs(start):
    server = start("--batch-tokens", 8, "--queue-tokens", 8, "--queue-bytes", 8).ready()
    response = server.stub.PredictStance(stance_request(CLAIM, CLAIM + "s", document=PAGE))
    assert [bool(result.stance) for result in response.results] == [True, True]
    assert server.batches[-2:] == [[CLAIM], [CLAIM + "s"]]


def test_callers_share_a_batch(server):
    with server.held():
        calls = [server.stub.PredictStance.future(stance_request(f"{n} tax")) for n in range(5)]
        eventually(lambda: server.metric("clstance_queue_bytes") > 6 * 1024)
        wait_until_prepared(server)
        time.sleep(0.2)  # the other thread that prepares may still be at work
    assert all(call.result().results[0].stance for call in calls)
    assert len(server.batches[-1]) == 5


def test_expired_and_cancelled_work_is_never_computed(small):
    with small.held():
        alone = small.metric("clstance_queue_bytes")
        predict, request = small.stub.PredictStance.future, stance_request("too late")
        late = [predict(request, timeout=timeout) for timeout in [0.001] * 200 + [0.3] * 20]
        assert {call.exception().code().name for call in late} == {"DEADLINE_EXCEEDED"}
        eventually(lambda: small.metric("clstance_queue_bytes") == alone)
        cancelled = [predict(request), small.stub.StreamStance(iter([request]))]
        eventually(lambda: small.metric("clstance_queue_bytes") > alone + 2048)
        for call in cancelled:
            call.cancel()
        eventually(lambda: small.metric("clstance_queue_bytes") == alone)
    assert small.stub.PredictStance(stance_request(CLAIM)).results[0].stance
    assert small.batches[-2:] == [["HOLD the model"], [CLAIM]]
    assert small.metric("clstance_abandoned_items_total") >= 2


def test_a_full_server_refuses_at_once_and_answers_all_that_it_accepted(small):
    request = stance_request(*[CLAIM] * 4, document=PAGE)
    with small.held():
        calls = [small.stub.PredictStance.future(request) for _ in range(200)]
        eventually(lambda: sum(call.done() for call in calls) >= 180)
        assert small.metric("clstance_queue_tokens") <= 8000
        assert small.health() == "SERVING"
        single = small.stub.PredictStance.future(stance_request(CLAIM))
    assert single.result().results[0].stance
    refused = [call.exception() for call in calls if call.exception()]
    assert {(e.code().name, "queue is full" in e.details()) for e in refused} == {
        ("RESOURCE_EXHAUSTED", True)
    }
    answered = [call.result().results for call in calls if not call.exception()]
    assert len(answered) >= 5
    assert all(len(results) == 4 and all(r.stance for r in results) for results in answered)


def test_no_call_of_a_burst_is_cancelled(small):
    small.signal(signal.SIGSTOP)  # so that they all arrive at once
    try:
        calls = [small.stub.PredictStance.future(stance_request()) for _ in range(3500)]
    finally:
        small.signal(signal.SIGCONT)
    assert {call.code().name for call in calls} == {"OK"}


def test_a_bulk_stream_is_slowed_and_a_single_call_goes_first(small):
    requests = [stance_request(*[f"bulk {n}" for n in range(50)], document=PAGE)] * 4
    with small.held():
        before = len(small.batches)
        stream = small.stub.StreamStance(iter(requests))
        eventually(lambda: small.metric("clstance_queue_tokens", queue="stream") > 7000)
        alone = small.metric("clstance_queue_bytes", queue="unary")
        single = small.stub.PredictStance.future(stance_request("single", document=PAGE))
        eventually(lambda: small.metric("clstance_queue_bytes", queue="unary") > alone)
        wait_until_prepared(small)
        time.sleep(0.2)  # the other thread that prepares may still be at work
        assert small.metric("clstance_queue_tokens", queue="stream") <= 8000
    assert single.result().results[0].stance
    assert [len(response.results) for response in stream] == [50] * 4
    assert "single" in small.batches[before]
    assert len(small.batches) > before + 20


def test_the_number_of_streams_is_limited(small):
    inboxes = [queue.Queue() for _ in range(2)]
    streams = [small.stub.StreamStance(iter(inbox.get, None)) for inbox in inboxes]
    eventually(lambda: small.metric("clstance_streams") == 2)
    with fails_with("RESOURCE_EXHAUSTED", "2 open streams"):
        list(small.stub.StreamStance(iter([])))
    for inbox, stream in zip(inboxes, streams, strict=True):
        inbox.put(None)
        assert not list(stream)


def write_all_then_read(server, count):
    written = threading.Event()

    def requests():
        yield from [bulky(MIB // 4)] * count
        written.set()

    # Without this, the client's own receive window grows to hold many megabytes.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(server.address, options) as channel:
        call = type(server.stub)(channel).StreamStance(requests())
        eventually(written.is_set)
        return list(call)


def test_writing_before_reading_works_up_to_the_buffer(small):
    assert len(write_all_then_read(small, 7)) == 7
    with fails_with("RESOURCE_EXHAUSTED", "read responses while writing"):
        write_all_then_read(small, 400)
    small.wait_until_idle()


def test_a_client_that_never_reads_holds_no_work(small):
    stalls = len(small.events("stream_stalled"))
    call = small.stub.StreamStance(iter([bulky(MIB)] * 200))
    eventually(lambda: len(small.events("stream_stalled")) > stalls)
    small.wait_until_idle()
    assert small.stub.PredictStance(stance_request(CLAIM)).results[0].stance
    call.cancel()
    eventually(lambda: small.metric("clstance_streams") == 0)
