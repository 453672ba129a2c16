"""What every output format does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from clstance.records.layout import Layout, Scored
from clstance.records.types import Record


class About(NamedTuple):
    """Where the answers came from."""

    source: str
    model: str
    version: str
    labels: tuple[str, ...]


class Writer(ABC):
    def __init__(self, path: Path, suffix: str) -> None:
        self.path = path
        self.suffix = suffix

    def survey(self, records: Iterator[Record], layout: Layout) -> None:  # noqa: B027
        """Before any scoring, look at as many records as needed, and refuse what will not fit."""

    @abstractmethod
    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        """Write the whole output to `draft`, which the caller then renames to `self.path`."""
