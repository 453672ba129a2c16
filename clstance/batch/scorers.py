"""Where the model runs: in this process or on a server."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import clstance
from clstance.batch.inputs import CrossInput, Input
from clstance.errors import InputError, ModelError
from clstance.items import Limits, Task
from clstance.records import Record
from clstance.records.layout import Answer, as_answer

_CROSS_PAIRS, _CROSS_CHARS = 16_384, 1 << 23  # in one call


@dataclass(frozen=True)
class Settings:
    task: Task
    model: str | None = None  # None: the built-in one, or the server's default
    max_evidence: int = 3
    device: str = "auto"
    precision: str = "auto"
    limits: Limits = field(default_factory=Limits)
    server: str | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        here = self.ray, self.device, self.precision, self.limits
        if self.server and here != (None, "auto", "auto", Limits()):
            raise InputError(
                "with --server, the server chooses the device, precision and limits: "
                "leave out those options, and --ray"
            )


class Scorer(ABC):
    name: str
    version: str
    labels: tuple[str, ...]

    @abstractmethod
    def score(
        self, source: Input, records: Iterator[Record], done: int
    ) -> Iterator[tuple[Record, Answer]]:
        """Answer `records`, which are those of `source` after the first `done`, in order."""


class _DirectScorer(Scorer):
    def score(
        self, source: Input, records: Iterator[Record], done: int
    ) -> Iterator[tuple[Record, Answer]]:
        if isinstance(source, CrossInput):
            claims = source.claim_texts()
            # An interruption may have fallen between two claims of one document.
            yield from self._in_order(islice(records, -done % len(claims)))
            yield from self._crossed(claims, records)
        else:
            yield from self._in_order(records)

    def _in_order(self, records: Iterator[Record]) -> Iterator[tuple[Record, Answer]]:
        waiting: deque[Record] = deque()  # not itertools.tee: a client reads in another thread

        def items() -> Iterator[Any]:
            for record in records:
                waiting.append(record)
                yield record.item

        for result in self._stream(items()):
            yield waiting.popleft(), as_answer(result)

    def _crossed(
        self, claims: list[str], records: Iterator[Record]
    ) -> Iterator[tuple[Record, Answer]]:
        for block in _whole_documents(records, len(claims)):
            documents = [record.item[1] for record in block[:: len(claims)]]
            early, position = {}, 0
            for claim, document, result in self._cross(claims, documents):
                early[document * len(claims) + claim] = result
                while position in early:
                    yield block[position], as_answer(early.pop(position))
                    position += 1

    @abstractmethod
    def _stream(self, items: Iterable[Any]) -> Iterator[Any]: ...

    @abstractmethod
    def _cross(self, claims: list[str], documents: list[str]) -> Iterator[tuple[int, int, Any]]: ...


def _whole_documents(records: Iterator[Record], claims: int) -> Iterator[list[Record]]:
    block: list[Record] = []
    characters = 0
    while pairs := list(islice(records, claims)):
        block += pairs
        characters += len(pairs[0].item[1])
        if len(block) >= _CROSS_PAIRS or characters >= _CROSS_CHARS:
            yield block
            block, characters = [], 0
    if block:
        yield block


def load_predictor(settings: Settings) -> Any:
    name = settings.model or settings.task
    predictor = clstance.load(name, settings.device, settings.precision, settings.limits)
    if predictor.task != settings.task:
        raise InputError(f"{name} is a {predictor.task} model: use `predict {predictor.task}`")
    return predictor


class LocalScorer(_DirectScorer):
    def __init__(self, settings: Settings) -> None:
        self._max_evidence = settings.max_evidence
        self._predictor = predictor = load_predictor(settings)
        self.name, self.version, self.labels = predictor.name, predictor.version, predictor.labels

    def _stream(self, items: Iterable[Any]) -> Iterator[Any]:
        return self._predictor.stream(items, self._max_evidence)

    def _cross(self, claims: list[str], documents: list[str]) -> Iterator[tuple[int, int, Any]]:
        return self._predictor.cross(claims, documents, self._max_evidence)


class ServerScorer(_DirectScorer):
    def __init__(self, settings: Settings, client: "clstance.Client") -> None:
        self._settings, self._client = settings, client
        models = [model for model in client.list_models() if model.task == settings.task]
        chosen = [
            m for m in models if (m.name == settings.model if settings.model else m.is_default)
        ]
        if not chosen:
            wanted = f" {settings.model!r}" if settings.model else ""
            others = ", ".join(model.name for model in models) or "none"
            raise ModelError(
                f"{settings.server} has no {settings.task} model{wanted}: it has {others}"
            )
        self.name, self.version = chosen[0].name, chosen[0].version
        self.labels = tuple(chosen[0].labels)

    def _stream(self, items: Iterable[Any]) -> Iterator[Any]:
        if self._settings.task == "framing":
            return self._client.stream_framing(items, self.name)
        return self._client.stream_stance(items, self.name, self._settings.max_evidence)

    def _cross(self, claims: list[str], documents: list[str]) -> Iterator[tuple[int, int, Any]]:
        return self._client.cross_stance(claims, documents, self.name, self._settings.max_evidence)


@contextmanager
def open_scorer(settings: Settings) -> Iterator[Scorer]:
    if settings.server:
        with clstance.Client(settings.server) as client:
            yield ServerScorer(settings, client)
    elif settings.ray:
        from clstance.batch.cluster import open_cluster

        with open_cluster(settings) as scorer:
            yield scorer
    else:
        yield LocalScorer(settings)
