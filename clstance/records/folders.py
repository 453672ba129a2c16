"""Folders of `.txt` articles, the layout of SemEval-2023 Task 3 among them."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from clstance.errors import InputError
from clstance.records.streams import decoded, display_name, open_bytes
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


def folder_rows(
    root: Path, options: ReadOptions, keys: Collection[str], gauge: Gauge
) -> Iterator[Row]:
    files, done = article_files(root, options), 0
    gauge.fraction = lambda: done / len(files)
    for file in files:
        done += 1
        try:
            with open_bytes(file, Gauge()) as raw, decoded(raw, "the file", options) as text:
                content, fault = text.read(), None
        except InputError as error:
            content, fault = "", str(error)
        yield Row(display_name(file), _describe(file, root) | article_cells(content, keys), fault)


def article_cells(content: str, keys: Collection[str]) -> dict[str, str]:
    """The whole text, or its first line and the rest if the caller hopes for a title."""
    if "title" not in keys:
        return {"document": content}
    title, _, body = re.sub(r"\r\n?", "\n", content).strip().partition("\n")
    # A file of one line has no title.
    return {"title": title.strip(), "body": body.strip()} if body else {"title": "", "body": title}


def _describe(file: Path, root: Path) -> dict[str, Any]:
    if file.parent.name.endswith(_SEMEVAL):
        language = file.resolve().parent.parent.name
        return {"id": file.stem.removeprefix("article"), "language": language}
    relative = Path(display_name(file.relative_to(root)))
    cells = {"id": relative.with_suffix("").as_posix()}
    if len(relative.parts) > 1:
        cells["folder"] = relative.parent.as_posix()
    return cells
