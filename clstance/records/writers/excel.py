"""Excel workbooks, in which text is never a formula and never cut short."""

import datetime
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clstance.errors import LimitError
from clstance.records.layout import Layout, Scored, as_text
from clstance.records.types import Record
from clstance.records.writers.base import About, Writer

MAX_ROWS, MAX_COLUMNS, MAX_CELL = 1_048_575, 16_384, 32_767
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DATE_FORMATS = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss"}
_CURE = "write .csv, .jsonl or .parquet instead"


class ExcelWriter(Writer):
    def survey(self, records: Iterator[Record], layout: Layout) -> None:
        for number, record in enumerate(records, 1):
            if number > MAX_ROWS:
                raise LimitError(f"an Excel sheet holds at most {MAX_ROWS:,} rows: {_CURE}")
            for column in layout.kept:
                text = as_text(record.columns.get(column))
                _check_length(text, record.where, column)
                if control := _CONTROL.search(text):
                    raise LimitError(
                        f"{record.where}: {column!r} has the control character "
                        f"U+{ord(control[0]):04X}, which Excel cannot show: {_CURE}"
                    )
        self._check_width(len(layout.kept) + 1)

    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        import xlsxwriter

        header, cells = layout.table(about.labels)
        self._check_width(len(header))
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": str(draft.parent)}
        with open(draft, "wb") as file, xlsxwriter.Workbook(file, options) as book:
            sheet = book.add_worksheet("Results")
            dates = {kind: book.add_format({"num_format": f}) for kind, f in _DATE_FORMATS.items()}
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(header) - 1, 20)
            sheet.set_row(0, None, book.add_format({"bold": True}))
            for column, name in enumerate(header):
                _write_text(sheet, 0, column, name)
            row = 0
            for row, (record, answer) in enumerate(scored, 1):
                for column, value in enumerate(cells(record, answer)):
                    if not _write_typed(sheet, row, column, value, dates):
                        _check_length(text := as_text(value), record.where, header[column])
                        _write_text(sheet, row, column, text)
            sheet.autofilter(0, 0, row, len(header) - 1)

    def _check_width(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise LimitError(f"an Excel sheet holds at most {MAX_COLUMNS:,} columns: {_CURE}")


def _check_length(text: str, where: str, column: str) -> None:
    # Excel counts UTF-16 units, of which a character has one or two.
    if len(text) > MAX_CELL // 2 and (units := len(text.encode("utf-16-le")) // 2) > MAX_CELL:
        raise LimitError(
            f"{where}: {column!r} has {units:,} characters and an Excel cell holds {MAX_CELL:,}: "
            f"{_CURE}, or leave the long texts out with --drop-text"
        )


def _write_typed(sheet: Any, row: int, column: int, value: Any, dates: dict[Any, Any]) -> bool:
    """Write a number, truth value or date, if Excel can hold it exactly."""
    kind = type(value)
    if kind is bool:
        sheet.write_boolean(row, column, value)
    elif (kind is float and math.isfinite(value)) or (kind is int and abs(value) < 10**15):
        sheet.write_number(row, column, value)
    elif kind in dates and value.year > 1900 and not getattr(value, "tzinfo", None):
        sheet.write_datetime(row, column, value, dates[kind])
    else:
        return False
    return True


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take it for its own markup, and write it unescaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text)
