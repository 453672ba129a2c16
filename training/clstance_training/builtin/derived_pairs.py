"""New claim and document pairs made from labelled ones, by rule. A pair whose label no rule can
give is left unlabelled, for the teacher."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from clstance.items import Pair
from clstance.labels import UNRELATED
from clstance.text.passages import split_passages
from clstance_training.builtin import rewrite
from clstance_training.examples import Example

AGREE, DISAGREE = ("agree",), ("disagree",)
Examples = Sequence[Example]


def claim_language(example: Example) -> str:
    return example.columns.get("claim_language", example.language)


def changed(example: Example, claim: str = "", document: str = "", **fields: object) -> Example:
    """The example with another claim or document. Another document has no evidence marked."""
    fields = {"evidence": (), **fields} if document else fields
    pair = Pair(claim or example.item[0], document or example.item[1])
    columns = {"claim_language": claim_language(example)}
    return replace(example, item=pair, weight=1.0, columns=columns, **fields)  # type: ignore[arg-type]


def _rationale(example: Example) -> str:
    return "\n\n".join(example.item[1][start:end] for start, end in example.evidence)


def _paragraphs(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer(r"\S.*", text)]


def _versions(articles: Examples) -> dict[str, list[Example]]:
    by_story = defaultdict(list)
    for article in articles:
        by_story[article.group].append(article)
    return by_story


def quoted(articles: Examples, count: int, rng: random.Random) -> Iterator[Example]:
    """An article agrees with its own sentences, or the longest clause of one."""
    for article in articles:
        body = article.item[1]
        found = [(s, at) for at in _paragraphs(body) for s in rewrite.sentences(body[slice(*at)])]
        for sentence, span in rng.sample(found, min(count, len(found))):
            clause = max(re.split(r", | [-–—] ", sentence), key=len)
            claim = clause if len(clause) > 45 else sentence
            pair = Pair(claim.strip(' ."“”«»'), body)
            columns = {"claim_language": article.language}
            yield Example(pair, AGREE, article.language, article.group, (span,), columns=columns)


def titled(articles: Examples) -> Iterator[Example]:
    for article in articles:
        pair, columns = Pair(*article.item[:2]), {"claim_language": article.language}
        yield Example(pair, AGREE, article.language, article.group, columns=columns)


def translated(
    examples: Examples, articles: Examples, count: int, rng: random.Random
) -> Iterator[Example]:
    """The same claim against translations of its document, whose paragraphs correspond."""
    versions = _versions(articles)
    for example in examples:
        own = _paragraphs(example.item[1])
        others = [a for a in versions[example.group] if a.item[1] != example.item[1]]
        for article in rng.sample(others, min(count, len(others))):
            theirs = _paragraphs(article.item[1])
            if len(theirs) == len(own):
                spans = tuple(b for a, b in zip(own, theirs, strict=True) if a in example.evidence)
                body = article.item[1]
                yield changed(example, document=body, language=article.language, evidence=spans)


def contradicted(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """Negating a supported claim, or changing its number, makes the document disagree."""
    for example in examples:
        if example.labels == AGREE:
            claim, document = example.item[:2]
            negated = rewrite.negate(claim, claim_language(example), rng)
            for edited in filter(None, (negated, rewrite.change_number(claim, document, rng))):
                yield changed(example, edited, labels=DISAGREE)


def negated_in_vain(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """Negation that must not make a model disagree: of a claim that the document does not settle,
    or of both the claim and the sentence that it quotes. And the document's negation alone."""
    for example in examples:
        claim, document = example.item[:2]
        negated = rewrite.negate(claim, claim_language(example), rng)
        if negated and example.labels not in (AGREE, DISAGREE):
            yield changed(example, negated)
        elif negated and example.labels == AGREE and claim in document:
            denial = document.replace(claim, negated)
            yield changed(example, negated, denial)
            if rng.random() < 0.4:
                yield changed(example, document=denial, labels=DISAGREE)


def narrowed(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """The rationale alone, or the quoted sentence alone, for documents as short as that."""
    for example in examples:
        if rationale := _rationale(example):
            words = set(example.item[0].split())
            near = [s for s in rewrite.sentences(rationale) if len(words - {*s.split()}) <= 3]
            yield changed(example, document=rng.choice([rationale, *near, *near]))


def buried(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """The rationale, or the whole document, among paragraphs about other things."""
    filler: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for example in examples:
        text = example.item[1]
        filler[example.language] += [(example.group, text[a:b]) for a, b in _paragraphs(text)]
    for example in examples:
        drawn = rng.choices(filler[example.language], k=rng.randint(2, 10))
        others = [f"{text}\n\n" for group, text in drawn if group != example.group]
        cut = rng.randint(0, len(others))
        before, core = "".join(others[:cut]), _rationale(example) or example.item[1]
        document = f"{before}{core}\n\n{''.join(others[cut:])}"
        spans = () if example.labels == (UNRELATED,) else ((len(before), len(before + core)),)
        yield changed(example, document=document, evidence=spans)


def mismatched(claims: Examples, documents: Examples, rng: random.Random) -> Iterator[Example]:
    """Claims against documents drawn at random, half of them in the claim's language."""
    by_language = defaultdict(list)
    for document in documents:
        by_language[document.language].append(document)
    for example in claims:
        other = rng.choice(rng.choice([by_language[claim_language(example)], []]) or documents)
        if other.group != example.group:
            text = other.item[1]
            if rng.random() < 0.15:
                text = text[slice(*rng.choice(split_passages(text)))]
            yield changed(example, document=text, labels=(UNRELATED,), language=other.language)


def near_misses(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """Claims against one of the other stories that is most like their own. Unlabelled, since two
    stories may report one event."""
    documents = list({example.item[1]: example for example in examples}.values())
    vectors = TfidfVectorizer(sublinear_tf=True).fit_transform(d.item[1] for d in documents)
    groups = np.array([document.group for document in documents])
    likeness = (vectors @ vectors.T).toarray() * (groups[:, None] != groups)
    order = np.argsort(-likeness, axis=1, kind="stable")[:, :5]
    nearest = {document.item[1]: row for document, row in zip(documents, order, strict=True)}
    for example in examples:
        other = documents[rng.choice(nearest[example.item[1]])]
        yield changed(example, document=other.item[1], labels=(), language=other.language)


def open_questions(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """Unlabelled edits: another name in the claim, a negation, or only a part of the document."""
    for example in examples:
        claim, document = example.item[:2]
        rest = [document[a:b] for a, b in _paragraphs(document) if (a, b) not in example.evidence]
        short = rewrite.sentences(_rationale(example) or document[:600])
        edits = [
            (rewrite.change_name(claim, document, rng), document),
            (rewrite.change_name(claim, rng.choice(examples).item[1], rng), document),
            (
                example.labels != AGREE and rewrite.negate(claim, claim_language(example), rng),
                document,
            ),
            (claim, "\n\n".join(rng.sample(rest, len(rest))[: rng.randint(1, 4)])),
            (claim, rng.choice(short or [""])),
        ]
        usable = [(a, b) for a, b in edits if a and b]
        for new_claim, new_document in rng.sample(usable, min(2, len(usable))):
            yield changed(example, str(new_claim), new_document, labels=())


def respelt(examples: Examples, rng: random.Random) -> Iterator[Example]:
    """Without punctuation, as transcripts are, and with the other Arabic spelling of final ة."""
    for example in examples:
        edit = rng.choice([rewrite.unpunctuated, lambda text: text.replace("ة", "ه")])
        claim, document = map(edit, example.item[:2])
        if (claim, document) != example.item and claim.strip() and document.strip():
            yield changed(example, claim, document)
