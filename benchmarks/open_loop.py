"""Latency under load, with Poisson arrivals that do not wait for replies.

Run as a program, it is the rival: `StockFraming` behind mosec.
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

Call = Callable[[tuple], Awaitable[list[float]]]
SHARES_OF_CAPACITY = 0.3, 0.5, 0.7, 0.8, 0.9
# On a CPU the rival serves most with large batches, run in small parts of like length.
MOSEC_BATCH, MOSEC_WAIT_MS, MOSEC_CPU_TOKENS = 32, 2, 256


class Point(NamedTuple):
    rate: float
    median: float
    p99: float


async def capacity(call: Call, items: list, seconds: float) -> float:
    """Calls a second when 64 callers each send as soon as they have their reply."""
    source, started, done = cycle(items), time.perf_counter(), 0

    async def caller() -> None:
        nonlocal done
        while time.perf_counter() < started + seconds:
            await call(next(source))
            done += 1

    await asyncio.gather(*(caller() for _ in range(64)))
    return done / (time.perf_counter() - started)


async def at_rate(call: Call, items: list, rate: float, seconds: float) -> Point:
    async def timed(item: tuple, due: float) -> float:
        await call(item)
        return time.perf_counter() - due  # from when it was due, so a late sender hides nothing

    count, generator = round(rate * seconds), random.Random(0)
    arrivals = sorted(generator.uniform(0, seconds) for _ in range(count))
    started, calls = time.perf_counter(), []
    for arrival, item in zip(arrivals, cycle(items)):
        await asyncio.sleep(started + arrival - time.perf_counter())
        calls.append(asyncio.create_task(timed(item, started + arrival)))
    return Point(rate, *np.percentile(await asyncio.gather(*calls), [50, 99]))


async def curve(call: Call, items: list, seconds: float) -> list[Point]:
    await capacity(call, items, seconds / 8)  # until every worker is warm
    most = await capacity(call, items, seconds / 2)
    return [await at_rate(call, items, share * most, seconds) for share in SHARES_OF_CAPACITY]


def plot(curves: dict[str, list[Point]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (name, points) in enumerate(curves.items()):
        rates, medians, p99s = np.array(points).T
        axes.plot(rates, 1e3 * p99s, f"C{colour}o-", label=f"{name}, p99")
        axes.plot(rates, 1e3 * medians, f"C{colour}o--", label=f"{name}, median")
    axes.set(xlabel="calls a second", ylabel="latency (ms)", title=title, xlim=0, yscale="log")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


@contextmanager
def mosec_server(model: str, device: str, workers: int) -> Iterator[Call]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    async def call(item: tuple) -> list[float]:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = json.dumps(item).encode()
        head = f"POST /inference HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        reply = await reader.read()
        writer.close()
        return json.loads(reply.partition(b"\r\n\r\n")[2])

    flags = "--address=127.0.0.1", f"--port={port}", "--timeout=120000", "--log-level=error"
    environment = os.environ | {
        "RIVAL": json.dumps([model, device, workers]),
        "OMP_NUM_THREADS": "1",
    }
    with subprocess.Popen([sys.executable, __file__, *flags], env=environment) as process:
        try:
            while process.poll() is None:
                try:
                    asyncio.run(call(("ready", "ready")))
                    break
                except (OSError, ValueError):
                    time.sleep(0.3)
            if process.poll() is not None:
                sys.exit("mosec did not start")
            yield call
        finally:
            process.terminate()


if __name__ in ("__main__", "__mp_main__") and "RIVAL" in os.environ:
    import mosec

    MODEL, DEVICE, WORKERS = json.loads(os.environ["RIVAL"])

    class Framing(mosec.Worker):
        def __init__(self) -> None:
            from stock import StockFraming

            self.stock = StockFraming(MODEL, DEVICE)
            if DEVICE == "cpu":
                self.stock.batch_tokens = MOSEC_CPU_TOKENS

        def forward(self, articles: list) -> list:
            return self.stock.predict(articles).tolist()

    if __name__ == "__main__":
        server = mosec.Server()
        server.append_worker(
            Framing,
            num=WORKERS,
            max_batch_size=MOSEC_BATCH,
            max_wait_time=MOSEC_WAIT_MS,
            timeout=120,
        )
        server.run()
