"""The training mixture of the built-in framing model."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from clstance.items import Article
from clstance.records import read_rows
from clstance.text.passages import split_passages
from clstance_training.builtin.mixture import mix
from clstance_training.corpora import read_examples
from clstance_training.examples import Example
from clstance_training.splits import Sets

# Frames are listed most prominent first; a lower target for the later ones teaches that order.
_LATER_FRAME_TARGET = 0.85


def framing_sets(data: Path, seed: int = 0) -> Sets:
    rng = random.Random(seed)
    articles = read_examples([data / "opennews"], "framing")
    versions = Counter(article.group for article in articles)
    articles = [
        replace(article, weight=versions[article.group] ** -0.7, soft=_ranked(article.labels))
        for article in articles
    ]
    untitled = [replace(a, item=Article("", "\n\n".join(a.item[:2]), a.language)) for a in articles]
    examples = mix(
        {
            "opennews": (0.30, articles),
            "untitled": (0.12, untitled),
            "excerpts": (0.25, _excerpts(articles, rng)),
            "fnc": (0.08, _stance_documents(data / "fnc1")),
            "arc": (0.15, _stance_documents(data / "arc")),
            "snfc": (0.10, _sentence_runs(data / "snfc" / "SNFC_en.csv", rng)),
        }
    )
    return Sets(examples, [], read_examples([data / "opennews"], "framing", "dev"), [])


def _ranked(frames: Sequence[str]) -> dict[str, float] | None:
    return {f: _LATER_FRAME_TARGET if place else 1.0 for place, f in enumerate(frames)} or None


def _unlabelled(title: str, body: str, weight: float = 1.0) -> Example:
    return Example(Article(title, body), weight=weight, soft={})


def _excerpts(articles: Sequence[Example], rng: random.Random) -> Iterator[Example]:
    """Titles alone, runs of paragraphs, and paragraphs of two stories together."""
    for article in articles:
        title, body = article.item[:2]
        paragraphs = [body[start:end] for start, end in split_passages(body)]
        yield _unlabelled(title, "", article.weight / 2)
        for _ in range(4):
            start = rng.randrange(len(paragraphs))
            run = paragraphs[start : start + rng.randint(1, 3)]
            if rng.random() < 0.25:
                run.append(rng.choice(articles).item[1].split("\n")[0])
            yield _unlabelled(rng.choice([title, ""]), "\n\n".join(run), article.weight)


def _stance_documents(corpus: Path) -> Iterator[Example]:
    """A stance corpus's training documents, under a headline that they are about."""
    pairs = [e.item for e in read_examples([corpus], "stance") if e.labels != ("unrelated",)]
    for place, (body, title) in enumerate({pair[1]: pair[0] for pair in pairs}.items()):
        yield _unlabelled(title if place % 2 else "", body)


def _sentence_runs(path: Path, rng: random.Random) -> Iterator[Example]:
    """Sentences with the same crowd label, four to a text. The label itself is too noisy to use."""
    by_label = defaultdict(list)
    for row in read_rows(path):
        cells = dict(row.checked())
        text = str(cells.pop("text") or "").strip()
        by_label[tuple(cells.values())].append(text)
    for texts in by_label.values():
        rng.shuffle(texts)
        for start in range(0, len(texts), 4):
            yield _unlabelled("", " ".join(texts[start : start + 4]))
