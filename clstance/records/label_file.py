"""Gold labels in a second file, with or without a header."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from clstance.errors import InputError
from clstance.records.fields import cell_text, hoped_for, match_fields
from clstance.records.labelling import LABEL_FIELD, ColumnLabels, Labels, Spellings
from clstance.records.sources import read_rows
from clstance.records.streams import decoded, open_bytes
from clstance.records.types import Gauge, ReadOptions, Row, name_key

_FILE_KEYS = ("file", "filename", "name", "articleid", "article", "path")


class FileLabels:
    """Labels in a second file, keyed by id or file name. Each side must match the other."""

    def __init__(self, path: Path, spellings: Spellings, options: ReadOptions) -> None:
        self._path = path
        self._labels: dict[str, Labels] = {}
        self._unused: dict[str, str] = {}
        for where, id_, labels in _keyed_labels(path, spellings, options):
            if set(self._labels.setdefault(_id_key(id_), labels)) != set(labels):
                raise InputError(f"{where}: the id {id_!r} already has other labels")
            self._unused[_id_key(id_)] = f"{where}: no record has the id {id_!r}"

    def of(self, id_: str) -> Labels:
        for key in _id_key(id_), _id_key(id_.rpartition("/")[2]):
            if key in self._labels:
                self._unused.pop(key, None)
                return self._labels[key]
        raise InputError(f"{self._path} has no labels for the id {id_!r}")

    def check_all_used(self) -> None:
        for message in self._unused.values():
            raise InputError(message)


def _id_key(id_: str) -> str:
    """`article12.txt`, `article12` and `12` name one article."""
    id_ = unicodedata.normalize("NFC", id_.strip().replace("\\", "/"))
    return re.sub(r"(?i)^(\./)?(article(?=\d))?|\.txt$", "", id_)


def _keyed_labels(
    path: Path, spellings: Spellings, options: ReadOptions
) -> Iterator[tuple[str, str, Labels]]:
    field = LABEL_FIELD[spellings.task]
    columns = {field: options.columns[field]} if field in options.columns else {}
    own = ReadOptions(columns, options.labels, encoding=options.encoding, quiet=options.quiet)
    names, gauge = [*hoped_for(("id", field), options), *_FILE_KEYS], Gauge()
    first = next(read_rows(path, own, names), None)
    keys = name_key(options.columns.get("id", "id")), "id", *_FILE_KEYS
    id_columns = [c for key in keys for c in (first.cells if first else ()) if name_key(c) == key]
    if id_columns:
        rows = match_fields(read_rows(path, own, names), str(path), [field], own, gauge)
    else:
        rows, gauge.fields, id_columns = _headerless_rows(path, own), {field: "labels"}, ["id"]
    labels = None
    for row in rows:
        cells = row.checked()
        labels = labels or ColumnLabels(spellings, str(path), own, gauge)
        try:
            yield row.where, cell_text(cells.get(id_columns[0]), "id"), labels.of(cells)
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None


def _headerless_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Lines of an id, a separator and the labels, as SemEval writes them."""
    with open_bytes(path, Gauge()) as raw, decoded(raw, str(path), options) as text:
        for number, line in enumerate(text, 1):
            if line.strip():
                id_, *labels = re.split(r"\t" if "\t" in line else "[,;]", line, maxsplit=1)
                cells = {"id": id_.strip(' "\r\n'), "labels": "".join(labels).strip(' "\r\n')}
                yield Row(f"{path}, row {number}", cells)
