"""Cuts plain text into passages: paragraphs, with hard-wrapped lines joined and long ones split."""

import re
from collections.abc import Iterator
from itertools import pairwise

from clstance.text.compiled import text_kernels

Span = tuple[int, int]

MAX_PASSAGE_CHARS = 1_000
_MAX_WRAP_WIDTH = 132
_MIN_WRAP_WIDTH = 20

_BREAKS = "\n\r\v\f\x85\u2028\u2029"
_LINE = re.compile(f"\\S[^{_BREAKS}]*")
_ONE_BREAK = re.compile(f"[^{_BREAKS}]*(?:\r\n|[\n\r])[^{_BREAKS}]*")
_CLOSERS = "\"'”’»)\\]」』"
_STOP = f"[.!?…؟۔।։።][{_CLOSERS}]{{0,3}}"
_WIDE_STOP = f"[。！？][{_CLOSERS}]{{0,3}}"
_ENDS_SENTENCE = re.compile(f"(?:{_STOP}|{_WIDE_STOP}|:)$")
_TO_LAST_SENTENCE_END = re.compile(f".*(?:{_STOP}(?=\\s)|{_WIDE_STOP})", re.DOTALL)
_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
_WORD = re.compile(r"\S{1,25}")
_NOT_SPACE = re.compile(r"\S")
# One of these characters says as much as three letters do, and costs as many tokens.
_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def split_passages(text: str) -> list[Span]:
    """The passages' (start, end) in code points, in order. Only white space is left out."""
    kernels = text_kernels()
    return kernels.split_passages(text) if kernels else split_in_python(text)


def split_in_python(text: str) -> list[Span]:
    """The definition of `split_passages`, which csrc/cpu/text/passages.h follows."""
    lines = [(m.start(), m.start() + len(m[0].rstrip())) for m in _LINE.finditer(text)]
    wraps = _wraps(text, lines)
    paragraphs: list[Span] = []
    for index, (start, end) in enumerate(lines):
        paragraphs.append((paragraphs.pop()[0] if index - 1 in wraps else start, end))
    return [piece for paragraph in paragraphs for piece in _pieces(text, *paragraph)]


def _wraps(text: str, lines: list[Span]) -> set[int]:
    """The lines that end only because the next word would not fit."""
    lengths = [end - start for start, end in lines if end - start <= _MAX_WRAP_WIDTH]
    width = max(lengths, default=0)
    if width < _MIN_WRAP_WIDTH or len(lengths) < 0.9 * len(lines):
        return set()
    full, mid_sentence = set(), 0
    for index, ((start, end), (following, _)) in enumerate(pairwise(lines)):
        word = _WORD.match(text, following)
        assert word
        fills_width = 0.9 * width < end - start + 1 + len(word[0]) and end - start <= width
        if fills_width and _ONE_BREAK.fullmatch(text, end, following):
            full.add(index)
            mid_sentence += not _ENDS_SENTENCE.search(text, max(start, end - 4), end)
    # Wrapping breaks lines anywhere; short paragraphs of one length all end with a sentence.
    return full if 2 * mid_sentence >= len(full) else set()


def _pieces(text: str, start: int, end: int) -> Iterator[Span]:
    """Splits a long paragraph at sentence ends, or failing that at spaces, or anywhere."""
    while end - start > MAX_PASSAGE_CHARS // 3:
        sample = text[start : start + 100]
        limit = int(MAX_PASSAGE_CHARS / (1 + 2 * len(_DENSE.findall(sample)) / len(sample)))
        if end - start <= limit:
            break
        # Half the limit is an ordinary paragraph, so text pasted as one line reads like any other.
        cuts = (
            pattern.match(text, start + limit // 8, start + reach)
            for pattern, reach in (
                (_TO_LAST_SENTENCE_END, limit // 2),
                (_TO_LAST_SENTENCE_END, limit),
                (_TO_LAST_SPACE, limit // 2),
            )
        )
        cut = next((match.end() for match in cuts if match), start + limit // 2)
        yield start, start + len(text[start:cut].rstrip())
        following = _NOT_SPACE.search(text, cut, end)
        assert following
        start = following.start()
    yield start, end
