"""The training mixture of the built-in stance models."""

import random
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from clstance.items import Article
from clstance.labels import UNRELATED
from clstance_training.builtin import derived_pairs as derive
from clstance_training.builtin.mixture import mix
from clstance_training.corpora import read_examples
from clstance_training.examples import Example
from clstance_training.splits import Sets, sample, separable_stories, split_dev

# FNC-1 has ten times as many discuss as disagree pairs.
_FNC_WEIGHTS = {"agree": 1.6, "disagree": 3.5, "discuss": 0.9, UNRELATED: 1.0}


def fnc_split(data: Path) -> tuple[list[Example], list[Example]]:
    """FNC-1's training set less a tenth of its stories, and that tenth."""
    examples = read_examples([data / "fnc1"], "stance")
    stories = separable_stories(examples, 2)
    named = [replace(e, group=f"fnc{n}") for e, n in zip(examples, stories, strict=True)]
    return split_dev(named, 0.1, seed=0)


def stance_sets(data: Path, seed: int = 0) -> Sets:
    """English pairs as the source, and all others as the target."""
    rng = random.Random(seed)

    def some(examples: Iterable[Example], count: int) -> list[Example]:
        return sample(list(examples), count, rng.randrange(1 << 30))

    def related(examples: list[Example], wanted: bool = True) -> list[Example]:
        return [e for e in examples if (e.labels != (UNRELATED,)) == wanted]

    fnc, fnc_dev = fnc_split(data)
    fnc = [replace(e, weight=_FNC_WEIGHTS[e.labels[0]]) for e in fnc]
    news, ans, arc = (read_examples([data / name], "stance") for name in ("opennews", "ans", "arc"))
    articles = read_examples([data / "opennews"], "framing")
    bodies = {e.item[1]: replace(e, item=Article("", e.item[1])) for e in related(fnc)}

    titles = [*derive.titled(articles)]
    quotes = [*derive.quoted(articles, 3, rng), *derive.quoted([*bodies.values()], 1, rng)]
    across = [*derive.translated(quotes + titles, articles, 1, rng)]
    news_across = [*derive.translated(news, articles, 4, rng)]
    paraphrases = news + news_across + titles
    denials = [*derive.contradicted(paraphrases + some(fnc, 15_000), rng)]
    misquotes = some(derive.contradicted(quotes + across, rng), 7_000)
    claims = news + titles + some(denials + misquotes + quotes, 5_000)
    examples = mix(
        {
            "fnc": (0.27, related(fnc)),
            "fnc unrelated": (0.04, some(related(fnc, False), 6_000)),
            "arc": (0.04, related(arc) + some(related(arc, False), 1_500)),
            "ans": (0.04, ans),
            "opennews": (0.16, news),
            "translated": (0.04, news_across),
            "titles": (0.02, titles),
            "quotes": (0.04, some(quotes, 4_000) + across),
            "denials": (0.04, denials),
            "misquotes": (0.03, misquotes),
            "negations": (0.04, derive.negated_in_vain(news + some(quotes + fnc, 14_000), rng)),
            "narrowed": (
                0.05,
                derive.narrowed(news + some(denials + misquotes + quotes, 5_000), rng),
            ),
            "buried": (0.03, derive.buried(some(news + denials, 4_000), rng)),
            "mismatched": (0.04, derive.mismatched(some(claims, 9_000), articles, rng)),
            "respelt": (0.01, derive.respelt(some(news + ans + related(fnc), 3_000), rng)),
            "near misses": (
                0.04,
                derive.near_misses(related(news) + some(related(fnc), 2_000), rng),
            ),
            "open": (0.12, derive.open_questions(news + titles + some(related(fnc), 3_000), rng)),
        }
    )
    is_english = [e.language == "en" == derive.claim_language(e) for e in examples]
    dev = [
        *read_examples([data / "opennews"], "stance", "dev"),
        *some(read_examples([data / "ans"], "stance", "dev"), 150),
        *some(related(fnc_dev), 700),
        *some(related(fnc_dev, False), 700),
    ]
    return Sets(
        [e for e, english in zip(examples, is_english, strict=True) if english],
        [e for e, english in zip(examples, is_english, strict=True) if not english],
        [replace(example, weight=1.0) for example in dev],
        [],
    )


def ranker_examples(sets: Sets, data: Path) -> list[Example]:
    """Real claims and translations, since quotes would teach the ranker to expect exact words;
    and FNC-1 and ARC whole, so that unrelated pairs are as common as they are in use."""
    parts = ("opennews", "translated", "titles", "mismatched")
    kept = [example for example in sets.training if example.columns["part"] in parts]
    return [*kept, *fnc_split(data)[0], *read_examples([data / "arc"], "stance")]


def memnet_sets(sets: Sets) -> Sets:
    """The pairs that share words when they are related. The network's TF-IDF gate hides any other
    document from it, and those would only blur its line between related and unrelated."""
    boosts = {"fnc": 2, "fnc unrelated": 6, "opennews": 1, "mismatched": 4, "titles": 1, "ans": 0.5}

    def within_a_language(examples: Iterable[Example]) -> list[Example]:
        return [
            example for example in examples if derive.claim_language(example) == example.language
        ]

    def chosen(examples: Iterable[Example]) -> list[Example]:
        kept = (e for e in within_a_language(examples) if e.columns["part"] in boosts)
        return [replace(e, weight=e.weight * boosts[e.columns["part"]]) for e in kept]

    return Sets(chosen(sets.source), chosen(sets.target), within_a_language(sets.dev))
