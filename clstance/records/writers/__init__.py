"""Scored records as files, in the format that a name's extension asks for."""

from pathlib import Path

from clstance.errors import InputError
from clstance.records.writers.base import Writer
from clstance.records.writers.excel import ExcelWriter
from clstance.records.writers.parquet import ParquetWriter
from clstance.records.writers.report import ReportWriter
from clstance.records.writers.text import CsvWriter, JsonLinesWriter, JsonWriter, SubmissionWriter

__all__ = ["Writer", "writer_for"]

_TEXT = {".jsonl": JsonLinesWriter, ".json": JsonWriter, ".csv": CsvWriter, ".tsv": CsvWriter}
_WRITERS = {
    **_TEXT,
    **{f"{suffix}.gz": writer for suffix, writer in _TEXT.items()},
    ".parquet": ParquetWriter,
    ".xlsx": ExcelWriter,
    ".html": ReportWriter,
    ".txt": SubmissionWriter,
}


def writer_for(path: Path, by: str | None = None) -> Writer:
    for suffix, writer in _WRITERS.items():
        if path.name.lower().endswith(suffix):
            return ReportWriter(path, suffix, by) if suffix == ".html" else writer(path, suffix)
    known = ", ".join(suffix for suffix in _WRITERS if not suffix.endswith(".gz"))
    raise InputError(f"--output {path}: the name must end in one of {known}")
