"""DATA arguments as examples: users' own files, and the public corpora in their own layouts."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from clstance.errors import InputError
from clstance.items import Task
from clstance.labels import FRAMES, UNRELATED
from clstance.records import ReadOptions, Record, Row, read_records, read_rows, to_records
from clstance.records.fields import cell_text
from clstance.records.types import name_key
from clstance_training.examples import Example

Role = Literal["train", "dev", "test"]

_PLAIN = ReadOptions(quiet=True)
_BALY_FOLDS = "train_test_splits.txt"
# The file that a corpus's folder stands for, by task and role.
_SPLIT_FILES: dict[Task, tuple[str, ...]] = {
    "stance": ("*{}_stances.csv", "*_stances_{}.csv", "claims-{}.jsonl", "{}.csv"),
    "framing": ("articles-{}.jsonl", "frames_recsys_{}.csv"),
}


def read_examples(
    data: Iterable[str | Path], task: Task, role: Role = "train", options: ReadOptions | None = None
) -> list[Example]:
    """The examples of files, folders and patterns. `role` picks the split of a corpus's folder."""
    options = options or ReadOptions()
    return [
        _example(record)
        for name in data
        for path in expand(str(name))
        for record in _records(path, task, role, options)
    ]


def expand(name: str) -> list[Path]:
    """A path, or the matches of a pattern that no shell has seen, as in a recipe."""
    path = Path(name).expanduser()
    matches = [] if path.exists() else sorted(glob.glob(str(path)))
    return [Path(match) for match in matches] or [path]


def _records(path: Path, task: Task, role: Role, options: ReadOptions) -> Iterator[Record]:
    if task == "stance" and (path / _BALY_FOLDS).exists():
        return to_records(_baly_rows(path), str(path), task, options, labelled=True)
    if path.is_dir() and not options.label_file:
        path, options = _split_of(path, task, role, options)
    join = _JOINS.get((task, _signature(path, options)))
    if join is None:
        return read_records(path, task, options, labelled=True)
    return to_records(join(path), str(path), task, options, labelled=True)


def _split_of(
    folder: Path, task: Task, role: Role, options: ReadOptions
) -> tuple[Path, ReadOptions]:
    """Never the training split for a held-out role, nor the test split for another."""
    splits = [options.split] if options.split else ["test", "dev"] if role == "test" else [role]
    for split in splits:
        for pattern in _SPLIT_FILES[task]:
            if files := sorted(folder.glob(pattern.format(split))):
                return files[0], options
        labels = f"{split}-labels-subtask-2.txt"
        if any(any(folder.glob(depth + labels)) for depth in ("", "*/", "*/*/")):
            return folder, replace(options, split=split)
    if not any(folder.rglob("*.txt")):
        raise InputError(f"the folder {folder} has no {splits[0]} split; name a file in it instead")
    return folder, options


def _signature(path: Path, options: ReadOptions) -> frozenset[str]:
    """A file's columns, by which a corpus is known wherever it lies and whatever its name."""
    if not path.is_file() or path.suffix not in (".csv", ".jsonl") or options.encoding:
        return frozenset()
    try:
        return frozenset(next(read_rows(path, _PLAIN)).cells)
    except (InputError, StopIteration):
        return frozenset()  # Reading it as a user's file names the fault.


def _example(record: Record) -> Example:
    named = {name_key(column): value for column, value in record.columns.items()}
    try:
        return Example(
            record.item,
            record.labels or (),
            record.language,
            cell_text(named.get("group"), "group").strip(),
            _spans(named.get("evidencespans")),
            columns={"id": record.id, **record.columns},
            where=record.where,
        )
    except InputError as error:
        raise InputError(f"{record.where}: {error}") from None


def _spans(value: Any) -> tuple[tuple[int, int], ...]:
    try:
        pairs = json.loads(value) if isinstance(value, str) and value.strip() else value or ()
        return tuple((int(start), int(end)) for start, end in pairs)
    except (TypeError, ValueError):
        raise InputError(f"evidence_spans is {value!r}; write it as [[start, end], ...]") from None


def _unit_spans(text: str, separator: str, indices: Sequence[int]) -> list[tuple[int, int]]:
    """Where the numbered lines or paragraphs lie in the text."""
    cuts = [(0, 0), *(cut.span() for cut in re.finditer(separator, text)), (len(text), 0)]
    spans = [(before[1], after[0]) for before, after in pairwise(cuts)]
    return [spans[index] for index in indices if 0 <= index < len(spans)]


def _joined(
    path: Path, key: str, other: Path, other_key: str
) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Each row of `path`, with the cells of the row of `other` that it points to."""
    if other == path or not other.is_file():
        raise InputError(f"{path} refers to texts by {key}, and {other.name} is not beside it")
    texts = {row.checked().get(other_key): row.cells for row in read_rows(other, _PLAIN)}
    for row in read_rows(path, _PLAIN):
        if row.checked()[key] not in texts:
            raise InputError(f"{row.where}: {other.name} has no {other_key} {row.cells[key]}")
        yield row, texts[row.cells[key]]


def _fnc_rows(path: Path) -> Iterator[Row]:
    """FNC-1 has a bodies file for each stances file, and ARC one for all of its splits."""
    bodies = path.with_name(path.name.replace("stances", "bodies"))
    others = [*path.parent.glob("*bodies*.csv")]
    if (bodies == path or not bodies.exists()) and len(others) == 1:
        bodies = others[0]
    for row, body in _joined(path, "Body ID", bodies, "Body ID"):
        cells = {
            "claim": row.cells["Headline"],
            "document": body.get("articleBody"),
            "language": "en",
        }
        yield Row(row.where, {**cells, "stance": row.cells["Stance"], "Body ID": body["Body ID"]})


def _opennews_rows(path: Path) -> Iterator[Row]:
    articles = path.with_name(path.name.replace("claims", "articles"))
    for row, article in _joined(path, "article_id", articles, "id"):
        cells = {
            **row.cells,
            "document": article["body"],
            "evidence_spans": _unit_spans(article["body"], "\n\n", row.cells["evidence"]),
            "cross_lingual": row.cells["claim_language"] != article["language"],
        }
        yield Row(row.where, cells | {name: article[name] for name in ("language", "group")})


def _ans_rows(path: Path) -> Iterator[Row]:
    """The second headline is the rewritten one, so it is the claim. `other` pairs two stories."""
    for row in read_rows(path, _PLAIN):
        original, claim, stance = (row.checked()[name] for name in ("s1", "s2", "stance"))
        cells = {"claim": claim, "document": original, "language": "ar"}
        yield Row(row.where, {**cells, "stance": UNRELATED if stance == "other" else stance})


def _framenews_rows(path: Path) -> Iterator[Row]:
    """Only the main frame is given, and code 15 is none of the fourteen."""
    for row in read_rows(path, _PLAIN):
        code = int(row.checked()["primary_code"])
        cells = {"id": row.cells["prompt_id"], "title": "", "body": row.cells["text"]}
        yield Row(row.where, {**cells, "frames": list(FRAMES[code - 1 : code]), "language": "pt"})


def _baly_rows(folder: Path) -> Iterator[Row]:
    """A claim's id and `fact` give its truth away, so they stay out of the texts."""
    for line in filter(str.strip, (folder / _BALY_FOLDS).read_text("utf-8").splitlines()):
        fold, *claim_ids = line.split()
        for claim_id in claim_ids:
            path = folder / "dataset" / f"{claim_id}.json"
            try:
                claim = json.loads(path.read_bytes())
                pairs = [*zip(claim["article"], claim["stance"], claim["rationale"], strict=True)]
            except (OSError, ValueError, KeyError) as error:
                raise InputError(f"cannot read {path}: {error}") from None
            for number, (article, stance, rationale) in enumerate(pairs):
                cells = {
                    "id": f"{claim_id}/{number}",
                    "claim": claim["claim"],
                    "document": article,
                    "stance": stance,
                    "language": "ar",
                    "group": claim_id,
                    "fold": fold.strip("Fold_:"),
                    "evidence_spans": _unit_spans(article, "\n", json.loads(rationale or "[]")),
                }
                yield Row(f"{path}, article {number}", cells)


_JOINS = {
    (task, frozenset(columns.split(","))): join
    for task, columns, join in [
        ("stance", "Headline,Body ID,Stance", _fnc_rows),
        ("stance", "article_id,claim,claim_language,stance,evidence", _opennews_rows),
        ("stance", "s1,s2,stance", _ans_rows),
        ("framing", "prompt_id,text,label,label1,primary_code,primary_code1", _framenews_rows),
    ]
}
