"""A fair queue and the threads that empty it in batches.

There is no timer: a free thread takes whatever is waiting, up to a budget, so a lone call starts
at once and batches grow with the load.

Order is by self-clocked fair queueing (Golestani, 1994). An entry's turn is its cost plus the later
of the queue's clock and its call's previous turn, and the clock is the last turn served. A stream's
backlog thus stretches far ahead of the clock, and a new call goes in front of nearly all of it.
"""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from clstance_server.work import Piece


class Entry(NamedTuple):
    turn: float
    serial: int
    cost: int
    piece: Piece
    position: int
    queued_at: float


class Lane(Protocol):
    """Work that can share a batch."""

    @property
    def budget(self) -> int: ...

    def process(self, batch: list[Entry]) -> None: ...


class Stage:
    def __init__(
        self,
        name: str,
        threads: int,
        on_death: Callable[[BaseException], None],
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = name
        self._on_start, self._on_death = on_start, on_death
        self._lanes: dict[Lane, list[Entry]] = {}
        self._chores: list[Callable[[], None]] = []
        self._clock = 0.0
        self._serial = itertools.count()
        self._changed = threading.Condition(threading.Lock())
        self._busy_since: list[float | None] = [None] * threads
        for number in range(threads):
            threading.Thread(target=self._work, args=(number,), name=name, daemon=True).start()

    def put(self, lane: Lane, work: Iterable[tuple[Piece, int, int]]) -> None:
        """Queues `(piece, position, cost)` triples."""
        now = time.monotonic()
        with self._changed:
            for piece, position, cost in work:
                turns = piece.call.turns
                turns[self] = turn = max(self._clock, turns.get(self, 0)) + cost
                entry = Entry(turn, next(self._serial), cost, piece, position, now)
                heapq.heappush(self._lanes.setdefault(lane, []), entry)
            self._changed.notify()

    def put_chore(self, chore: Callable[[], None]) -> None:
        """Runs a function on one of the threads, between two batches."""
        with self._changed:
            self._chores.append(chore)
            self._changed.notify()

    def busy_seconds(self) -> float:
        """How long the oldest batch in progress has taken."""
        now = time.monotonic()
        return max(now - (since or now) for since in self._busy_since)

    def _work(self, number: int) -> None:
        try:
            self._on_start()
            while True:
                step = self._next_step()
                self._busy_since[number] = time.monotonic()
                step()
                self._busy_since[number] = None
                del step  # or an idle thread would keep a replaced model in memory
        except BaseException as error:
            self._on_death(error)

    def _next_step(self) -> Callable[[], None]:
        with self._changed:
            while True:
                if self._chores:
                    return self._chores.pop(0)
                if not self._lanes:
                    self._changed.wait()
                elif step := self._next_batch():
                    if self._lanes:
                        self._changed.notify()
                    return step

    def _next_batch(self) -> Callable[[], None] | None:
        lane, heap = min(self._lanes.items(), key=lambda pair: pair[1][0])
        batch: list[Entry] = []
        room, now = lane.budget, time.monotonic()
        while heap:
            entry = heap[0]
            if entry.piece.is_wanted(now):
                if batch and entry.cost > room:
                    break
                batch.append(entry)
                room -= entry.cost
                self._clock = max(self._clock, entry.turn)
            heapq.heappop(heap)
        if not heap:
            del self._lanes[lane]
        return (lambda: lane.process(batch)) if batch else None
