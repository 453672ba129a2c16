"""Small edits that change what a sentence says. Each returns None where it does not apply."""

import random
import re

# For each language, patterns that find a finite verb, and its negated forms.
_NEGATIONS: dict[str, list[tuple[str, str]]] = {
    "en": [
        (r"\b(is|are|was|were|will|can|would|(?:has|have|had)(?= \w+(?:ed|en)\b))\b", r"\1 not"),
        (r"\b(is|are|was|were|has|have)\b(?= \w+(?:ed|en|ing)\b)", r"\1n't"),
        (r"(?<= )([a-z]{3,}ed)\b(?= (?:the|a|an|to|his|her|its|in|on|by|\d))", r"never \1"),
        (r"(?<= )([a-z]+(?:[lnrs]t|[ae]ll|ish|[cnr]k|[ae]n|rm|[nr]d|ch|ss))ed\b", r"did not \1"),
        (r"(?<= )([a-z]+(?:[aou]s|[aeio]v|[nu]c|[aou]t|iz|[ir]d|[ar]g))ed\b", r"did not \1e"),
    ],
    "de": [
        (r"\b(ist|sind|war|waren|wird|werden|wurde|wurden|kann|will)\b", r"\1 nicht"),
        (r"(?<= )(\w*ge\w{3,}(?:t|en))(?=\.?$)", r"nicht \1"),
        (r"(?<= )ein(e|en)?\b", r"kein\1"),
    ],
    "fr": [
        (r"(?<= )(a|ont|est|était|avait)(?= )", r"n'\1 pas"),
        (r"(?<= )(sont|sera|seront|fait|va|peut|doit)\b", r"ne \1 pas"),
    ],
    "it": [(r"(?<= )((?:si )?(?:ha|hanno|è|sono|era|sarà|fu))\b", r"non \1")],
    "es": [(r"(?<= )((?:se )?(?:ha|han|es|son|fue|está|\w{3,}(?:ó|aron|ieron|rá)))\b", r"no \1")],
    "pt": [(r"(?<= )((?:se )?(?:foi|é|são|está|tem|vai|\w{3,}(?:ou|aram|eu|iu|rá)))\b", r"não \1")],
    "ru": [(r"(?<= )(был[аио]?|буд[еу]т|[а-я]{3,}[аеия]л[аио]?(?:ся|сь)?)\b", r"не \1")],
    "pl": [(r"(?<= )(jest|są|będzie|\w{3,}(?:[aiy]ł[aoy]?|[aiy]li))\b", r"nie \1")],
    "el": [(r"(?<= )(είναι|ήταν|έχει|έχουν|θα|\w{3,}(?:ησε|ωσε|ηκε|ηκαν|σαν))\b", r"δεν \1")],
    "tr": [(r"(\w{2,})[dt]([ıu])(?=\.?$)", r"\1madı"), (r"(\w{2,})[dt]([iü])(?=\.?$)", r"\1medi")],
    "zh": [(r"(\w\w)了", r"没有\1"), (r"将", "不会"), (r"已经?", "尚未"), (r"是", "不是")],
    "ar": [
        (r"(?<= )(ي\w{3,5})(?= )", r"لا \1"),
        (r"(?<= )س([يت]\w{3,})", r"لن \1"),
        (r"\bتم\b", "لم يتم"),
        (r"^أ?(علن|كد|صدر|وقف|طلق|غلق|قر)\b", r"لم ي\1"),
        (r"^أ?(علن|كد|صدر|وقف|طلق|غلق|قر)ت\b", r"لم ت\1"),
    ],
}
_DENIALS = {
    "en": "It is not true that ",
    "fr": "Il est faux que ",
    "it": "Non è vero che ",
    "es": "No es cierto que ",
    "pt": "Não é verdade que ",
    "ru": "Неправда, что ",
    "pl": "Nieprawda, że ",
    "ar": "ليس صحيحا أن ",
}
_NEGATIVE = re.compile(
    r"\b(not|no|never|nicht|kein\w*|pas|non|não|не|нет|nie|δεν|لا|لم|لن|ليس)\b|n['’]t|[不没未]",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![A-Za-z\d.,:/-])\d+(?![A-Za-z\d:/-])")
_NAME = re.compile(r"(?<=[^\W\d] )[A-ZА-ЯΑ-Ω][^\W\d]{3,}")
_SENTENCE_END = re.compile(r"(?<=[^\W\d]{4}[.!?؟।])\s+|(?<=。)")


def sentences(paragraph: str) -> list[str]:
    """The sentences that are about as long as a claim."""
    return [s for s in _SENTENCE_END.split(paragraph) if len(s.encode()) >= 35 and len(s) <= 220]


def negate(text: str, language: str, rng: random.Random) -> str | None:
    if _NEGATIVE.search(text):
        return None
    # Only a verb near the start is likely to be the main one.
    edits = [
        re.sub(pattern, negated, text, count=1)
        for pattern, negated in _NEGATIONS.get(language, [])
        if (verb := re.search(pattern, text)) and (verb.start() < 70 or len(text) < 120)
    ]
    if language in _DENIALS and rng.random() < 0.08:
        return _DENIALS[language] + text
    return rng.choice(edits) if edits else None


def change_number(text: str, document: str, rng: random.Random) -> str | None:
    """Replaces a number that the document gives with one that it does not."""
    given = set(_NUMBER.findall(document))
    numbers = [number for number in _NUMBER.finditer(text) if number[0] in given]
    if not numbers:
        return None
    number = rng.choice(numbers)
    value = int(number[0])
    if 1900 <= value <= 2030:
        other = value + rng.choice([-1, 1]) * rng.randint(1, 12)
    else:
        other = round(value * rng.choice([0.1, 0.3, 0.5, 0.7, 1.4, 2, 3, 10])) + rng.randint(0, 3)
        other = round(other, -1) if value % 10 == 0 else other
    if str(other) in given or other < 2:
        return None
    return f"{text[: number.start()]}{other}{text[number.end() :]}"


def change_name(text: str, donor: str, rng: random.Random) -> str | None:
    """Replaces a capitalised word with one from `donor`."""
    names, others = _NAME.findall(text), [n for n in _NAME.findall(donor) if n not in text]
    return text.replace(rng.choice(names), rng.choice(others), 1) if names and others else None


def unpunctuated(text: str) -> str:
    return re.sub(r"[.,;:!?«»“”\"()،؛؟。，]+(?!\d)", " ", text)
