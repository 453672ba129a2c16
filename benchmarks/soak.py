"""Overloads a server and checks every answer: `python benchmarks/soak.py [--minutes 10]`.

Unary calls arrive at three times the measured capacity, whatever the replies do, beside streams.
Some calls are cancelled or have a 1 ms deadline, some items are bad, and the model's folder is
swapped between two versions and a broken one, with a SIGHUP each time. The models are the tests'
tiny ones, so that the server's own code takes as much of the load as it can. The cache is off,
or these few texts would never reach the model.
"""

import argparse
import asyncio
import itertools
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import grpc
from prometheus_client.parser import text_string_to_metric_families
from served import RunningServer, invented_pairs, running_server

import clstance
from clstance.folder import write_model
from clstance.v1 import inference_pb2 as pb
from clstance.v1.inference_pb2_grpc import InferenceStub

OVERLOAD = 3
CALL_ITEMS = 16
MOST_GROWTH = 0.05


def write_models(folder: Path) -> list[Path]:
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.tiny import tiny_model, write_encoder

    encoder = write_encoder(folder / "encoder")
    for seed in 0, 1:
        write_model(tiny_model("reader", encoder, seed), folder / f"version-{seed}")
    (folder / "broken").mkdir()
    return [folder / name for name in ("version-0", "version-1", "broken")]


def read_metrics(server: RunningServer) -> Counter[str]:
    connection = HTTPConnection("127.0.0.1", server.metrics_port)
    connection.request("GET", "/metrics")
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(connection.getresponse().read().decode()):
        for sample in family.samples:
            totals[sample.name] += sample.value
    return totals


class Soak:
    def __init__(self, server: RunningServer, stub: Any, folders: list[Path]) -> None:
        self.server, self.stub, self.folders = server, stub, folders
        self.random = random.Random(0)
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.memory: list[float] = []
        self.serial = itertools.count()
        self.pairs = list(itertools.islice(invented_pairs(seed=0, words=120), 2000))
        self.pairs += [("", "text"), ("claim", " "), ("a" * 4001, "text"), ("\u200b", "text")] * 15
        models = [clstance.load(folder, "cpu", "float32") for folder in folders[:2]]
        self.expected = {model.version: model.predict(self.pairs) for model in models}

    def request(self) -> pb.StanceRequest:
        request = pb.StanceRequest()
        for index in self.random.choices(range(len(self.pairs)), k=CALL_ITEMS):
            claim, document = self.pairs[index]
            request.items.add(id=f"{index}/{next(self.serial)}", claim=claim, document=document)
        return request

    def check(self, request: pb.StanceRequest, response: pb.StanceResponse) -> None:
        if [result.id for result in response.results] != [item.id for item in request.items]:
            self.faults["missing, repeated or misplaced results"] += 1
            return
        for result in response.results:
            expected = self.expected[response.model_version][int(result.id.partition("/")[0])]
            self.counts["Items answered"] += 1
            self.counts["Of which bad items"] += bool(expected.error)
            if not is_same(result, expected):
                self.faults["wrong results"] += 1

    async def unary(self, chaos: bool = True) -> None:
        request, fate = self.request(), self.random.random() if chaos else 1
        call = self.stub.PredictStance(request, timeout=0.001 if fate < 0.05 else 120)
        if 0.05 <= fate < 0.15:
            asyncio.get_running_loop().call_later(self.random.random() / 2, call.cancel)
        try:
            self.check(request, await call)
        except asyncio.CancelledError:
            self.counts["Calls cancelled"] += 1
        except grpc.RpcError as error:
            if "queue is full" in error.details():
                self.counts["Calls refused as the queue was full"] += 1
            elif fate < 0.05 and error.code().name in {"DEADLINE_EXCEEDED", "CANCELLED"}:
                self.counts["Calls past their deadline"] += 1
            else:
                self.faults[f"calls ending in {error.code().name}"] += 1

    async def streams(self, until: float) -> None:
        while time.monotonic() < until:
            requests = [self.request() for _ in range(20)]
            call, read = self.stub.StreamStance(iter(requests), timeout=120), 0
            wanted = self.random.choice([5, None, None])
            async for response in call:
                self.check(requests[read], response)
                read += 1
                if read == wanted:
                    call.cancel()
                    break
            if read != (wanted or len(requests)):
                self.faults["streams cut short"] += 1
            self.counts["Streams cancelled" if wanted else "Streams completed"] += 1

    async def arrivals(self, calls_a_second: float, until: float) -> None:
        async with asyncio.TaskGroup() as calls:
            due = time.monotonic()
            while (due := due + self.random.expovariate(calls_a_second)) < until:
                await asyncio.sleep(due - time.monotonic())
                calls.create_task(self.unary())
                self.counts["Unary calls"] += 1

    async def reloads(self, live: Path, until: float) -> None:
        for folder in itertools.cycle(self.folders[1:] + self.folders[:1]):
            await asyncio.sleep(5)
            if time.monotonic() > until:
                return
            metrics = await asyncio.to_thread(read_metrics, self.server)
            self.memory.append(metrics["process_resident_memory_bytes"] / 1e6)
            live.with_suffix(".next").symlink_to(folder)
            live.with_suffix(".next").replace(live)
            self.server.process.send_signal(signal.SIGHUP)
            self.counts["Reloads, a third of them broken"] += 1

    async def capacity(self, seconds: float = 10) -> float:
        """Items a second, with enough callers to keep every batch full."""

        async def caller(until: float) -> None:
            while time.monotonic() < until:
                await self.unary(chaos=False)

        started = time.monotonic()
        await asyncio.gather(*(caller(started + seconds) for _ in range(8)))
        capacity = self.counts["Items answered"] / (time.monotonic() - started)
        self.counts.clear()
        return capacity


def is_same(result: pb.StanceResult, expected: clstance.StanceResult) -> bool:
    if expected.error or result.HasField("error"):
        return (result.error.code, result.error.message) == expected.error
    gaps = [abs(result.probabilities[label] - p) for label, p in expected.probabilities.items()]
    evidence = [passage.text for passage in result.evidence]
    return max(gaps) < 1e-4 and evidence == [passage.text for passage in expected.evidence]


async def soak(server: RunningServer, folders: list[Path], live: Path, minutes: float) -> Soak:
    async with grpc.aio.insecure_channel(server.address) as channel:
        run = Soak(server, InferenceStub(channel), folders)
        capacity = await run.capacity()
        until = time.monotonic() + 60 * minutes
        await asyncio.gather(
            run.arrivals(OVERLOAD * capacity / CALL_ITEMS, until),
            run.streams(until),
            run.streams(until),
            run.reloads(live, until),
        )
    run.counts["Capacity, items a second"] = round(capacity)
    offered = run.counts["Unary calls"] * CALL_ITEMS / (60 * minutes)
    run.counts["Offered in unary calls, items a second"] = round(offered)
    await asyncio.sleep(1)
    run.faults["bytes left in the queue"] = int(read_metrics(server)["clstance_queue_bytes"])
    return run


def report(run: Soak) -> bool:
    # The first fifth is left out: the queue, the caches and the allocator are still filling.
    fifth = max(1, len(run.memory) // 5)
    early, late = map(statistics.median, (run.memory[fifth : 2 * fifth], run.memory[-fifth:]))
    run.faults["memory growth"] = late > early * (1 + MOST_GROWTH)
    run.faults["a non-zero exit status"] = run.server.process.returncode != 0
    for event in run.server.log:
        if event["level"] != "info" and event.get("event") != "reload_failed":
            run.faults[f"logged: {event['message'].strip()}"] += 1
    faults = ", ".join(f"{name} ({count:,})" for name, count in (+run.faults).items())
    print("| Measure | Result |\n|---|---|")
    for name, count in sorted(run.counts.items()):
        print(f"| {name} | {count:,} |")
    print(f"| Memory: second fifth, last fifth, peak | {early:.0f}, {late:.0f}, ", end="")
    print(f"{max(run.memory):.0f} MB |\n| Faults | {faults or 'none'} |")
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    minutes = max(options.minutes, 0.25)
    with tempfile.TemporaryDirectory() as scratch:
        folders, live = write_models(Path(scratch)), Path(scratch, "live")
        live.symlink_to(folders[0])
        with running_server(
            f"--model=live={live}",
            f"--device={options.device}",
            "--precision=float32",
            "--cache-bytes=0",
        ) as server:
            run = asyncio.run(soak(server, folders, live, minutes))
    sys.exit(0 if report(run) else 1)


if __name__ == "__main__":
    main()
