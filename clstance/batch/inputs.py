"""What a job scores: a file, texts typed on the command line, or claims against documents."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clstance.errors import InputError
from clstance.items import Pair, Task
from clstance.records import Gauge, ReadOptions, Record, Row, read_records, to_records
from clstance.records.folders import article_files
from clstance.records.layout import free_name
from clstance.records.streams import decoded, display_name, is_pipe, open_bytes
from clstance.records.types import name_key

KeepCopy = Callable[[Path], Path]


class Input(ABC):
    """Records that can be read any number of times, in this process or another."""

    name: str

    @abstractmethod
    def records(self, gauge: Gauge, quiet: bool = True) -> Iterator[Record]: ...

    def files(self) -> list[Path]:
        """With `repr`, these files' content decides the records."""
        return []

    def rereadable(self, keep_copy: KeepCopy) -> "Input":
        """The same input, with a copy in place of each pipe."""
        return self


@dataclass
class FileInput(Input):
    path: Path
    task: Task
    options: ReadOptions = ReadOptions()  # noqa: RUF009 (frozen)
    texts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.name = Path(display_name(self.path)).name or str(self.path)

    def records(self, gauge: Gauge, quiet: bool = True) -> Iterator[Record]:
        options = replace(self.options, quiet=quiet)
        return read_records(self.path, self.task, options, gauge=gauge, texts=self.texts)

    def files(self) -> list[Path]:
        if self.path.is_dir():
            return article_files(self.path, replace(self.options, quiet=True))
        return [self.path]

    def rereadable(self, keep_copy: KeepCopy) -> Input:
        return replace(self, path=keep_copy(self.path)) if is_pipe(self.path) else self


@dataclass
class TypedInput(Input):
    rows: list[dict[str, Any]]
    task: Task
    texts: tuple[str, ...] = ()
    name: str = "the command line"

    def __post_init__(self) -> None:
        for field, text in (cell for row in self.rows for cell in row.items()):
            if re.search(r"[\ud800-\udfff]", text or ""):
                raise InputError(f"--{field} has bytes that are not text: use a UTF-8 locale")

    @classmethod
    def of_lines(cls, path: Path, options: ReadOptions) -> "TypedInput":
        """A text file with one claim a line."""
        with open_bytes(path, Gauge()) as raw, decoded(raw, str(path), options) as text:
            rows = [{"claim": line.strip()} for line in text if not line.isspace()]
        if rows and name_key(rows[0]["claim"]) in ("claim", "claims"):
            del rows[0]  # a header
        return cls(rows, "stance", ("claim",), display_name(path))

    def records(self, gauge: Gauge, quiet: bool = True) -> Iterator[Record]:
        gauge.fraction = lambda: 1.0
        rows = (Row(self.name, cells) for cells in self.rows)
        return to_records(rows, self.name, self.task, gauge=gauge, texts=self.texts)


@dataclass
class CrossInput(Input):
    """Each document with every claim in turn. The claims are held in memory, the documents not."""

    claims: Input
    documents: Input

    def __post_init__(self) -> None:
        self.name = self.documents.name

    def files(self) -> list[Path]:
        return [*self.claims.files(), *self.documents.files()]

    def rereadable(self, keep_copy: KeepCopy) -> Input:
        return CrossInput(self.claims.rereadable(keep_copy), self.documents.rereadable(keep_copy))

    def claim_texts(self) -> list[str]:
        return [claim.item[0] for claim, _ in self._claims]

    def records(self, gauge: Gauge, quiet: bool = True) -> Iterator[Record]:
        claims = self._claims
        ours = dict.fromkeys(name for _, columns in claims for name in columns)
        ours |= {"document_id": None}
        theirs, names = Gauge(), dict[str, str]()
        gauge.fraction = lambda: theirs.fraction()
        gauge.columns.update(ours)
        for document in self.documents.records(theirs, quiet):
            if len(names) < len(theirs.columns):
                for column in theirs.columns:
                    name = free_name(column, "document_", ["id", *ours])
                    is_id = column == theirs.fields.get("id")
                    names[column] = "document_id" if is_id else name
                gauge.columns.update(dict.fromkeys(names.values()))
                gauge.fields.update(claim="claim", document=names[theirs.fields["document"]])
            columns = {names[column]: value for column, value in document.columns.items()}
            columns["document_id"] = document.id
            for claim, claim_columns in claims:
                yield Record(
                    Pair(claim.item[0], document.item[1]),
                    f"{claim.id}/{document.id}",
                    document.language,
                    None,
                    claim_columns | columns,
                    document.where,
                    document.error,
                )

    @cached_property
    def _claims(self) -> list[tuple[Record, dict[str, Any]]]:
        """A bad claim would spoil a row of every document, so it stops the job."""
        gauge, claims = Gauge(), []
        for claim in self.claims.records(gauge, quiet=False):
            if claim.error or not claim.item[0].strip():
                fault = claim.error.message if claim.error else "the claim is empty"
                raise InputError(f"{claim.where}: {fault}")
            columns = {"claim_id": claim.id, "claim": claim.item[0]}
            for column, value in claim.columns.items():
                if column not in (gauge.fields["claim"], gauge.fields.get("id")):
                    columns[free_name(f"claim_{column}", "claim_", columns)] = value
            claims.append((claim, columns))
        return claims
