"""One copy of a model on one device, and the two stages that its work goes through.

Text is prepared on shared threads. Each job then waits for the device's own threads, which run
batches across callers. Only finished pieces return to the event loop.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from clstance.items import FramingResult, ItemError, StanceResult
from clstance_server import metrics
from clstance_server.logs import log_exception
from clstance_server.stage import Entry, Stage
from clstance_server.work import Piece

if TYPE_CHECKING:
    from clstance.predictor import Predictor
    from clstance.predictors import StancePredictor

# Small pieces from many calls are prepared together, up to about a millisecond's worth.
PREPARE_BYTES = 1 << 16
LONG_ITEM_BYTES = 1 << 17

_FAILED = ItemError("INTERNAL", "the model failed on this item")


class Stages(NamedTuple):
    prepare: Stage
    prepare_long: Stage  # a book can take seconds, and must not hold the threads that others need
    device: Stage


class Replica:
    def __init__(
        self,
        name: str,
        predictor: "Predictor",
        batch_tokens: int | None,
        stages: Stages,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.predictor = predictor
        self.budget = batch_tokens or predictor.batch_tokens
        self.device = stages.device
        self._stages = stages
        self._loop = loop
        self._batch_tokens = metrics.BATCH_TOKENS.labels(name)
        self._cache_hits = metrics.CACHE_HITS.labels(name)
        self._hits_counted = predictor.cache_hits
        self._lock = threading.Lock()

    def submit(self, piece: Piece, max_evidence: int) -> None:
        if piece.columns:
            self.device.put(_Tables(self, max_evidence), [(piece, 0, piece.cost.tokens)])
        else:
            self._submit_items(piece, max_evidence)

    def cross(self, piece: Piece, max_evidence: int) -> None:
        """Answers a table as one block, on a thread of the device."""
        started, pairs, width = time.monotonic(), piece.items, piece.columns
        claims, documents = [pair[0] for pair in pairs[::width]], [p[1] for p in pairs[:width]]
        results: list[Any] = [None] * len(pairs)
        predictor = cast("StancePredictor", self.predictor)
        try:
            for claim, document, result in predictor.cross(claims, documents, max_evidence):
                results[claim * width + document] = result
        except Exception as error:
            log_exception("batch_failed", f"A table of {len(pairs)} failed", error)
            self._submit_items(piece, max_evidence)  # which finds the pairs at fault
        else:
            piece.results = results
            self._deliver([piece])
        metrics.RUN_SECONDS.observe(time.monotonic() - started)

    def _submit_items(self, piece: Piece, max_evidence: int) -> None:
        long = piece.cost.bytes > LONG_ITEM_BYTES * len(piece.items)
        stage = self._stages.prepare_long if long else self._stages.prepare
        stage.put(_Preparation(self, max_evidence), [(piece, 0, piece.cost.bytes)])

    def prepare(self, pieces: list[Piece], max_evidence: int) -> None:
        started = time.perf_counter()
        shares = [(piece, piece.items) for piece in pieces]
        items = [item for _, share in shares for item in share]
        jobs = _isolate(lambda some: self.predictor.prepare(some, max_evidence), items)
        waiting, finished, start = [], [], 0
        for piece, share in shares:
            piece.jobs = own = jobs[start : start + len(share)]
            start += len(share)
            piece.results = [job.result if job else self._failure() for job in own]
            unsettled = [at for at, result in enumerate(piece.results) if result is None]
            piece.unfinished = len(unsettled)
            waiting += [(piece, at, own[at].tokens) for at in unsettled]
            if not unsettled:
                finished.append(piece)
        if waiting:
            self.device.put(self, waiting)
        self._deliver(finished)
        metrics.PREPARE_SECONDS.observe(time.perf_counter() - started)

    def process(self, batch: list[Entry]) -> None:
        """Runs one batch, on a thread of the device."""
        started = time.monotonic()
        live = [(entry, jobs[entry.position]) for entry in batch if (jobs := entry.piece.jobs)]
        # If warming up fails too, the fault is the device's and not an item's: this thread then
        # dies, and the server with it.
        results = _isolate(self.predictor.run, [job for _, job in live], self.predictor.warm_up)
        finished = []
        with self._lock:  # a piece's other jobs may be in the other thread's batch
            for (entry, _), result in zip(live, results, strict=True):
                piece = entry.piece
                piece.results[entry.position] = result or self._failure()
                piece.unfinished -= 1
                if not piece.unfinished:
                    finished.append(piece)
        self._deliver(finished)
        metrics.RUN_SECONDS.observe(time.monotonic() - started)
        metrics.WAIT_SECONDS.observe(started - batch[0].queued_at)
        self._batch_tokens.observe(sum(entry.cost for entry, _ in live))

    def _deliver(self, pieces: list[Piece]) -> None:
        with self._lock:
            if hits := self.predictor.cache_hits - self._hits_counted:
                self._hits_counted += hits
                self._cache_hits.inc(hits)
        if pieces:
            self._loop.call_soon_threadsafe(_finish, pieces)

    def _failure(self) -> StanceResult | FramingResult:
        return (StanceResult if self.predictor.task == "stance" else FramingResult)(error=_FAILED)


@dataclass(frozen=True)
class _Preparation:
    """The lane of pieces that one `prepare` call can take together."""

    replica: Replica
    max_evidence: int
    budget: int = PREPARE_BYTES

    def process(self, batch: list[Entry]) -> None:
        self.replica.prepare([entry.piece for entry in batch], self.max_evidence)


@dataclass(frozen=True)
class _Tables:
    """The lane of tables, each of which is a batch by itself."""

    replica: Replica
    max_evidence: int
    budget: int = 0

    def process(self, batch: list[Entry]) -> None:
        for entry in batch:
            self.replica.cross(entry.piece, self.max_evidence)


def _finish(pieces: list[Piece]) -> None:
    for piece in pieces:
        piece.finish()


def _isolate(
    function: Callable[[list[Any]], list[Any]],
    inputs: list[Any],
    check_health: Callable[[], None] = lambda: None,
) -> list[Any]:
    """`function(inputs)`, with None for each input that makes it raise, found by halving."""
    try:
        return function(inputs) if inputs else []
    except Exception as error:
        log_exception("batch_failed", f"A batch of {len(inputs)} failed", error)
    check_health()
    if len(inputs) == 1:
        return [None]
    half = len(inputs) // 2
    return _isolate(function, inputs[:half]) + _isolate(function, inputs[half:])
