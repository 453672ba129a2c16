"""What goes into a model and what comes out. Nothing here imports torch."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from clstance.errors import ClstanceError, InputError, LimitError

Task = Literal["stance", "framing"]


@dataclass(frozen=True)
class Limits:
    """The longest texts accepted, in characters."""

    claim_chars: int = 4_000  # also a title's
    document_chars: int = 1_000_000  # also a body's


class Pair(NamedTuple):
    """A claim, and a document that may say something about it."""

    claim: str
    document: str

    def check(self, limits: Limits) -> None:
        for name, limit in ("claim", limits.claim_chars), ("document", limits.document_chars):
            if not _has_text(name, getattr(self, name), limit):
                raise InputError(f"the {name} is empty")


class Article(NamedTuple):
    """A news article. Either its title or its body may be empty."""

    title: str
    body: str
    language: str | None = None

    def check(self, limits: Limits) -> None:
        title = _has_text("title", self.title, limits.claim_chars)
        body = _has_text("body", self.body, limits.document_chars)
        if self.language is not None:
            _has_text("language", self.language, limits.claim_chars)
        if not (title or body):
            raise InputError("the title and the body are both empty")


def _has_text(name: str, text: object, limit: int) -> bool:
    if not isinstance(text, str):
        raise InputError(f"the {name} must be a string, not {type(text).__name__}")
    if len(text) > limit:
        raise LimitError(f"the {name} has {len(text):,} characters; the limit is {limit:,}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the {name} has a lone surrogate at character {error.start}") from error
    return bool(text) and not text.isspace()


class ItemError(NamedTuple):
    """Why one item has no answer. `code` is the name of a gRPC status code."""

    code: str
    message: str

    @classmethod
    def of(cls, error: ClstanceError) -> "ItemError":
        return cls(error.code, str(error))


class Evidence(NamedTuple):
    """A passage that bears on the claim: `text` is `document[start:end]`."""

    text: str
    score: float
    start: int
    end: int


@dataclass(slots=True)
class StanceResult:
    """What a document says about a claim. With an `error`, the other fields are empty."""

    stance: str = ""
    probabilities: dict[str, float] = field(default_factory=dict)
    evidence: list[Evidence] = field(default_factory=list)
    truncated: bool = False
    error: ItemError | None = None


@dataclass(slots=True)
class FramingResult:
    """An article's frames, most probable first. With an `error`, the other fields are empty."""

    frames: list[str] = field(default_factory=list)
    probabilities: dict[str, float] = field(default_factory=dict)
    truncated: bool = False
    error: ItemError | None = None
