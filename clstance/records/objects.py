"""JSON Lines and JSON."""

import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

from pydantic_core import from_json

from clstance.errors import InputError
from clstance.records.types import Row, name_key

_PIECE = 1 << 16  # characters
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_LONGEST_WORD = len("-Infinity")  # a fault this near the end of a piece may be only a cut


def json_rows(
    text: io.TextIOWrapper, name: str, keys: Collection[str], lines: bool
) -> Iterator[Row]:
    """One object a line, a list of objects, or indented objects. `lines` is what the name says."""
    number = 1
    while (first := text.readline(_PIECE)).isspace():
        number += 1
    start = first.strip()
    if start.startswith("[") or start == "{" or not (lines or start.endswith("}")):
        rows = _parse(_split_document(first, text, name), name, 1)
    else:
        if not first.endswith(("\n", "\r")):
            first += text.readline()
        rows = _parse(chain([first], text), name, number)
    for row in rows:
        if (inside := _records_inside(row.cells, keys)) is None:
            yield row
            yield from rows
        else:
            yield from (_row(f"{row.where}, item {n}", item) for n, item in enumerate(inside, 1))


def _parse(texts: Iterable[str], name: str, first_number: int) -> Iterator[Row]:
    for number, text in enumerate(texts, first_number):
        if not text or text.isspace():
            continue
        where = f"{name}, row {number}"
        try:
            value = from_json(text, cache_strings="keys")
        except ValueError as error:
            yield Row(where, {}, f"not JSON: {str(error).replace('line 1 ', '')}")
        else:
            yield _row(where, value)


def _split_document(buffer: str, text: io.TextIOWrapper, name: str) -> Iterator[str]:
    """The text of each record in turn. Streaming parsers refuse the NaN that Python writes."""
    decoder, position, number, depth = json.JSONDecoder(), 0, 1, 0
    while True:
        gap = _BETWEEN_RECORDS.match(buffer, position)[0]  # type: ignore[index]
        position += len(gap)
        depth += gap.count("[") - gap.count("]")
        try:
            _, end = decoder.raw_decode(buffer, position)
        except json.JSONDecodeError as error:
            cut = error.msg.startswith("Unterminated") or error.pos >= len(buffer) - _LONGEST_WORD
            if cut and (more := text.read(max(_PIECE, len(buffer) - position))):
                buffer, position = buffer[position:] + more, 0
                continue
            if position == len(buffer) and not depth:
                return
            cause = (
                "the file ends too soon" if cut else f"{error.msg} at {buffer[error.pos :][:20]!r}"
            )
            raise InputError(f"{name}, row {number}: not JSON: {cause}") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{name}, row {number}: {error}") from None
        yield buffer[position:end]
        position, number = end, number + 1


def _row(where: str, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(where, value)
    return Row(where, {}, f"a record must be a JSON object, not {type(value).__name__}")


def _records_inside(cells: dict[str, Any], keys: Collection[str]) -> list[Any] | None:
    """The records in `{"data": [...]}`, or in `{"claim": {"0": ...}}` as pandas writes a table."""
    known = {
        name: cells[name] for name in cells if name_key(name) in set(keys) - {"id", "language"}
    }
    if any(isinstance(value, str) for value in known.values()):
        return None
    if known and all(isinstance(column, dict) for column in cells.values()):
        index = dict.fromkeys(key for column in cells.values() for key in column)
        if all(key.isdigit() for key in index):
            return [{name: column.get(key) for name, column in cells.items()} for key in index]
    lists = [
        value
        for value in cells.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
        if any(name_key(name) in keys for name in value[0])
    ]
    return lists[0] if len(lists) == 1 else None
