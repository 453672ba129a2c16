"""Folds the spellings of a text that should get one answer into one."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache

from clstance.text.compiled import text_kernels

# Arabic vowel marks and tatweel, Hebrew points, the dot that lower-casing İ leaves, and invisible
# hyphens and direction marks.
_OPTIONAL = (
    "\u0640\u064b-\u0652\u0670\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0307"
    "\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
)
_DIGITS = {chr(zero + n): str(n) for zero in (0x0660, 0x06F0, 0x0966, 0x09E6) for n in range(10)}
_VARIANTS = (
    _DIGITS
    | dict.fromkeys("أإآٱ", "ا")
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("“”„«»", '"')
    | {"ى": "ي", "ё": "е", "ß": "ss"}
)
_FOLDED = re.compile(f"[{_OPTIONAL}{''.join(_VARIANTS)}]")
# Normalizing takes quadratic time in a run of marks, so a text is taken in parts.
_PART, _MOST_MARKS = 256, 32
# The roles of a character, numbered as in ClusterMap.
_STARTS, _CONTINUES, _NEEDS_CONTEXT = 1, 2, 3


def fold_spelling(text: str) -> str:
    """Lower case, ASCII digits, no optional marks, and one form for interchangeable letters."""
    return text.lower() if text.isascii() else _fastest_fold()(text)


def fold_in_python(text: str) -> str:
    """The definition of `fold_spelling`. The kernel remembers what it does to each letter."""
    text = "".join(unicodedata.normalize("NFKC", part) for part in _parts(text)).lower()
    return _FOLDED.sub(lambda match: _VARIANTS.get(match[0], ""), text)


@cache
def _fastest_fold() -> Callable[[str], str]:
    kernels = text_kernels()
    return kernels.ClusterMap(fold_in_python, _role) if kernels else fold_in_python


def _parts(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PART
        while end < min(len(text), start + _PART + _MOST_MARKS) and _role(text[end]) == _CONTINUES:
            end += 1
        yield text[start:end]
        start = end


def _role(character: str) -> int:
    decomposed = unicodedata.normalize("NFKD", character)
    if "Σ" in decomposed:  # its lower case depends on whether it ends a word
        return _NEEDS_CONTEXT
    first = decomposed[0]
    # Besides marks, only Hangul's and Kirat Rai's vowels and finals join the letter before them.
    joins = "\u1160" <= first <= "\u11ff" or "\U00016d63" <= first <= "\U00016d6a"
    return _CONTINUES if joins or unicodedata.category(first)[0] == "M" else _STARTS
