"""How often the built-in models do what any reader would, on invented stories."""

import re
import textwrap
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import mean

from clstance.items import FramingResult, StanceResult
from clstance.predictor import Predictor

_FRAME_OF = {"bridge": "Economic", "poisoning": "Health_and_safety", "factory": "Economic"}
_ARABIC_SPELLING = str.maketrans(
    dict(zip("0123456789أإ", "٠١٢٣٤٥٦٧٨٩اا", strict=True)) | {"ل": "لَ", "م": "مُ"}
)


@dataclass(frozen=True)
class Story:
    name: str
    language: str
    lead: str
    key: str
    claim: str
    negated: str

    @property
    def text(self) -> str:
        return f"{self.lead}\n\n{self.key}"


def read_stories() -> list[Story]:
    stories = tomllib.loads(Path(__file__).with_name("stories.toml").read_text("utf-8"))
    return [
        Story(name, language, **texts)
        for name, versions in stories.items()
        for language, texts in versions.items()
    ]


def _others(story: Story, stories: list[Story]) -> list[Story]:
    return [s for s in stories if s.language == story.language and s.name != story.name]


def stance_rates(stance: Predictor[StanceResult]) -> dict[str, float]:
    stories = read_stories()
    english = {story.name: story for story in stories if story.language == "en"}
    foreign = [story for story in stories if story.language != "en"]
    plain = [result.stance for result in stance.predict((s.claim, s.text) for s in stories)]

    def share(label: str, pairs: Iterable[tuple[str, str]]) -> float:
        return mean(result.stance == label for result in stance.predict(pairs))

    def flips(edit: Callable[[Story], str]) -> float:
        results = stance.predict((edit(story), story.text) for story in stories)
        pairs = zip(plain, results, strict=True)
        return mean((before, after.stance) == ("agree", "disagree") for before, after in pairs)

    def keeps(edit: Callable[[str], str], both: bool = False) -> float:
        results = stance.predict(
            (edit(s.claim) if both else s.claim, edit(s.text)) for s in stories
        )
        return mean(before == after.stance for before, after in zip(plain, results, strict=True))

    def buried(story: Story) -> tuple[str, str]:
        filler = cycle(
            text for other in _others(story, stories) for text in (other.lead, other.key)
        )
        return story.claim, "\n\n".join([*islice(filler, 199), story.key])

    found = zip(stories, stance.predict(map(buried, stories)), strict=True)
    return {
        "A supported claim is agreed with": mean(answer == "agree" for answer in plain),
        "The same, with the claim in English and the document not": share(
            "agree", ((english[story.name].claim, story.text) for story in foreign)
        ),
        "Negating the claim turns agree into disagree": flips(lambda story: story.negated),
        "Changing its number turns agree into disagree": flips(
            lambda story: re.sub(r"\d+", lambda number: str(int(number[0]) * 3), story.claim)
        ),
        "The evidence is found in the last paragraph of 200": mean(
            result.evidence[0].text == story.key for story, result in found
        ),
        "A one-sentence document agrees": share("agree", ((s.claim, _gist(s)) for s in stories)),
        "Pasting as one line keeps the answer": keeps(lambda text: text.replace("\n\n", " ")),
        "Wrapping at 72 columns keeps the answer": keeps(
            lambda text: "\n\n".join(textwrap.fill(part, 72) for part in text.split("\n\n"))
        ),
        "Capitals keep the answer": keeps(str.upper, both=True),
        "Arabic-Indic digits, vowel marks and letter variants keep the answer": keeps(
            lambda text: text.translate(_ARABIC_SPELLING), both=True
        ),
        "A document on another subject is unrelated": share(
            "unrelated", ((s.claim, other.text) for s in stories for other in _others(s, stories))
        ),
    }


def _gist(story: Story) -> str:
    """The key paragraph as one sentence."""
    return re.sub(r"[.।。](?=.)", ",", story.key)


def framing_rates(framing: Predictor[FramingResult]) -> dict[str, float]:
    stories = read_stories()
    titled = framing.predict((s.claim, s.text, s.language) for s in stories)
    untitled = framing.predict(("", s.text, s.language) for s in stories)
    capitals = framing.predict((s.claim.upper(), s.text.upper(), s.language) for s in stories)
    long = framing.predict(
        (s.claim, "\n\n".join([o.text for o in (s, *_others(s, stories))] * 8), s.language)
        for s in stories
    )
    return {
        "An article gets its plainest frame": mean(
            _FRAME_OF[story.name] in result.frames
            for story, result in zip(stories, titled, strict=True)
        ),
        "An article without a title still gets frames": mean(bool(r.frames) for r in untitled),
        "Capitals keep the frames": mean(
            a.frames == b.frames for a, b in zip(titled, capitals, strict=True)
        ),
        "A long article on three subjects gets at most half of the frames": mean(
            len(result.frames) <= len(framing.labels) / 2 for result in long
        ),
    }
