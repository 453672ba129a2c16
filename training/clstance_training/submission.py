"""Submission files for SemEval-2023 Task 3, subtask 2."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from clstance.errors import InputError
from clstance.items import FramingResult
from clstance.records import Record


def check_submission(folder: Path, records: Sequence[Record]) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--submission {folder} already exists; choose another folder")
    for record in records:
        if record.error:
            raise InputError(f"{record.where}: {record.error.message}")
        if not (str(record.columns.get("language", "")).isalpha() and record.id.isalnum()):
            raise InputError(f"{record.where} is not an article in SemEval's layout")


def write_submission(
    folder: Path, records: Sequence[Record], results: Sequence[FramingResult]
) -> list[Path]:
    """One file for each language, under the task's own code for it."""
    lines = defaultdict(list)
    for record, result in zip(records, results, strict=True):
        if result.error:
            raise InputError(f"{record.where}: {result.error.message}")
        path = folder / f"{record.columns['language']}.txt"
        lines[path].append(f"{record.id}\t{','.join(result.frames)}\n")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in lines.items():
        path.write_text("".join(text), "utf-8", newline="\n")
    return [*lines]
