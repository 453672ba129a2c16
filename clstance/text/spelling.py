"""Folds the spellings of a text that should get one answer into one."""

import re
import unicodedata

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


def fold_spelling(text: str) -> str:
    """Lower case, ASCII digits, no optional marks, and one form for interchangeable letters."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).lower()
    return _FOLDED.sub(lambda match: _VARIANTS.get(match[0], ""), text)
