"""From results to response bytes.

Serialized protobuf messages merge when they are joined. So each piece is encoded as soon as it is
done, and a response is the model's header joined to as many of those chunks as fit.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clstance import wire
from clstance.errors import LimitError
from clstance.items import ItemError
from clstance.text.passages import MAX_PASSAGE_CHARS
from clstance.v1 import inference_pb2 as pb
from clstance_server import metrics
from clstance_server.models import Served

RESPONSE_BYTES = 4 * wire.MIB  # what stock clients accept
CHUNK_BYTES = RESPONSE_BYTES - (1 << 16)  # leaves room for the header

_TOO_LARGE = ItemError(
    "RESOURCE_EXHAUSTED", "the result would pass 4 MiB; use a shorter id or less evidence"
)


def header(model: Served) -> bytes:
    # These fields have the same numbers in all three kinds of response.
    fields = pb.StanceResponse(model=model.name, model_version=model.version, labels=model.labels)
    return fields.SerializeToString()


def join(head: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """One response, or as many as it takes."""
    parts, size = [head], len(head)
    for chunk in chunks:
        if size + len(chunk) > RESPONSE_BYTES and len(parts) > 1:
            yield b"".join(parts)
            parts, size = [head], len(head)
        parts.append(chunk)
        size += len(chunk)
    yield b"".join(parts)


def encode(schema: wire.Schema, model: str, ids: list[str], results: list[Any]) -> list[bytes]:
    def serialize(rows: list[tuple[str, Any]]) -> bytes:
        response = schema.response()
        add, write = response.results.add, schema.write_result
        for key, result in rows:
            write(add(id=key), result)
        return response.SerializeToString()

    _count(model, results)
    return _chunks(serialize, list(zip(ids, results, strict=True)))


def encode_cross(model: str, cells: list[tuple[int, int]], results: list[Any]) -> list[bytes]:
    def serialize(rows: list[tuple[tuple[int, int], Any]]) -> bytes:
        response = pb.CrossStanceResponse()
        add = response.results.add
        for (claim, document), result in rows:
            wire.write_stance(add(claim_index=claim, document_index=document).result, result)
        return response.SerializeToString()

    _count(model, results)
    return _chunks(serialize, list(zip(cells, results, strict=True)))


def _chunks(serialize: Callable[[list[Any]], bytes], rows: list[Any]) -> list[bytes]:
    if len(chunk := serialize(rows)) <= CHUNK_BYTES:
        return [chunk]
    if half := len(rows) // 2:
        return _chunks(serialize, rows[:half]) + _chunks(serialize, rows[half:])
    key, result = rows[0]
    return [serialize([(key[:1024], type(result)(error=_TOO_LARGE))])]


def _count(model: str, results: list[Any]) -> None:
    metrics.ITEMS.labels(model).inc(len(results))
    for result in results:
        if result.error:
            metrics.ITEM_ERRORS.labels(model, result.error.code).inc()
    if truncated := sum(result.truncated for result in results):
        metrics.TRUNCATIONS.labels(model).inc(truncated)


def check_unary_size(
    model: Served, ids: list[str], items: list[Any], max_evidence: int, request_bytes: int
) -> None:
    """Refuses a unary call whose response could be too large, before any work is done for it."""
    # A label appears at most twice in a result, and an error is at most one short line.
    size = len(items) * max(sum(2 * len(label.encode()) + 20 for label in model.labels) + 16, 200)
    echoed = sum(map(_most_bytes, ids))
    if max_evidence:
        for _, document in items:
            size += min(max_evidence, len(document)) * 28
            echoed += _most_bytes(document, max_evidence * MAX_PASSAGE_CHARS)
    size += min(echoed, request_bytes)  # passages do not overlap
    if size > CHUNK_BYTES:
        raise LimitError(
            f"the response could reach {size:,} bytes, and clients accept {RESPONSE_BYTES:,}; "
            "use the streaming call, or send fewer items"
        )


def _most_bytes(text: str, most_chars: int = 1 << 32) -> int:
    return min(len(text), most_chars) * (1 if text.isascii() else 4)
