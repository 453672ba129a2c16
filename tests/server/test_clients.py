"""The Python clients, blocking and asyncio, against real servers."""

import asyncio
import itertools
import queue
import signal
import subprocess
import sys
import time

import pytest

from clstance import AsyncClient, Client, ClstanceError
from clstance.client import ServerError, messages
from tests.server.harness import CLAIM, DOCUMENT, eventually, free_port

PAIR = CLAIM, DOCUMENT


class Blocking:
    """Drives an AsyncClient from ordinary code, so that each test covers both clients."""

    def __init__(self, address, **options):
        async def connect():
            return AsyncClient(address, **options)

        self._loop = asyncio.new_event_loop()
        self._client = self._loop.run_until_complete(connect())

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            if asyncio.iscoroutine(result):
                return self._loop.run_until_complete(result)
            return self._each(result)

        return call

    def _each(self, results):
        try:
            while (result := self._loop.run_until_complete(anext(results, None))) is not None:
                yield result
        finally:
            self._loop.run_until_complete(results.aclose())
            self._loop.run_until_complete(asyncio.sleep(0.01))


@pytest.fixture(params=[Client, Blocking])
def connect(request):
    clients = []

    def connect(address, **options):
        clients.append(request.param(address, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def client(connect, server):
    return connect(server.address)


def assert_same(remote, local):
    for ours, theirs in zip(remote, local, strict=True):
        assert (type(ours), ours.error) == (type(theirs), theirs.error)
        assert ours.truncated == theirs.truncated
        assert list(ours.probabilities) == list(theirs.probabilities)
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-5)


def test_importing_the_clients_does_not_import_torch():
    code = "import sys; from clstance import AsyncClient, Client; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_results_are_the_local_model_s(client, reader, framer):
    pairs = [PAIR, ("", DOCUMENT), (None, DOCUMENT), [CLAIM * 9, DOCUMENT]]
    remote, local = client.predict_stance(pairs, max_evidence=2), reader.predict(pairs, 2)
    assert_same(remote, local)
    assert remote[0].stance == local[0].stance
    assert [(e.text, e.start, e.end) for e in remote[0].evidence] == [
        (e.text, e.start, e.end) for e in local[0].evidence
    ]
    articles = [PAIR, (*PAIR, "es"), (*PAIR, None), ("", "")]
    assert_same(client.predict_framing(articles), framer.predict(articles))
    assert_same(client.stream_framing(iter(articles)), framer.predict(articles))
    assert client.predict_stance([]) == list(client.stream_stance([])) == []


def test_any_number_of_items_come_back_once_and_in_order(client, reader):
    pairs = [(f"{number} tax" if number % 50 == 0 else "", "The tax.") for number in range(5000)]
    local = reader.predict(pairs)
    assert_same(client.stream_stance(iter(pairs)), local)
    assert_same(client.predict_stance(pairs[:300]), local[:300])


def test_items_that_cannot_be_sent_fail_alone(client):
    items = [
        ("a\ud800", "b"),
        PAIR,
        "ab",
        (CLAIM, "a" * 40_000_000),
        (CLAIM, "a" * 2_000_000),
        PAIR,
    ]
    errors = [result.error and result.error.message for result in client.predict_stance(items)]
    assert errors == [
        "the claim has a lone surrogate at position 1",
        None,
        "an item must be a tuple of (claim, document)",
        "the document has 40,000,000 bytes, too many to send",
        "the document has 2,000,000 characters; the limit is 1,000,000",
        None,
    ]


def test_an_endless_source_is_read_a_bounded_way_ahead(client, server):
    taken = itertools.count()
    results = client.stream_stance(("", "x" * 100_000) for _ in taken)
    assert next(results).error
    time.sleep(0.3)
    assert next(taken) * 100_000 < 2 * messages.WINDOW_BYTES
    results.close()
    eventually(lambda: server.metric("clstance_streams") == 0)


def test_an_error_in_the_source_follows_the_results_before_it(client):
    def source():
        yield from [PAIR] * 3
        raise KeyError("row 4")

    results = client.stream_stance(source())
    assert all(next(results).stance for _ in range(3))
    with pytest.raises(KeyError, match="row 4"):
        next(results)


def test_a_source_may_wait_for_each_result(server):
    inbox = queue.Queue()
    with Client(server.address) as client:
        results = client.stream_stance(iter(inbox.get, None))
        for _ in range(3):
            inbox.put(PAIR)
            assert next(results).stance
        inbox.put(None)
        assert not list(results)

    async def converse():
        answered = asyncio.Semaphore(0)

        async def source():
            for _ in range(3):
                yield PAIR
                await answered.acquire()

        async with AsyncClient(server.address) as client:
            return [answered.release() async for _ in client.stream_stance(source())]

    assert len(asyncio.run(converse())) == 3


def test_cross_is_cut_into_messages(client, reader, monkeypatch):
    monkeypatch.setattr(messages.wire, "MESSAGE_ITEMS", 2)
    claims, documents = [CLAIM, "A tax", None], [DOCUMENT, "", "The tax."]
    remote = sorted(client.cross_stance(iter(claims), documents), key=lambda row: row[:2])
    local = sorted(reader.cross(claims, documents), key=lambda row: row[:2])
    assert [row[:2] for row in remote] == [row[:2] for row in local]
    assert_same([row[2] for row in remote], [row[2] for row in local])
    with pytest.raises(ClstanceError, match="not one string"):
        list(client.cross_stance(CLAIM, documents))


def test_faults_of_a_call_are_one_line(client, reader):
    assert client.list_models()[0] == ("reader", "stance", reader.version, reader.labels, True)
    with pytest.raises(ServerError, match="NOT_FOUND: the server has no model named 'x'") as caught:
        client.predict_stance([PAIR], model="x")
    assert caught.value.code == "NOT_FOUND"
    for _ in range(10):
        with pytest.raises(ServerError, match=r"NOT_FOUND.*\(0 results were delivered\)"):
            list(client.stream_stance(itertools.repeat(("", "x" * 100_000)), model="x"))
    with pytest.raises(ClstanceError, match="max_evidence is -1"):
        client.predict_stance([PAIR], max_evidence=-1)


def test_a_timeout_is_a_deadline(connect, server):
    with server.held(), pytest.raises(ServerError, match="DEADLINE_EXCEEDED"):
        connect(server.address, timeout=0.05).predict_stance([PAIR])


def test_a_broken_stream_says_how_many_results_were_delivered(connect, start):
    server = start().ready()
    delivered = 0
    results = connect(server.address).stream_stance(itertools.repeat(("", "x" * 20_000)))
    next(results)
    server.process.kill()
    with pytest.raises(ServerError) as caught:  # noqa: PT012
        for _ in results:
            delivered += 1
    assert (caught.value.code, caught.value.delivered) == ("UNAVAILABLE", delivered + 1)
    assert f"({delivered + 1:,} results were delivered)" in str(caught.value)


def test_calls_are_balanced_and_outlive_a_replica(start):
    first, second = start(), start(port=free_port())
    with Client(f"ipv4:{first.ready().address},{second.ready().address}") as client:
        client.wait_until_ready()

        def both_answer():
            client.predict_stance([PAIR])
            return first.metric("clstance_items_total") and second.metric("clstance_items_total")

        eventually(both_answer)
        first.signal(signal.SIGTERM)
        while first.process.is_alive():
            assert client.predict_stance([PAIR])[0].stance
        assert client.predict_stance([PAIR])[0].stance


def test_calls_outlive_their_connection(start):
    server = start("--connection-seconds", 0.1).ready()
    inbox, until = queue.Queue(), time.monotonic() + 1
    with Client(server.address) as client:
        results = client.stream_stance(iter(inbox.get, None))
        while time.monotonic() < until:
            inbox.put(PAIR)
            assert next(results).stance == client.predict_stance([PAIR])[0].stance
        inbox.put(None)
        assert not list(results)
