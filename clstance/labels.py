"""The built-in label sets, and how labels and language codes are compared."""

import re

UNRELATED = "unrelated"
STANCES = ("agree", "disagree", "discuss", UNRELATED)
FRAMES = (
    "Economic",
    "Capacity_and_resources",
    "Morality",
    "Fairness_and_equality",
    "Legality_Constitutionality_and_jurisprudence",
    "Policy_prescription_and_evaluation",
    "Crime_and_punishment",
    "Security_and_defense",
    "Health_and_safety",
    "Quality_of_life",
    "Cultural_identity",
    "Public_opinion",
    "Political",
    "External_regulation_and_reputation",
)

_SEMEVAL_CODES = {"ge": "de", "po": "pl", "gr": "el"}


def label_key(label: str) -> str:
    """The form in which two spellings of a label are equal: ` Public opinion`, `public_opinion`."""
    return re.sub(r"[\s_,]+", "_", label.strip().casefold())


def language_code(language: str | None) -> str:
    """`es` for `es-MX` or `ES`, and the empty string when no language is given."""
    code = re.split(r"[-_]", (language or "").strip().lower())[0]
    return _SEMEVAL_CODES.get(code, code)
