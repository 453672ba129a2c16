"""Which column holds which field."""

from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from clstance.errors import InputError
from clstance.labels import FRAMES
from clstance.records.types import Gauge, ReadOptions, Row, is_blank, name_key

_BODY = ("text", "content", "article", "articlebody", "articletext", "bodytext", "fulltext")
# Used only when no column has the field's own name, and only one has any of these.
OTHER_NAMES = {
    "id": (),
    "language": ("lang",),
    "claim": ("headline", "statement", "claimtext", "claims"),
    "document": ("body", "doc", "documenttext", "documents", *_BODY),
    "stance": ("label", "labels", "stancelabel"),
    "title": ("headline", "heading", "articletitle"),
    "body": ("document", *_BODY),
    "frames": ("frame", "label", "labels"),
}
_FIRST_ROWS = 100  # JSON objects may each leave out keys, so several are looked at together


def hoped_for(fields: Collection[str], options: ReadOptions) -> list[str]:
    """The names that may stand in the header of a file with these fields."""
    names = [name for field in fields for name in (field, *OTHER_NAMES[field])]
    return [*names, *options.columns.values(), *(FRAMES if "frames" in fields else ())]


def match_fields(
    rows: Iterator[Row], name: str, fields: Collection[str], options: ReadOptions, gauge: Gauge
) -> Iterator[Row]:
    """Pass the rows on, with `gauge.columns` and `gauge.fields` up to date for each."""
    head = list(islice(rows, _FIRST_ROWS))
    if not head:
        raise InputError(f"{name} has no records")
    gauge.columns.update((column, None) for row in head for column in row.cells)
    if not gauge.columns:
        head[0].checked()
    for field, wanted in options.columns.items():
        if field in fields and wanted and not (field == "frames" and "," in wanted):
            gauge.fields[field] = find_column(wanted, gauge.columns, name, f"--column {field}=")
    _match_by_name(gauge.columns, name, fields, options, gauge)
    known = gauge.columns.keys()
    for row in chain(head, rows):
        if not row.cells.keys() <= known:
            new = {column: None for column in row.cells if column not in known}
            gauge.columns.update(new)
            _match_by_name(new, row.where, fields, options, gauge)
        yield row


def find_column(wanted: str, columns: Collection[str], name: str, flag: str) -> str:
    """The column that a user means by `wanted`."""
    if wanted in columns:
        return wanted
    alike = [column for column in columns if name_key(column) == name_key(wanted)]
    if len(alike) != 1:
        raise InputError(f"{flag}{wanted}: {name} has no such column; it has {listing(columns)}")
    return alike[0]


def _match_by_name(
    columns: Collection[str], name: str, fields: Collection[str], options: ReadOptions, gauge: Gauge
) -> None:
    for field in fields:
        if field in gauge.fields or field in options.columns:
            continue
        free = {c: name_key(c) for c in columns if c not in gauge.fields.values()}
        found = [column for column, key in free.items() if key == field]
        found = found or [column for column, key in free.items() if key in OTHER_NAMES[field]]
        if len(found) > 1:
            raise InputError(
                f"{name}: the {field} could be any of {listing(found)}: "
                f"choose one with --column {field}=NAME"
            )
        if found:
            gauge.fields[field] = found[0]


def missing_column(name: str, field: str, gauge: Gauge, other_cure: str = "") -> InputError:
    return InputError(
        f"{name} has no {field} column among {listing(gauge.columns)}: "
        f"name it with --column {field}=NAME{other_cure}"
    )


def listing(columns: Collection[str]) -> str:
    shown = ", ".join(repr(column[:40]) for column in islice(columns, 20))
    return shown + (", ..." if len(columns) > 20 else "")


def cell_text(value: Any, field: str) -> str:
    """A cell as text. Spreadsheets and JSON writers turn a text such as 2024 into a number."""
    if isinstance(value, str):
        return value
    if is_blank(value):
        return ""
    if isinstance(value, list | dict | bytes):
        raise InputError(f"the {field} must be text, not {type(value).__name__}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
