"""Formats whose rows name their own cells: JSON Lines, JSON and Parquet."""

import io
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from pydantic_core import from_json

from clstance.errors import InputError
from clstance.records.types import Gauge, Row, name_key

_PIECE = 1 << 16  # characters


def json_rows(text: io.TextIOWrapper, name: str, keys: Collection[str]) -> Iterator[Row]:
    """One object a line, a list of objects, or indented objects, whatever the file is called."""
    number = 1
    while (first := text.readline(_PIECE)).isspace():
        number += 1
    if first.lstrip().startswith("["):
        rows = _document_rows(first, text, name, "item")
    elif first.strip() == "{":
        rows = _document_rows(first, text, name, "")
    else:
        if not first.endswith(("\n", "\r")):
            first += text.readline()
        rows = _line_rows(chain([first], text), name, number)
    for row in rows:
        if (wrapped := _wrapped_list(row.cells, keys)) is None:
            yield row
            yield from rows
        else:
            yield from (_row(f"{row.where}, item {n}", item) for n, item in enumerate(wrapped, 1))


def _line_rows(lines: Iterator[str], name: str, first_number: int) -> Iterator[Row]:
    for number, line in enumerate(lines, first_number):
        if not line or line.isspace():
            continue
        where = f"{name}, row {number}"
        try:
            value = from_json(line, cache_strings="keys")
        except ValueError as error:
            yield Row(where, {}, f"the line is not JSON: {str(error).replace('line 1 ', '')}")
        else:
            yield _row(where, value)


def _document_rows(first: str, text: io.TextIOWrapper, name: str, prefix: str) -> Iterator[Row]:
    import ijson

    values = ijson.sendable_list()
    parser = ijson.items_coro(values, prefix, use_float=True, multiple_values=True)
    number = 0
    try:
        for piece in chain([first], iter(lambda: text.read(_PIECE), ""), [None]):
            if piece is None:
                parser.close()
            else:
                parser.send(piece.encode())
            for value in values:
                number += 1
                yield _row(f"{name}, row {number}", value)
            values.clear()
    except ijson.JSONError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name}, row {number + len(values) + 1}: not JSON: {cause}") from None


def _row(where: str, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(where, value)
    return Row(where, {}, f"a record must be a JSON object, not {type(value).__name__}")


def _wrapped_list(cells: dict[str, Any], keys: Collection[str]) -> list[Any] | None:
    """The records in `{"data": [...]}`: its only list of objects with hoped-for names."""
    lists = [
        value
        for value in cells.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
        if any(name_key(name) in keys for name in value[0])
    ]
    texts = {name_key(name) for name, value in cells.items() if isinstance(value, str)}
    is_record = any(name in keys for name in texts - {"id", "language"})
    return lists[0] if len(lists) == 1 and not is_record else None


def parquet_rows(file: io.BufferedIOBase, name: str, gauge: Gauge) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        # Without a buffer size, a whole row group is held in memory.
        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        gauge.fraction = lambda: number / max(table.metadata.num_rows, 1)
        gauge.arrow_types = {column.name: column.type for column in table.schema_arrow}
        gauge.typed = True
        for batch in table.iter_batches(1024, use_threads=False):
            for cells in batch.to_pylist():
                number += 1
                yield Row(f"{name}, row {number}", cells)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from None
