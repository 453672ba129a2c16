"""Accepted work: a call, and the pieces that its items are cut into."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clstance_server import metrics
from clstance_server.admission import Cost

# A piece is prepared in one go, which others may have to wait for.
PIECE_ITEMS = 256
PIECE_BYTES = 1 << 19


class Call:
    """One RPC, as the queues see it."""

    def __init__(self, seconds_left: float | None = None) -> None:
        self.deadline = math.inf if seconds_left is None else time.monotonic() + seconds_left
        self.turns: dict[object, float] = {}  # its place in each fair queue
        self.pieces: set[Piece] = set()  # those not yet answered

    def abandon(self) -> None:
        """Drops all unanswered work. The queues skip it when they come to it."""
        while self.pieces:
            piece = self.pieces.pop()
            metrics.ABANDONED.inc(len(piece.items))
            piece.answer.cancel()
            piece.clear()


class Piece:
    """Some consecutive items of one message, which are prepared together and answered together.

    The event loop makes and finishes it. While other threads work on it the loop may `clear`
    it, so they read each list once, and check it.
    """

    def __init__(
        self,
        call: Call,
        items: list[Any],
        cost: Cost,
        encode: Callable[[list[Any]], list[bytes]],
        columns: int = 0,
    ) -> None:
        """With `columns`, the items are a table: each claim in turn, with that many documents."""
        self.call = call
        self.items = items
        self.cost = cost
        self.columns = columns
        self.jobs: list[Any] = []
        self.results: list[Any] = []
        self.unfinished = 0
        self.answer: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
        self._encode: Callable[[list[Any]], list[bytes]] | None = encode
        call.pieces.add(self)

    def is_wanted(self, now: float) -> bool:
        # The deadline is checked here too, as a busy event loop may hear of it late.
        return bool(self.items) and now < self.call.deadline

    def finish(self) -> None:
        if self._encode and not self.answer.done():
            started = time.perf_counter()
            try:
                self.answer.set_result(self._encode(self.results))
            except Exception as error:
                self.answer.set_exception(error)
            metrics.ENCODE_SECONDS.observe(time.perf_counter() - started)
        self.call.pieces.discard(self)
        self.clear()

    def clear(self) -> None:
        self.items, self.jobs, self._encode = [], [], None


def cut(
    costs: Iterable[Cost], most_tokens: int, most_items: int = PIECE_ITEMS
) -> Iterator[tuple[slice, Cost]]:
    """Groups consecutive items into pieces. An item larger than any piece gets its own."""
    start = end = size = tokens = 0
    for cost in costs:
        full = size + cost.bytes > PIECE_BYTES or tokens + cost.tokens > most_tokens
        if end > start and (full or end - start == most_items):
            yield slice(start, end), Cost(size, tokens)
            start, size, tokens = end, 0, 0
        end += 1
        size += cost.bytes
        tokens += cost.tokens
    if end > start:
        yield slice(start, end), Cost(size, tokens)
