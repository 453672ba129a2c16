"""The bound on accepted, unanswered work, in bytes and in tokens. Used from the event loop only."""

import asyncio
import sys
from collections.abc import Iterable
from typing import NamedTuple

from clstance.errors import LimitError
from clstance_server import metrics

# Work is admitted before it is tokenized, so its tokens are an estimate. Models read a bounded
# part of a long text, and every item also holds a job and a result.
BYTES_PER_TOKEN = 4
MOST_ITEM_TOKENS = 1024
ITEM_BYTES = 1024


class Cost(NamedTuple):
    bytes: int
    tokens: int

    @classmethod
    def of(cls, texts: Iterable[object]) -> "Cost":
        size = sum(map(sys.getsizeof, texts))
        return cls(size + ITEM_BYTES, min(size // BYTES_PER_TOKEN, MOST_ITEM_TOKENS))


class Allowance:
    """Room for work. Unary calls have one and streams another, so neither shuts the other out."""

    def __init__(self, name: str, limit: Cost) -> None:
        self._limit = limit
        self._bytes = self._tokens = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()
        metrics.QUEUE_BYTES.labels(name).set_function(lambda: self._bytes)
        metrics.QUEUE_TOKENS.labels(name).set_function(lambda: self._tokens)

    def take(self, cost: Cost) -> Cost:
        """Takes room now or refuses. Returns what to `release`."""
        cost = self._capped(cost)
        if not self._fits(cost):
            raise LimitError("the server's queue is full; try again later, or use a stream")
        return self._hold(cost)

    async def wait(self, cost: Cost) -> Cost:
        """Takes room when there is some, in order of arrival. Returns what to `release`."""
        cost = self._capped(cost)
        async with self._turn:
            while not self._fits(cost):
                self._freed.clear()
                await self._freed.wait()
            return self._hold(cost)

    def release(self, cost: Cost) -> None:
        self._bytes -= cost.bytes
        self._tokens -= cost.tokens
        self._freed.set()

    def _capped(self, cost: Cost) -> Cost:
        # Any message within the limits must be able to run, however small the queue.
        limit = self._limit
        return Cost(min(cost.bytes, limit.bytes // 4), min(cost.tokens, limit.tokens // 4))

    def _fits(self, cost: Cost) -> bool:
        # Nobody takes more than half of what is free, so large calls always leave room for small.
        return (
            self._bytes + 2 * cost.bytes <= self._limit.bytes
            and self._tokens + 2 * cost.tokens <= self._limit.tokens
        )

    def _hold(self, cost: Cost) -> Cost:
        self._bytes += cost.bytes
        self._tokens += cost.tokens
        return cost
