"""A labelled item, the one form in which every corpus reaches training and evaluation."""

from dataclasses import dataclass, field
from typing import Any

from clstance.items import Article, Pair


@dataclass(slots=True)
class Example:
    item: Pair | Article
    # One stance, or any number of frames. A stance example without one is taught by `soft`.
    labels: tuple[str, ...] = ()
    language: str = ""
    # The story or claim that must not straddle a split.
    group: str = ""
    # The rationales, as (start, end) in code points of the document.
    evidence: tuple[tuple[int, int], ...] = ()
    # How often it is drawn, relative to the others.
    weight: float = 1.0
    columns: dict[str, Any] = field(default_factory=dict)
    # Target probabilities by label. They take the place of `labels` in the classification loss.
    soft: dict[str, float] | None = None
    # Its place in its file, for messages.
    where: str = ""

    @property
    def subject(self) -> str:
        """The claim, or the article's text: what an example is about when it names no group."""
        if isinstance(self.item, Pair):
            return self.item.claim
        return self.item.body or self.item.title

    @property
    def has_gold(self) -> bool:
        """An article without `labels` has no frames, unless `soft` is set: an empty `soft` marks
        it as not labelled."""
        return bool(self.labels) or (isinstance(self.item, Article) and self.soft is None)
