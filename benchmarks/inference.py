"""clstance against the stock stack, from text in to result out. Prints a Markdown table.

    python benchmarks/inference.py [ROW ...] [--device cuda] [--data data]

Both sides must agree before either is timed. Caches are off.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import open_loop
import torch
from served import running_server
from stock import OpenVinoFraming, StockFraming, StockStance
from workloads import XLMR_SHAPES, Texts, write_random_framing

import clstance

Row = tuple[str, str, str, str]
ROWS = {
    "cpu": ["framing", "openvino", "unary", "pages", "fnc", "cross", "start"],
    "cuda": ["framing", "base", "large", "unary", "pages", "cross"],
}
OTHER_ROWS = ["load"]
TOLERANCE = 0.1  # on any probability; benchmarks/precision.py counts the labels that change


def seconds(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    result = function(*arguments)
    if isinstance(result, Iterator):
        deque(result, maxlen=0)
    return time.perf_counter() - started


def table_of(results) -> np.ndarray:
    return np.array([list(result.probabilities.values()) for result in results])


def check_agreement(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    gap = np.abs(found - expected).max()
    print(f"{what}: probabilities differ by at most {gap:.4f}", file=sys.stderr)
    if not gap <= TOLERANCE:
        sys.exit(f"{what}: the two sides disagree, so their times mean nothing")


def ratio(what: str, unit: str, rival: float, ours: float) -> Row:
    gain = ours / rival if unit.endswith("/s") else rival / ours
    figures = (
        f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}" for value in (rival, ours)
    )
    return what, *figures, f"{gain:.1f}×"


class Benchmark:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self.stack, self.device = options, stack, options.device
        self.on_gpu = self.device.startswith("cuda")
        self.texts = Texts(options.data)
        self.models = {"stance": options.stance, "framing": options.framing}
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for size in XLMR_SHAPES.keys() & options.rows:
            self.models[size] = str(write_random_framing(size, scratch))
        with ThreadPoolExecutor(1) as pool:  # the server starts while the rivals load
            starting = pool.submit(self.serve, stack, self.models, "--cache-bytes=0")
            self.stock_stance = StockStance(options.stance, self.device)
            self.stock_framing = StockFraming(options.framing, self.device)
            self.server, self.client = starting.result()
        self.models["memnet"] = options.memnet

    def serve(self, stack: ExitStack, names, *flags: str):
        models = (f"--model={name}={self.models[name]}" for name in names)
        settings = f"--device={self.device}", f"--precision={self.options.precision}"
        server = stack.enter_context(running_server(*models, *settings, *flags))
        return server, stack.enter_context(clstance.Client(server.address))

    def open(self, name: str, **settings):
        return clstance.load(name, self.device, self.options.precision, **settings)

    def articles_a_second(self, sides: list[Callable], count: int) -> list[float]:
        """The best of the rounds, in which the sides take turns."""
        articles, rounds = self.texts.some_articles(count), 3 if self.on_gpu else 2
        times = [[seconds(side, articles) for side in sides] for _ in range(rounds)]
        return list(count / np.min(times, 0))

    def streamed(self, model: str, stock: StockFraming) -> Callable:
        sample = self.texts.some_articles(64 if self.on_gpu else 4)
        found = table_of(self.client.stream_framing(sample, model))
        check_agreement(f"{model}, {type(stock).__name__}", found, stock.predict(sample))
        return lambda articles: self.client.stream_framing(articles, model)

    def framing(self) -> Iterator[Row]:
        local = self.open(self.models["framing"], cache_bytes=0)
        sides = [
            self.stock_framing.predict,
            self.streamed("framing", self.stock_framing),
            local.predict,
        ]
        stock, served, in_process = self.articles_a_second(sides, 6000 if self.on_gpu else 24)
        yield ratio("`framing`, streamed, against stock", "articles/s", stock, served)
        what, *figures, _ = ratio(
            "the same, against `predict` in process", "articles/s", in_process, served
        )
        yield what, *figures, f"{served / in_process:.0%}"

    def larger_framing(self, size: str, count: int) -> Iterator[Row]:
        stock = StockFraming(self.models[size], self.device)
        rates = self.articles_a_second([stock.predict, self.streamed(size, stock)], count)
        yield ratio(f"framing on XLM-R {size}, streamed, against stock", "articles/s", *rates)

    def base(self) -> Iterator[Row]:
        return self.larger_framing("base", 2000 if self.on_gpu else 8)

    def large(self) -> Iterator[Row]:
        return self.larger_framing("large", 1000 if self.on_gpu else 4)

    def openvino(self) -> Iterator[Row]:
        if not find_spec("openvino"):
            yield "`framing` against OpenVINO", "not installed", "", "not run"
            return
        rival = OpenVinoFraming(self.models["framing"])
        rates = self.articles_a_second([rival.predict, self.streamed("framing", rival)], 24)
        yield ratio("`framing`, streamed, against OpenVINO in process", "articles/s", *rates)

    def unary(self) -> Iterator[Row]:
        pairs = self.texts.related_pairs(400 if self.on_gpu else 20, tokens=500)
        self.check_stance(pairs[:4])
        self.streamed("framing", self.stock_framing)
        for task, stock in ("stance", self.stock_stance), ("framing", self.stock_framing):
            call = getattr(self.client, f"predict_{task}")
            ours = 1e3 * np.array([seconds(call, [pair]) for pair in pairs])
            theirs = 1e3 * np.median(
                [seconds(stock.predict, [p]) for p in pairs[: len(pairs) // 4]]
            )
            what = f"`{task}`, one unary call, 500 tokens, against stock in process; median"
            row = ratio(what, "ms", theirs, np.median(ours))
            tail = f" (p99 {np.percentile(ours, 99):.3g} ms)" if len(ours) >= 100 else ""
            yield row[0], row[1], row[2] + tail, row[3]

    def check_stance(self, pairs: list) -> None:
        found = table_of(self.client.predict_stance(pairs))
        check_agreement("stance", found, self.stock_stance.reference(pairs))

    def pages(self) -> Iterator[Row]:
        for related in 50, 12:
            first, *searches = self.texts.searches(10 if self.on_gpu else 4, related)
            self.check_stance(first if self.on_gpu else first[:4])
            ours = [seconds(self.client.stream_stance, search) for search in searches]
            # Stock does the same work whatever the pages say, so on a CPU once is enough.
            sample = searches if self.on_gpu else searches[:1]
            stock = [seconds(self.stock_stance.predict, search) for search in sample]
            what = f"`stance`, one claim against 50 pages of 2,000 tokens, {related} on its subject"
            yield ratio(what, "ms", 1e3 * np.median(stock), 1e3 * np.median(ours))

    def fnc(self) -> Iterator[Row]:
        pairs = [example.item for example in self.texts.fnc]
        ours, theirs = (pairs, pairs[:4000]) if self.on_gpu else (pairs[:1000], pairs[:64])
        self.check_stance(pairs[-16:])
        rate = len(ours) / seconds(self.client.stream_stance, ours)
        stock = len(theirs) / seconds(self.stock_stance.predict, theirs)
        yield ratio(f"`stance`, {len(ours):,} FNC-1 test pairs, streamed", "pairs/s", stock, rate)

    def cross(self) -> Iterator[Row]:
        size = 1000
        claims = [title for title, _, _ in self.texts.articles[:size]]
        documents = [body for _, body, _ in self.texts.articles[:size]]
        memnet = self.open(self.options.memnet, cache_bytes=0)
        sample = memnet.predict([(c, d) for c in claims[:4] for d in documents[:4]])
        found = memnet.cross_table(claims[:300], documents[:300] if self.on_gpu else documents[:4])
        check_agreement("cross", found[:4, :4].reshape(16, -1), table_of(sample))
        with ExitStack() as stack:
            _, client = self.serve(stack, ["memnet"])  # with the cache, in which tiles share texts
            forms = {
                "`cross_table`": memnet.cross_table,
                "`cross`": memnet.cross,
                "`cross` with three passages of evidence": partial(memnet.cross, max_evidence=3),
                "`CrossStance`": client.cross_stance,
            }
            for name, form in forms.items():
                what = f"`stance-memnet`, {size:,} claims × {size:,} documents, {name}"
                yield what, "", f"{seconds(form, claims, documents):.2f} s", ""

    def load(self) -> Iterator[Row]:
        items = [(title, self.texts.cut(body, 60)) for title, body, _ in self.texts.articles[:500]]
        duration, address = self.options.seconds, self.client.address

        async def ours() -> list[open_loop.Point]:
            async with clstance.AsyncClient(address) as client:
                return await open_loop.curve(lambda a: client.predict_framing([a]), items, duration)

        curves = {"clstance": asyncio.run(ours())}
        if find_spec("mosec"):
            workers = 2 if self.on_gpu else torch.get_num_threads()
            with open_loop.mosec_server(self.models["framing"], self.device, workers) as call:
                found = table_of(self.client.predict_framing(items[:1]))
                check_agreement("mosec", found, np.array([asyncio.run(call(items[0]))]))
                curves["mosec"] = asyncio.run(open_loop.curve(call, items, duration))
            # The rival's highest rate, against the highest of ours that has no worse a p99.
            theirs = curves["mosec"][-1]
            best = max(p.rate for p in curves["clstance"] if p.p99 <= theirs.p99)
            what = f"`framing`, 80-token calls, against mosec at its p99 of {theirs.p99:.3f} s"
            yield ratio(what, "calls/s", theirs.rate, best)
        for name, points in curves.items():
            for rate, median, p99 in points:
                figures = (
                    f"{rate:.0f} calls/s: median {1e3 * median:.1f} ms, p99 {1e3 * p99:.1f} ms"
                )
                print(name, figures, file=sys.stderr)
        if self.options.plot:
            open_loop.plot(curves, "framing, one 80-token article a call", self.options.plot)

    def start(self) -> Iterator[Row]:
        def command(*arguments: str) -> str:
            line = [sys.executable, "-m", "clstance_cli", *arguments]
            runs = (seconds(lambda: subprocess.check_output(line)) for _ in range(3))
            return f"{min(runs):.2f} s"

        pair = "--claim=The bridge is open", "--document=The new bridge opened on Monday."
        settings = f"--model={self.models['stance']}", f"--device={self.device}"
        yield "`clstance --help`", "", command("--help"), ""
        yield (
            "`clstance predict`, start to exit",
            "",
            command("predict", "stance", *pair, *settings),
            "",
        )
        with ExitStack() as stack:
            started = time.perf_counter()
            server, client = self.serve(stack, ["stance", "framing"])
            client.predict_stance([pair])
            taken = time.perf_counter() - started
            yield (
                "`clstance serve` with both models, start to first answer",
                "",
                f"{taken:.2f} s",
                "",
            )
            articles = self.texts.some_articles(8)
            client.predict_framing(articles)
            client.predict_stance([article[:2] for article in articles])
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
            yield "that server's peak memory, mapped files included", "", f"{peak / 1e9:.2f} GB", ""


def main() -> None:
    names = list(dict.fromkeys([*ROWS["cpu"], *ROWS["cuda"], *OTHER_ROWS]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=", ".join(names))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--data", type=Path, default=Path("data"), help="has fnc1 and opennews")
    parser.add_argument("--stance", default="stance")
    parser.add_argument("--framing", default="framing")
    parser.add_argument("--memnet", default="stance-memnet")
    parser.add_argument("--seconds", type=float, default=8, help="at each rate of `load`")
    parser.add_argument("--plot", type=Path, help="where `load` draws latency against load")
    options = parser.parse_args()
    options.rows = options.rows or ROWS[torch.device(options.device).type]
    if unknown := set(options.rows) - set(names):
        parser.error(f"no such row: {', '.join(unknown)}")
    with ExitStack() as stack:
        benchmark = Benchmark(options, stack)
        print("| Measure | Rival | clstance | Gain |\n|---|---|---|---|")
        for name in options.rows:
            for row in getattr(benchmark, name)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
