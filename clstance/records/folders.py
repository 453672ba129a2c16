"""Folders of `.txt` articles, the layout of SemEval-2023 Task 3 among them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clstance.errors import InputError
from clstance.records.streams import decoded, open_bytes
from clstance.records.types import Gauge, ReadOptions, Row

_SEMEVAL = "-articles-subtask-2"


def semeval_folders(root: Path, options: ReadOptions) -> list[Path]:
    """One split's article folders, given one of them, a language's folder, or a folder above."""
    if root.resolve().name.endswith(_SEMEVAL):
        return [root.resolve()]
    found = sorted(
        folder for depth in ("", "*/", "*/*/") for folder in root.glob(f"{depth}*{_SEMEVAL}")
    )
    splits = sorted({folder.name.removesuffix(_SEMEVAL) for folder in found})
    if found and options.split not in splits and (options.split or len(splits) > 1):
        raise InputError(f"{root} has the splits {', '.join(splits)}: choose one with --split NAME")
    return [
        folder for folder in found if folder.name.removesuffix(_SEMEVAL) == options.split
    ] or found


def semeval_label_file(folder: Path) -> Path:
    return folder.with_name(folder.name.removesuffix(_SEMEVAL) + "-labels-subtask-2.txt")


def article_files(root: Path, options: ReadOptions) -> list[Path]:
    """Every article below `root`, with `2.txt` before `10.txt`."""
    files = [
        file
        for folder in semeval_folders(root, options) or [root]
        for file in folder.rglob("*")
        if file.is_file() and not any(part[0] == "." for part in file.relative_to(folder).parts)
    ]
    label_file = options.label_file.resolve() if options.label_file else None
    if label_file:
        files = [f for f in files if f.name != label_file.name or f.resolve() != label_file]
    articles = [file for file in files if file.suffix.lower() == ".txt"]
    if not articles:
        raise InputError(f"{root} is a folder with no .txt articles: name a file in it instead")
    if len(articles) < len(files):
        options.notify(f"{root}: skipping {len(files) - len(articles)} files that are not .txt")
    return sorted(articles, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def folder_rows(root: Path, options: ReadOptions, whole: bool, gauge: Gauge) -> Iterator[Row]:
    """A row for each file: one `document` if `whole`, or else its first line and the rest."""
    files, done = article_files(root, options), 0
    gauge.fraction = lambda: done / len(files)
    for file in files:
        done += 1
        cells = _describe(file, root)
        try:
            with open_bytes(file, Gauge()) as raw, decoded(raw, "the file", options) as text:
                content = text.read()
        except InputError as error:
            yield Row(str(file), cells, str(error))
            continue
        if whole:
            cells["document"] = content
        else:
            title, _, body = re.sub(r"\r\n?", "\n", content).strip().partition("\n")
            # A file of one paragraph has no title.
            cells["title"], cells["body"] = (title.strip(), body.strip()) if body else ("", title)
        yield Row(str(file), cells)


def _describe(file: Path, root: Path) -> dict[str, Any]:
    if file.parent.name.endswith(_SEMEVAL):
        language = file.resolve().parent.parent.name
        return {"id": file.stem.removeprefix("article"), "language": language}
    relative = file.relative_to(root)
    cells = {"id": relative.with_suffix("").as_posix()}
    if len(relative.parts) > 1:
        cells["folder"] = relative.parent.as_posix()
    return cells
