"""From a request's bytes to the pieces of work that answer it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from clstance import wire
from clstance.errors import InputError, LimitError
from clstance.items import Pair
from clstance.v1 import inference_pb2 as pb
from clstance_server import responses
from clstance_server.admission import Cost
from clstance_server.models import Models, Served
from clstance_server.work import PIECE_ITEMS, Call, Piece, cut

# Preparing a tile matches each claim against each document, so long documents get fewer claims.
TILE_BYTES = 4 * wire.MIB
# A memory network scores a tile as one block, and gets through this many times as much in a batch.
BLOCK_SCALE = 8


class Part(NamedTuple):
    """What a `Piece` will hold, once there is room for it."""

    items: list[Any]
    cost: Cost
    encode: Callable[[list[Any]], list[bytes]]
    columns: int = 0


@dataclass
class Request:
    """The work behind one response, or behind several if one would be too large."""

    model: Served
    max_evidence: int
    parts: list[Part]

    def submit(self, call: Call, part: Part) -> Piece:
        piece = Piece(call, *part)
        self.model.submit(piece, self.max_evidence)
        return piece

    @property
    def cost(self) -> Cost:
        costs = [part.cost for part in self.parts]
        return Cost(sum(cost.bytes for cost in costs), sum(cost.tokens for cost in costs))


def read_request(
    raw: bytes, schema: wire.Schema, models: Models, most_items: int, unary: bool = False
) -> Request:
    message = _parse(schema.request, raw, most_items)
    _check_count("items", len(message.items), most_items)
    model = models.find(message.model, schema.task)
    max_evidence = 0
    if schema is wire.STANCE:
        given = message.HasField("max_evidence")
        max_evidence = message.max_evidence if given else wire.DEFAULT_EVIDENCE
    ids, items = [], []
    for item in message.items:
        ids.append(item.id)
        items.append(schema.read_item(item))
    if unary:
        responses.check_unary_size(model, ids, items, max_evidence, len(raw))
    costs = (Cost.of((key, *item)) for key, item in zip(ids, items, strict=True))
    parts = [
        Part(items[span], cost, partial(responses.encode, schema, model.name, ids[span]))
        for span, cost in cut(costs, model.batch_tokens)
    ]
    return Request(model, max_evidence, parts)


def read_cross(raw: bytes, models: Models, most_items: int) -> Iterator[Request]:
    """One request for each tile of the claims × documents table, made when it is asked for."""
    message = _parse(pb.CrossStanceRequest, raw, 2 * most_items)
    _check_count("claims", len(message.claims), most_items)
    _check_count("documents", len(message.documents), most_items)
    model = models.find(message.model, "stance")
    return _tiles(model, message.claims[:], message.documents[:], message.max_evidence)


def _tiles(
    model: Served, claims: list[str], documents: list[str], max_evidence: int
) -> Iterator[Request]:
    # Each distinct text of a tile is prepared once, so a tile is a few documents by many claims.
    as_block = model.replicas[0].predictor.crosses_in_blocks
    scale = BLOCK_SCALE if as_block else 1
    most_tokens, claim_costs = scale * model.batch_tokens, [Cost.of([claim]) for claim in claims]
    for span, of_documents in cut((Cost.of([text]) for text in documents), most_tokens):
        columns = range(len(documents))[span]
        height = max(1, min(scale * PIECE_ITEMS // len(columns), TILE_BYTES // of_documents.bytes))
        for span, of_claims in cut(claim_costs, most_tokens, height):
            rows = range(len(claims))[span]
            cells = list(product(rows, columns))
            pairs = [Pair(claims[row], documents[column]) for row, column in cells]
            # Any pair's evidence may be a whole document.
            size = of_documents.bytes * len(rows) + of_claims.bytes
            encode = partial(responses.encode_cross, model.name, cells)
            if as_block:
                tokens = of_documents.tokens + of_claims.tokens
                part = Part(pairs, Cost(size, tokens), encode, len(columns))
            else:  # Any pair may have to be read.
                part = Part(pairs, Cost(size, of_documents.tokens * len(rows)), encode)
            yield Request(model, max_evidence, [part])


def _check_count(name: str, count: int, most: int) -> None:
    if count > most:
        raise LimitError(f"the request has {count:,} {name}; the limit is {most:,} in a message")


def _parse(kind: Any, raw: bytes, most_items: int) -> Any:
    # An empty item is two bytes on the wire and dozens once parsed, so count before parsing.
    if len(raw) > wire.MIB and _has_more_fields(raw, most_items + 16):
        raise LimitError(f"the request has more than {most_items:,} items, the limit in a message")
    try:
        return kind.FromString(raw)
    except (DecodeError, UnicodeDecodeError):
        raise InputError(
            f"the request is not a valid {kind.DESCRIPTOR.name}; its strings must be UTF-8"
        ) from None


def _has_more_fields(raw: bytes, most: int) -> bool:
    """Walks a message's top-level fields. Whether they make sense is the parser's business."""
    at = 0
    for _ in range(most):
        tag, at = _varint(raw, at)
        if tag & 7 in (0, 2):
            value, at = _varint(raw, at)
            at += value if tag & 7 == 2 else 0
        else:
            at += {1: 8, 5: 4}.get(tag & 7, 0)
        if at >= len(raw):
            return False
    return True


def _varint(raw: bytes, at: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(raw[at : at + 10]):
        value |= (byte & 0x7F) << 7 * length
        if byte < 0x80:
            return value, at + length + 1
    return 0, len(raw)
