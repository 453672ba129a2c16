"""Any supported file as rows of named cells."""

import io
from collections.abc import Collection, Iterator
from pathlib import Path

from clstance.errors import InputError
from clstance.records.folders import folder_rows
from clstance.records.objects import json_rows, parquet_rows
from clstance.records.streams import decoded, display_name, open_bytes
from clstance.records.tables import delimited_rows, workbook_rows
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
        yield from folder_rows(Path(path), options, "title" not in keys, gauge)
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
            suffix = Path(str(path).lower().removesuffix(".gz")).suffix
            opens_json = start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"["))
            is_table = suffix in (".csv", ".tsv") or not (opens_json or "json" in suffix)
            with decoded(file, name, options) as text:
                if is_table:
                    gauge.typed = True
                    yield from delimited_rows(text, name, options, keys, suffix == ".tsv")
                else:
                    yield from json_rows(text, name, keys)


def _seekable(file: io.BufferedReader) -> io.BufferedIOBase:
    """Parquet and Excel keep their index at the end, so a pipe has to be read whole."""
    return file if file.seekable() else io.BytesIO(file.read())
