"""Any supported file as rows of named cells."""

import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from clstance.errors import InputError
from clstance.records.folders import article_cells, folder_rows
from clstance.records.objects import json_rows
from clstance.records.parquet import parquet_rows
from clstance.records.streams import decoded, display_name, open_bytes
from clstance.records.tables import HEADER_WITHIN, delimited_rows, workbook_rows
from clstance.records.types import Gauge, ReadOptions, Row, name_key

_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_rows(
    path: str | Path,
    options: ReadOptions | None = None,
    names: Collection[str] = (),
    gauge: Gauge | None = None,
) -> Iterator[Row]:
    """The rows of a file, of a folder of articles, or of standard input (`-`), without empty ones.

    `names` are columns that the caller hopes for: they tell a table's header from a title above
    it. Without them the header is the first row.
    """
    options, gauge, name = options or ReadOptions(), gauge or Gauge(), display_name(path)
    keys = {name_key(column) for column in names} - {""}
    if Path(path).is_dir():
        yield from folder_rows(Path(path), options, keys, gauge)
        return
    with open_bytes(path, gauge) as file:
        start = file.peek(8)
        if start.startswith(b"PAR1"):
            yield from parquet_rows(_seekable(file), name, gauge)
        elif start.startswith(_WORKBOOK_MAGIC):
            yield from workbook_rows(_seekable(file), name, options, keys, gauge)
        elif start.startswith((b"%PDF", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"ARROW1")):
            raise InputError(f"{name} is not CSV, TSV, JSON, Parquet or Excel, plain or gzipped")
        else:
            opens_json = start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"["))
            with decoded(file, name, options) as text:
                yield from _text_rows(text, name, opens_json, options, keys, gauge)


def _text_rows(
    text: io.TextIOWrapper,
    name: str,
    opens_json: bool,
    options: ReadOptions,
    keys: set[str],
    gauge: Gauge,
) -> Iterator[Row]:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if "json" in suffix or (opens_json and suffix not in (".csv", ".tsv")):
        return json_rows(text, name, keys, lines=suffix in (".jsonl", ".ndjson"))
    gauge.typed = True
    head = list(islice(text, HEADER_WITHIN))
    # Excel's "Unicode text" is a table with the same extension as an article.
    if suffix == ".txt" and keys and head and not _is_table(head, keys):
        options.notify(f"{name} has no header: reading it as one article")
        cells = article_cells("".join(head) + text.read(), keys)
        return iter([Row(name, {"id": Path(name).stem, **cells})])
    return delimited_rows(head, text, name, options, keys, tabs=suffix == ".tsv")


def _is_table(head: list[str], keys: set[str]) -> bool:
    named = any(name_key(cell) in keys for cell in re.split("[,;|]", head[0]))
    return named or any("\t" in line.strip() for line in head)


def _seekable(file: io.BufferedReader) -> io.BufferedIOBase:
    """Parquet and Excel keep their index at the end, so a pipe has to be read whole."""
    return file if file.seekable() else io.BytesIO(file.read())
