"""Cuts work into batches by its cost in tokens, for prediction and training alike."""

from collections.abc import Iterable
from typing import Protocol, TypeVar


class Costed(Protocol):
    @property
    def tokens(self) -> int: ...


T = TypeVar("T", bound=Costed)


def within_tokens(items: Iterable[T], limit: int) -> list[list[T]]:
    """Consecutive runs of at most `limit` tokens. A longer item runs alone."""
    runs: list[list[T]] = []
    room = 0
    for item in items:
        if not runs or item.tokens > room:
            runs.append([])
            room = limit
        runs[-1].append(item)
        room -= item.tokens
    return runs
