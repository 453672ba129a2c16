"""Turns items into results in two stages, so that text is prepared while the model runs."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch

from clstance.cache import Cache
from clstance.encoders.base import roughly
from clstance.errors import ClstanceError, InputError
from clstance.items import Article, FramingResult, ItemError, Limits, Pair, StanceResult, Task
from clstance.models import Model
from clstance.token_budget import within_tokens

ResultT = TypeVar("ResultT", StanceResult, FramingResult)

NOT_FINITE = ItemError("INTERNAL", "the model gave a value that is not a number")
_OUT_OF_MEMORY = ItemError("RESOURCE_EXHAUSTED", "the device has too little memory for this item")
_CHUNK_ITEMS, _CHUNK_CHARS = 256, 1 << 20
_GPU_THREADS = 3


@dataclass(slots=True)
class Job(Generic[ResultT]):
    """One prepared item. It has its `result` already when the model is not needed."""

    item: Any = None
    features: Any = None
    tokens: int = 0
    max_evidence: int = 0
    result: ResultT | None = None

    @property
    def key(self) -> Hashable:
        return self.item, self.max_evidence


class Predictor(ABC, Generic[ResultT]):
    """A frozen model. A bad item gets a result with an `error`, and affects no other."""

    task: ClassVar[Task]
    item_type: ClassVar[type[Pair] | type[Article]]
    result_type: type[ResultT]

    def __init__(self, model: Model[Any, Any], name: str, limits: Limits, cache_bytes: int) -> None:
        self.model = model
        self.name = name
        self.limits = limits
        self.version = model.version
        self.labels: tuple[str, ...] = model.config.labels
        self.device = model.device
        on_gpu = self.device.type == "cuda"
        self.batch_tokens = 65_536 if on_gpu else max(2_048, 256 * torch.get_num_threads())
        self._is_mixed = model.has_encoder and model.encoder.precision == "mixed"
        # Two caches, so that a flood of pairs cannot push out the texts that they are made of.
        self._results = Cache(cache_bytes // 2)
        model.cache = Cache(cache_bytes // 2)

    @property
    def cache_hits(self) -> int:
        """How many items and texts have been found in the caches."""
        return self._results.hits + self.model.cache.hits

    @property
    def crosses_in_blocks(self) -> bool:
        """Whether it has a `cross` that is far faster than predicting each pair."""
        return False

    def predict(self, items: Iterable[Any], max_evidence: int = 3) -> list[ResultT]:
        """One result for each item, in order."""
        items = list(items)
        if len(items) > _CHUNK_ITEMS or sum(map(_characters, items)) > _CHUNK_CHARS:
            return list(self.stream(items, max_evidence))
        return self.run(self.prepare(items, max_evidence))

    def stream(self, items: Iterable[Any], max_evidence: int = 3) -> Iterator[ResultT]:
        """Like `predict`, for any number of items: it holds a few chunks of them at a time."""
        # A GPU is kept busy by running one chunk while the results of another are read.
        on_gpu = self.device.type == "cuda"
        threads = _GPU_THREADS if on_gpu else 1

        def start(chunk: list[Any]) -> list[Job[ResultT]]:
            jobs = self.prepare(chunk, max_evidence)
            return [Job(result=result) for result in self.run(jobs)] if on_gpu else jobs

        def finish(jobs: list[Job[ResultT]]) -> Iterator[ResultT]:
            batches = within_tokens(jobs, self.batch_tokens)
            return (result for batch in batches for result in self.run(batch))

        with ThreadPoolExecutor(threads, "clstance-prepare") as pool:
            ahead: deque[Future[list[Job[ResultT]]]] = deque()
            for chunk in chunks(items):
                ahead.append(pool.submit(start, chunk))
                if len(ahead) > threads:
                    yield from finish(ahead.popleft().result())
            while ahead:
                yield from finish(ahead.popleft().result())

    def prepare(self, items: Sequence[Any], max_evidence: int = 3) -> list[Job[ResultT]]:
        """Checks, tokenizes and ranks on the CPU. Any thread may call it."""
        check_evidence(max_evidence)
        jobs = [self._checked(item, max_evidence) for item in items]
        self._featurize([job for job in jobs if job.result is None])
        return jobs

    def run(self, jobs: Sequence[Job[ResultT]]) -> list[ResultT]:
        """Runs the model on prepared jobs, `batch_tokens` at a time. Any thread may call it."""
        waiting: dict[Hashable, Job[ResultT]] = {}
        answers: dict[Hashable, ResultT] = {}
        for job in jobs:
            if job.result is None:
                # An equal item may have been answered since this one was prepared.
                if known := self._results.get(job.key):
                    answers[job.key] = known
                else:
                    waiting[job.key] = job
        for batch in within_tokens(waiting.values(), self.batch_tokens):
            for job, result in zip(batch, self._run_batch(batch), strict=True):
                answers[job.key] = result
                if not result.error:
                    # The result may quote all of the item's text again.
                    self._results.put(job.key, result, 2 * sum(map(sys.getsizeof, job.item)))
        return [job.result or self._own(answers[job.key]) for job in jobs]

    def warm_up(self) -> None:
        """Pays the costs of a first call now, and raises if the model cannot answer."""
        text = "The council approved the new bridge on Monday."
        job: Job[ResultT] = Job(self.item_type(text, text))
        self._featurize([job])
        result = job.result if job.features is None else self._run_batch([job])[0]
        if result and result.error:
            raise ClstanceError(f"the model {self.name} cannot answer: {result.error.message}")
        if self.model.has_encoder:
            self.model.encoder.warm_up()

    def _featurize(self, jobs: list[Job[ResultT]]) -> None:
        featurized = self.model.featurize([job.item for job in jobs]) if jobs else []
        for job, features in zip(jobs, featurized, strict=True):
            if isinstance(features, InputError):
                job.result = self.result_type(error=ItemError.of(features))
            else:
                job.features = features
                job.result = self._without_model(job)
                job.tokens = 0 if job.result else features.tokens

    def _checked(self, item: Any, max_evidence: int) -> Job[ResultT]:
        try:
            item = self._as_item(item)
            item.check(self.limits)
        except InputError as error:
            return Job(result=self.result_type(error=ItemError.of(error)))
        known = self._results.get((item, max_evidence))
        return Job(item, max_evidence=max_evidence, result=known and self._own(known))

    def _own(self, result: ResultT) -> ResultT:
        """A result that its caller may change, unlike the one in the cache."""
        return self.result_type(error=result.error) if result.error else self._copy(result)

    def _as_item(self, item: Any) -> Pair | Article:
        fields = self.item_type._fields
        if not isinstance(item, tuple | list) or not 2 <= len(item) <= len(fields):
            raise InputError(f"an item must be a tuple ({', '.join(fields)})")
        return self.item_type(*item)

    def _run_batch(self, jobs: list[Job[ResultT]]) -> list[ResultT]:
        try:
            with torch.inference_mode():
                return self._answer_mixed(jobs) if self._is_mixed else self._answer(jobs)
        except (torch.OutOfMemoryError, MemoryError):
            pass  # Retried outside this block, whose traceback keeps the failed tensors alive.
        if len(jobs) == 1:
            return [self.result_type(error=_OUT_OF_MEMORY)]
        return self._run_batch(jobs[: len(jobs) // 2]) + self._run_batch(jobs[len(jobs) // 2 :])

    def _answer_mixed(self, jobs: list[Job[ResultT]]) -> list[ResultT]:
        """Answers in int8, and again in int16 where its error could have changed the decision."""
        with roughly():
            results = self._answer(jobs)
        close = [
            index
            for index, (job, result) in enumerate(zip(jobs, results, strict=True))
            if not result.error and self._is_close_call(job, result)
        ]
        again = self._answer([jobs[index] for index in close]) if close else []
        for index, result in zip(close, again, strict=True):
            results[index] = result
        return results

    def _without_model(self, job: Job[ResultT]) -> ResultT | None:
        return None

    @abstractmethod
    def _answer(self, jobs: list[Job[ResultT]]) -> list[ResultT]: ...

    @abstractmethod
    def _is_close_call(self, job: Job[ResultT], result: ResultT) -> bool: ...

    @abstractmethod
    def _copy(self, result: ResultT) -> ResultT: ...


def check_evidence(max_evidence: int) -> None:
    if max_evidence < 0:
        raise InputError(f"max_evidence must be 0 or more, not {max_evidence}")


def _characters(item: Any) -> int:
    return sum(len(f) for f in item if isinstance(f, str)) if isinstance(item, tuple | list) else 0


def chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += _characters(item)
        if len(chunk) == _CHUNK_ITEMS or characters >= _CHUNK_CHARS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
