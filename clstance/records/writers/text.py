"""JSON Lines, JSON, CSV, TSV and SemEval submissions."""

import gzip
import re
from collections.abc import Iterator
from itertools import chain, starmap
from pathlib import Path
from typing import IO, Any

from clstance.errors import InputError
from clstance.records.layout import Layout, Scored, as_text, labels_of
from clstance.records.types import Record
from clstance.records.writers.base import About, Writer

_FORMULA = re.compile(r"\s*(?![+-][\d.,]+\Z)[=+\-@＝＋－＠]")


class _TextWriter(Writer):
    def _open(self, draft: Path, mode: str, **text_options: Any) -> IO[Any]:
        if self.suffix.endswith(".gz"):
            return gzip.open(draft, mode, compresslevel=3, **text_options)  # type: ignore[return-value]
        return open(draft, mode, 1 << 18, **text_options)


class JsonLinesWriter(_TextWriter):
    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        with self._open(draft, "wb") as file:
            file.writelines(layout.json_line(record, answer) for record, answer in scored)


class JsonWriter(_TextWriter):
    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        with self._open(draft, "wb") as file:
            file.write(b"[")
            for number, (record, answer) in enumerate(scored):
                file.write((b",\n" if number else b"\n") + layout.json_line(record, answer)[:-1])
            file.write(b"\n]\n")


class CsvWriter(_TextWriter):
    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        header, cells = layout.table(about.labels)
        # Without the byte-order mark, Excel reads UTF-8 as the system's code page.
        with self._open(draft, "wt", encoding="utf-8-sig", newline="") as file:
            join = ("\t" if ".tsv" in self.suffix else ",").join
            rows = chain([header], starmap(cells, scored))
            file.writelines(join(map(_cell, row)) + "\r\n" for row in rows)


def _cell(value: Any) -> str:
    """Text is always quoted, which is several times faster than `csv.writer` on long cells."""
    if isinstance(value, int | float) and value == value:
        return str(value)
    text = as_text(value)
    if _FORMULA.match(text):  # a spreadsheet would run it
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if text else ""


class SubmissionWriter(Writer):
    """`ID<TAB>Frame,Frame`, as SemEval-2023 Task 3 takes it: one language in a file."""

    def survey(self, records: Iterator[Record], layout: Layout) -> None:
        if layout.task != "framing":
            raise InputError(f"--output {self.path}: .txt is for frames only; use .jsonl or .csv")
        for record in records:
            if re.search(r"[\t\r\n]", record.id):
                raise InputError(f"{record.where}: an id in {self.path} cannot hold {record.id!r}")

    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        with open(draft, "w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{r.id}\t{','.join(labels_of(answer))}\n" for r, answer in scored)
