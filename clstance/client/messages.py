"""Cutting items into requests and matching results to them, with no I/O, for both clients."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import grpc

from clstance import wire
from clstance.errors import ClstanceError, InputError, LimitError
from clstance.items import ItemError, StanceResult
from clstance.v1 import inference_pb2 as pb

# Enough to make gRPC's cost per message negligible, and too little for a reply to pass 4 MiB.
REQUEST_ITEMS = 256
REQUEST_BYTES = wire.MIB
UNARY_EVIDENCE = 100
# How far sending may run ahead of the caller's reading. An item counts as its text, which evidence
# may repeat, plus a result, so that a caller who pauses does not fill the server's buffer.
WINDOW_BYTES = 16 * wire.MIB
RESULT_BYTES = 4096
SENDABLE_BYTES = wire.MESSAGE_BYTES - REQUEST_BYTES - RESULT_BYTES


class ServerError(ClstanceError):
    """A call that failed as a whole. `code` is the name of its gRPC status.

    `delivered` counts the results yielded before it failed: send the items from there on again.
    """

    def __init__(self, message: str, code: str = "UNKNOWN", delivered: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.delivered = delivered

    @classmethod
    def of(cls, error: grpc.RpcError, address: str, delivered: int | None = None) -> "ServerError":
        code, details = error.code().name, " ".join((error.details() or "").split())
        if (code, details) == ("INTERNAL", "Internal error from Core"):
            # grpc.aio puts this in place of the real status when a write meets the call's end.
            code, details = "UNAVAILABLE", "the stream broke while a request was being written"
        message = f"{address}: {code}: {details}"
        if delivered is not None:
            message += f" ({delivered:,} results were delivered)"
        return cls(message, code, delivered or 0)


class ModelInfo(NamedTuple):
    """A model that a server offers."""

    name: str
    task: str
    version: str
    labels: tuple[str, ...]
    is_default: bool


def read_models(response: pb.ListModelsResponse) -> list[ModelInfo]:
    return [
        ModelInfo(model.name, model.task, model.version, tuple(model.labels), model.is_default)
        for model in response.models
    ]


def _size(name: str, text: object) -> int:
    """The bytes that a text takes on the wire. Raises if it cannot be sent."""
    if not isinstance(text, str):
        raise InputError(f"the {name} must be a string, not {type(text).__name__}")
    try:
        size = len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError as error:
        raise InputError(f"the {name} has a lone surrogate at position {error.start}") from None
    if size > SENDABLE_BYTES // 2:
        raise LimitError(f"the {name} has {size:,} bytes, too many to send")
    return size


def _checked(max_evidence: int) -> int:
    if not 0 <= max_evidence < 2**32:
        raise InputError(f"max_evidence is {max_evidence}; it must be from 0 to {2**32 - 1}")
    return max_evidence


class Exchange:
    """The items of one call, from the caller's iterable until their results are read."""

    def __init__(self, schema: wire.Schema, model: str | None, max_evidence: int | None) -> None:
        self.schema = schema
        self.delivered = 0
        self.ended = False  # no more items will be added
        self.failure: BaseException | None = None  # what the caller's iterable raised
        self._header: dict[str, Any] = {"model": model}
        if max_evidence is not None:
            self._header["max_evidence"] = _checked(max_evidence)
        self._unsent: deque[Any] = deque()
        self._last_bytes = 0
        self._unanswered: deque[tuple[int, ItemError | None]] = deque()
        self._window_bytes = 0

    def add(self, item: Any) -> None:
        try:
            fields, error = self._fields(item), None
            size = sum(_size(name, text) for name, text in fields.items())
        except InputError as fault:
            # An empty item keeps its place in the order, and its result is replaced on return.
            fields, size, error = {}, 0, ItemError.of(fault)
        if not self._unsent or self._last_is_full(size):
            self._unsent.append(self.empty_request())
            self._last_bytes = 0
        self._unsent[-1].items.add(**fields)
        self._last_bytes += size
        self._unanswered.append((size + RESULT_BYTES, error))
        self._window_bytes += size + RESULT_BYTES

    def empty_request(self) -> Any:
        return self.schema.request(**self._header)

    def _fields(self, item: Any) -> dict[str, Any]:
        names = self.schema.item._fields
        if not isinstance(item, tuple | list) or not 2 <= len(item) <= len(names):
            raise InputError(f"an item must be a tuple of ({', '.join(names)})")
        fields = dict(zip(names, item, strict=False))
        if fields.get("language") is None:
            fields.pop("language", None)
        return fields

    def _last_is_full(self, size: int) -> bool:
        items = len(self._unsent[-1].items)
        return items == REQUEST_ITEMS or self._last_bytes + size > REQUEST_BYTES

    def single_request(self, items: list[Any]) -> Any:
        """One request that holds all the items, or None when they need a stream."""
        if self._header.get("max_evidence", 0) > UNARY_EVIDENCE:
            return None
        for item in items:
            self.add(item)
            if len(self._unsent) > 1 or self._last_bytes > REQUEST_BYTES:
                return None
        return self.take()

    def may_add(self) -> bool:
        """True when `add` need not wait. It is also true at the end, to wake whoever waits."""
        return self.ended or (self._window_bytes < WINDOW_BYTES and len(self._unsent) < 3)

    def may_take(self) -> bool:
        return self.ended or bool(self._unsent)

    def take(self) -> Any:
        """The next request, however few items it has so far: a slow source is never held back."""
        return self._unsent.popleft() if self._unsent else None

    def read(self, response: Any) -> list[Any]:
        labels, results = response.labels[:], []
        for message in response.results:
            size, error = self._unanswered.popleft()
            self._window_bytes -= size
            schema = self.schema
            results.append(
                schema.result(error=error) if error else schema.read_result(message, labels)
            )
        self.delivered += len(results)
        return results

    def finish(self) -> None:
        """Raises unless every item of the caller's iterable has been answered."""
        if self.failure:
            raise self.failure
        if self._unanswered or not self.ended:
            message = f"the stream ended early ({self.delivered:,} results were delivered)"
            raise ServerError(message, "INTERNAL", self.delivered)


class _Block(NamedTuple):
    """As many of the claims, or of the documents, as one CrossStance request can hold."""

    start: int
    texts: list[str]
    errors: dict[int, ItemError]


def _blocks(name: str, texts: Iterable[str]) -> list[_Block]:
    if isinstance(texts, str):
        raise InputError(f"{name}s must be a list of strings, not one string")
    blocks: list[_Block] = []
    used = 0
    for index, text in enumerate(texts):
        try:
            size, error = _size(name, text), None
        except InputError as fault:
            text, size, error = "", 0, ItemError.of(fault)
        used += size
        if not blocks or len(blocks[-1].texts) == wire.MESSAGE_ITEMS or used > SENDABLE_BYTES // 2:
            blocks.append(_Block(index, [], {}))
            used = size
        if error:
            blocks[-1].errors[len(blocks[-1].texts)] = error
        blocks[-1].texts.append(text)
    return blocks


class CrossCall(NamedTuple):
    """One CrossStance call, over a block of the claims and a block of the documents."""

    request: pb.CrossStanceRequest
    claims: _Block
    documents: _Block

    def read(self, response: pb.CrossStanceResponse) -> Iterator[tuple[int, int, StanceResult]]:
        labels = response.labels[:]
        for pair in response.results:
            claim, document = pair.claim_index, pair.document_index
            error = self.claims.errors.get(claim) or self.documents.errors.get(document)
            result = StanceResult(error=error) if error else wire.read_stance(pair.result, labels)
            yield self.claims.start + claim, self.documents.start + document, result


def cross_calls(
    claims: Iterable[str], documents: Iterable[str], model: str | None, max_evidence: int
) -> Iterator[CrossCall]:
    claim_blocks = _blocks("claim", claims)
    for document_block in _blocks("document", documents):
        for claim_block in claim_blocks:
            request = pb.CrossStanceRequest(
                claims=claim_block.texts,
                documents=document_block.texts,
                model=model,
                max_evidence=_checked(max_evidence),
            )
            yield CrossCall(request, claim_block, document_block)
