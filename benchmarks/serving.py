"""What the gRPC server adds to the model's own time: `python benchmarks/serving.py [--model M]`.

Each row is measured in process and through a server on loopback, in alternating rounds, on texts
that never repeat.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from served import invented_pairs, running_server

import clstance


def seconds(function: Callable[[Any], object], argument: Any) -> float:
    started = time.perf_counter()
    function(argument)
    return time.perf_counter() - started


def compare(
    local: Callable[[Any], object],
    remote: Callable[[Any], object],
    pairs: Iterator[tuple[str, str]],
    items: int,
    rounds: int,
) -> tuple[float, float]:
    """The median seconds that each side takes for `items` pairs."""
    times = [
        [seconds(side, list(islice(pairs, items))) for side in (local, remote)]
        for _ in range(rounds)
    ]
    in_process, served = map(statistics.median, zip(*times, strict=True))
    return in_process, served


def measure(name: str, options: argparse.Namespace) -> list[str]:
    model = clstance.load(name, options.device)
    model.warm_up()
    flags = f"--model={name}", f"--device={options.device}"
    with running_server(*flags) as server, clstance.Client(server.address) as client:
        unary = getattr(client, f"predict_{model.task}")
        stream = getattr(client, f"stream_{model.task}")
        pairs = invented_pairs(seed=0, words=options.words)
        each = seconds(model.predict, list(islice(pairs, 64))) / 64
        items = max(64, int(options.seconds / each))
        # With the smallest item, the difference is not lost in the model's own variation.
        local, remote = compare(model.predict, unary, invented_pairs(1, words=8), 1, rounds=300)
        bulk, streamed = compare(model.predict, lambda some: list(stream(some)), pairs, items, 5)
    return [
        f"| `{name}`, one short unary call | {local * 1e3:.2f} ms | {remote * 1e3:.2f} ms "
        f"| {(remote - local) * 1e3:+.2f} ms |",
        f"| `{name}`, a stream | {items / bulk:,.0f} items/s | {items / streamed:,.0f} items/s "
        f"| {bulk / streamed:.0%} |",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", help="default: stance and framing")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--words", type=int, default=300, help="in each streamed document")
    parser.add_argument("--seconds", type=float, default=3, help="for each round of a stream")
    options = parser.parse_args()
    print("| Call | In process | Through the server | Server against in process |")
    print("|---|---|---|---|")
    for name in options.model or ["stance", "framing"]:
        print(*measure(name, options), sep="\n", flush=True)


if __name__ == "__main__":
    main()
