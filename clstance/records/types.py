"""What the readers take and give."""

import logging
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from clstance.errors import InputError
from clstance.items import Article, ItemError, Pair


@dataclass(frozen=True)
class ReadOptions:
    """What a user says to settle an ambiguous file. Each field is a command-line option."""

    columns: dict[str, str] = field(default_factory=dict)  # field -> column; "" for none
    labels: dict[str, str] = field(default_factory=dict)  # as written -> what it means
    label_file: Path | None = None
    sheet: str | None = None
    split: str | None = None  # of a SemEval folder
    encoding: str | None = None
    quotes: bool = True
    quiet: bool = False

    def notify(self, message: str) -> None:
        """Say what was skipped or assumed."""
        if not self.quiet:
            logging.getLogger("clstance").warning(message)


class Row(NamedTuple):
    """One row of a file. With an `error`, its cells cannot be trusted."""

    where: str
    cells: dict[str, Any]
    error: str | None = None

    def checked(self) -> dict[str, Any]:
        if self.error:
            raise InputError(f"{self.where}: {self.error}")
        return self.cells


@dataclass(slots=True)
class Record:
    """One thing to score or learn from."""

    item: Pair | Article
    id: str  # the input's own, or else the record's number, from 1
    language: str  # a code such as "es", or "" when none is given
    labels: tuple[str, ...] | None  # one stance, or the frames; None when unlabelled
    columns: dict[str, Any]  # the input's own
    where: str  # "claims.csv, row 7"
    error: ItemError | None = None


@dataclass
class Gauge:
    """What a reader has learnt about its file so far, for progress bars and writers."""

    fraction: Callable[[], float] = lambda: 0.0  # of the file that has been read; 0 if unknown
    columns: dict[str, None] = field(default_factory=dict)  # an ordered set
    fields: dict[str, str] = field(default_factory=dict)  # field -> column
    arrow_types: dict[str, Any] = field(default_factory=dict)  # a Parquet file's own
    typed: bool = False  # whether each column is sure to be text, or of its `arrow_types` entry


def name_key(name: str) -> str:
    """The form in which `Article Body`, `article_body` and `articleBody (2)` are equal."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r" \(\d+\)$|[\W_]+", "", name.replace("&", "and"))


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value  # pandas writes a missing value as NaN
