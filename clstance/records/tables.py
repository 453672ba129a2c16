"""CSV, TSV and spreadsheets: finding the header, and naming the cells below it."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

from clstance.errors import InputError
from clstance.records.types import Gauge, ReadOptions, Row, is_blank, name_key

HEADER_WITHIN = 50  # rows
_LONGEST_CELL = 1 << 26  # far past any limit on texts, yet an unclosed quote cannot fill memory
_NO_QUOTES = "double the quotes inside a quoted cell, or pass --no-quotes if quotes are only text"

Cells = Sequence[Any]


def delimited_rows(
    head: list[str],
    rest: Iterator[str],
    name: str,
    options: ReadOptions,
    keys: Collection[str],
    tabs: bool,
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    dialect: dict[str, Any] = {"quoting": csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE}

    def rows_with(separator: str) -> list[list[str]]:
        try:
            return list(csv.reader(head, delimiter=separator, **dialect))
        except csv.Error as error:
            raise InputError(f"{name} is not a table: {error}") from None

    tried = {separator: rows_with(separator) for separator in ("\t,;|" if tabs else ",;\t|")}
    separator = max(tried, key=lambda separator: _find_header(tried[separator], keys)[0])
    _, top = _find_header(tried[separator], keys)
    if top is None:
        return
    header = tried[separator][top]
    if len(header) == 1:
        separator = "\x1f"  # none: with one column, commas and semicolons are text
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    dialect |= {"delimiter": separator, "skipinitialspace": spaced}
    lines = chain(head, rest)
    # A title may hold any quotes, so strictness starts below the header.
    *above, header = islice(csv.reader(lines, **dialect), top + 1)
    below = _split(csv.reader(lines, strict=True, **dialect), name, top + 2)
    yield from _name_cells(above, header, below, name, options)


def _split(reader: Any, name: str, number: int) -> Iterator[Cells | str]:
    """Each row's cells, or what is wrong with the row."""
    while True:
        line = reader.line_num
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error:
            fault = f"a quote opens a cell but does not end it: {_NO_QUOTES}"
            if reader.line_num > line + 1:  # the cell may have swallowed other rows
                raise InputError(f"{name}, row {number}: {fault}") from None
            yield fault
        number += 1


def workbook_rows(
    file: io.BufferedIOBase, name: str, options: ReadOptions, keys: Collection[str], gauge: Gauge
) -> Iterator[Row]:
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        visible = calamine.SheetVisibleEnum.Visible
        titles = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        if options.sheet is not None:
            if options.sheet not in book.sheet_names:
                raise InputError(f"{name} has no sheet {options.sheet!r}: it has {titles}")
            titles = [options.sheet]
        sheets = [_open_sheet(book, title) for title in titles]
    except calamine.CalamineError as error:
        raise InputError(f"{name} cannot be opened as a workbook: {error}") from None
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        return
    sheet, top = _choose_sheet(sheets, name, keys)
    if len(sheets) > 1:
        options.notify(f"{name}: reading the sheet {sheet.name!r} only; --sheet picks another")
    rows = _sheet_cells(sheet, gauge)
    *above, header = islice(rows, top + 1)
    yield from _name_cells(above, header, rows, name, options)


def _open_sheet(book: Any, title: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _choose_sheet(sheets: list[Any], name: str, keys: Collection[str]) -> tuple[Any, int]:
    """The one sheet that has the columns, and its header's index."""
    heads = [list(islice(_sheet_cells(sheet, Gauge()), HEADER_WITHIN)) for sheet in sheets]
    found = [_find_header(head, keys) for head in heads]
    enough = min(2, max(known for (known, _), _ in found))
    fitting = [index for index, ((known, _), _) in enumerate(found) if known >= enough]
    if len(fitting) > 1:
        titles = ", ".join(repr(sheets[index].name) for index in fitting)
        raise InputError(f"{name} has the sheets {titles}: choose one with --sheet NAME")
    return sheets[fitting[0]], found[fitting[0]][1] or 0


def _sheet_cells(sheet: Any, gauge: Gauge) -> Iterator[Cells]:
    """Rows as a person sees them: 7 for 7.0, and a cell merged downwards in each of its rows."""
    left = sheet.start[1]
    merged_up = {
        (row, column - left)
        for (first, column), (last, _) in sheet.merged_cell_ranges or ()
        for row in range(first + 1, min(last, sheet.end[0]) + 1)
    }
    index = 0
    gauge.fraction = lambda: (index + 1) / (sheet.end[0] + 1)
    cells: list[Any] = []
    for index, values in enumerate(sheet.iter_rows()):
        cells = [
            cells[column] if (index, column) in merged_up else _whole(value)
            for column, value in enumerate(values)
        ]
        yield cells


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _find_header(
    rows: Sequence[Cells], keys: Collection[str]
) -> tuple[tuple[int, int], int | None]:
    """How good the best header is, and its index: the first row with the most hoped-for names."""
    best, top = (0, 0), None
    for index, row in enumerate(rows):
        names = [str(cell) for cell in row if not is_blank(cell)]
        known = len({key for name in names if len(name) < 200 and (key := name_key(name)) in keys})
        # Width alone tells a header only from a title, which has one cell.
        wider = len(names) > best[1] and (top is None or (best[1] == 1 and not best[0] and keys))
        # "Title, Spring export" names a column by chance, but an empty row sets it apart.
        apart = known and top is not None and all(map(is_blank, rows[top + 1]))
        if known > best[0] or (known == best[0] and (wider or (apart and len(names) >= best[1]))):
            best, top = (known, len(names)), index
    return best, top


def _name_cells(
    above: Sequence[Cells],
    header: Cells,
    below: Iterable[Cells | str],
    name: str,
    options: ReadOptions,
) -> Iterator[Row]:
    if not all(is_blank(cell) for row in above for cell in row):
        options.notify(f"{name}: the header is row {len(above) + 1}; skipping what is above it")
    names = _distinct_names(header)
    unnamed = [column for column, cell in zip(names, header, strict=True) if is_blank(cell)]
    named_width = 1 + max((i for i, cell in enumerate(header) if not is_blank(cell)), default=0)
    widths: range | None = None
    for number, cells in enumerate(below, len(above) + 2):
        where = f"{name}, row {number}"
        if isinstance(cells, str):
            yield Row(where, {}, cells)
        elif all(map(is_blank, cells)):
            continue
        elif cells == header:
            options.notify(f"{where} repeats the header; skipping it")
        else:
            if widths is None:  # some programs end each row but the header with a separator
                padded = len(cells) == len(names) + 1 and is_blank(cells[-1])
                widths = range(named_width, len(names) + padded + 1)
            row = dict(zip(names, chain(cells, repeat("")), strict=False))
            for column in unnamed:
                if is_blank(row.get(column)):
                    row.pop(column, None)
            fits = len(cells) in widths and (len(cells) <= len(names) or is_blank(cells[-1]))
            yield Row(where, row, None if fits else _width_fault(len(cells), len(names)))


def _width_fault(cells: int, columns: int) -> str:
    cure = "add the missing separators, and put quotes around a text that has line breaks"
    if cells > columns:
        cure = "put quotes around a text that holds the separator"
    return f"the header has {columns} cells and this row has {cells}: {cure}"


def _distinct_names(header: Cells) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = str(cell).strip().lstrip("\ufeff") or f"column {position}"
        names[f"{name} ({position})" if name in names else name] = None
    return list(names)
