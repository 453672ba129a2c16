"""Rows as records: the texts, id, language and labels that each holds."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from clstance.errors import InputError
from clstance.items import Article, ItemError, Limits, Pair, Task
from clstance.labels import language_code
from clstance.records.fields import cell_text, hoped_for, match_fields, missing_column
from clstance.records.folders import semeval_folders, semeval_label_file
from clstance.records.label_file import FileLabels
from clstance.records.labelling import LABEL_FIELD, ColumnLabels, Spellings
from clstance.records.sources import read_rows
from clstance.records.streams import display_name
from clstance.records.types import Gauge, ReadOptions, Record, Row

TEXT_FIELDS = {"stance": ("claim", "document"), "framing": ("title", "body")}


def read_records(
    path: str | Path,
    task: Task,
    options: ReadOptions | None = None,
    labelled: bool = False,
    gauge: Gauge | None = None,
    texts: Sequence[str] = (),
) -> Iterator[Record]:
    """The records of a file, a folder of articles or standard input (`-`), lazily and in order.

    A fault of the whole file raises `InputError`. So does a bad row when `labelled`; otherwise
    its record carries the error. `texts` reads a file that has only claims, or only documents.
    """
    options, gauge = options or ReadOptions(), gauge or Gauge()
    if labelled and not options.label_file and (folders := semeval_folders(Path(path), options)):
        for folder in folders:
            with_labels = replace(options, label_file=semeval_label_file(folder))
            yield from read_records(folder, task, with_labels, labelled)
        return
    rows = read_rows(path, options, hoped_for(_fields(task, texts, True), options), gauge)
    yield from to_records(rows, display_name(path), task, options, labelled, gauge, texts)


def to_records(
    rows: Iterable[Row],
    name: str,
    task: Task,
    options: ReadOptions | None = None,
    labelled: bool = False,
    gauge: Gauge | None = None,
    texts: Sequence[str] = (),
) -> Iterator[Record]:
    """`read_records` for rows from anywhere, such as a join. `name` is for messages."""
    options, gauge = options or ReadOptions(), gauge or Gauge()
    _check_fields(task, options)
    fields = _fields(task, texts, labelled and not options.label_file)
    matched = match_fields(iter(rows), name, fields, options, gauge)
    records = _records(matched, name, task, options, gauge, texts)
    return _with_labels(records, name, task, options, gauge) if labelled else records


def _fields(task: Task, texts: Sequence[str], labelled: bool) -> list[str]:
    labels = [LABEL_FIELD[task]] if labelled else []
    return [*(texts or TEXT_FIELDS[task]), "id", "language", *labels]


def _check_fields(task: Task, options: ReadOptions) -> None:
    fields = _fields(task, (), labelled=True)
    for field, column in options.columns.items():
        if field not in fields:
            raise InputError(f"--column {field}={column}: the fields are {', '.join(fields)}")


def _check_columns(name: str, texts: Sequence[str], options: ReadOptions, gauge: Gauge) -> None:
    missing = [field for field in texts if field not in gauge.fields]
    if "body" not in texts or len(missing) == 2:
        for field in missing:
            hint = "; `predict` also takes --claim TEXT" if field == "claim" else ""
            raise missing_column(name, "body" if field == "title" else field, gauge, hint)
    # An article needs only one of its texts, but the other may be there under an unknown name.
    elif len(gauge.columns) > len(gauge.fields) and not options.columns.keys() >= set(missing):
        if missing == ["body"]:
            raise missing_column(name, "body", gauge, ", or read titles alone with --column body=")
        options.notify(f"{name} has no title column; --column title=NAME names one")


def _records(
    rows: Iterator[Row],
    name: str,
    task: Task,
    options: ReadOptions,
    gauge: Gauge,
    texts: Sequence[str],
) -> Iterator[Record]:
    first, second = TEXT_FIELDS[task]
    columns = gauge.fields
    for number, (where, cells, fault) in enumerate(rows, 1):
        if number == 1:
            _check_columns(name, texts or TEXT_FIELDS[task], options, gauge)
        values = {field: cells.get(column) for field, column in columns.items()}
        id_, language, one, other = str(number), "", "", ""
        try:
            if values.get("id") is not None:
                id_ = cell_text(values["id"], "id")
            language = _language(cell_text(values.get("language"), "language"))
            if not fault:
                one = cell_text(values.get(first), first)
                other = cell_text(values.get(second), second)
        except InputError as error:
            fault = fault or str(error)
        item = Pair(one, other) if task == "stance" else Article(one, other, language or None)
        problem = ItemError(InputError.code, fault) if fault else None
        yield Record(item, id_, language, None, cells, where, problem)


@lru_cache(1024)
def _language(written: str) -> str:
    return language_code(unicodedata.normalize("NFKC", written).rstrip("."))


def _with_labels(
    records: Iterator[Record], name: str, task: Task, options: ReadOptions, gauge: Gauge
) -> Iterator[Record]:
    spellings, limits = Spellings(task, options), Limits()
    in_file = FileLabels(options.label_file, spellings, options) if options.label_file else None
    in_rows = None
    for record in records:
        if not in_file:
            in_rows = in_rows or ColumnLabels(spellings, name, options, gauge)
        elif "id" not in gauge.fields:
            raise missing_column(name, "id", gauge, ", which --label-file needs")
        try:
            if record.error:
                raise InputError(record.error.message)
            record.item.check(limits)
            if in_file:
                record.labels = in_file.of(record.id)
            elif in_rows:
                record.labels = in_rows.of(record.columns)
        except InputError as error:
            raise type(error)(f"{record.where}: {error}") from None
        yield record
    if in_file:
        in_file.check_all_used()
