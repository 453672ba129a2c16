"""Dev splits and folds that keep stories, claims and documents on one side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from clstance.errors import InputError
from clstance.items import Pair
from clstance.labels import UNRELATED
from clstance_training.examples import Example
from clstance_training.recipe import Recipe

Split = tuple[list[Example], list[Example]]


class Sets(NamedTuple):
    source: Sequence[Example] = ()
    target: Sequence[Example] = ()
    dev: Sequence[Example] = ()
    test: Sequence[Example] = ()

    @property
    def training(self) -> list[Example]:
        return [*self.source, *self.target]

    def for_training(self, recipe: Recipe) -> "Sets":
        """With a dev set, and without the examples that the recipe's regime does not learn from."""
        source, target, dev, test = self
        self._check(recipe)
        if not isinstance(self.training[0].item, Pair):
            source, target = (), self.training
        if not dev and recipe.dev_share:
            pool = target or source
            labelled = [example for example in pool if example.has_gold]
            rest, dev = split_dev(labelled, recipe.dev_share, recipe.seed)
            held = {example.group for example in dev} - {""}
            rest += [each for each in pool if not each.has_gold and each.group not in held]
            source, target = (source, rest) if target else (rest, ())
        if recipe.regime == "source":
            target = ()
        if recipe.regime == "target" and not recipe.pretrain_steps:
            source = ()
        return Sets(source, target, dev, test)

    def _check(self, recipe: Recipe) -> None:
        if not self.training:
            raise InputError("there are no training examples")
        for example in self.training:
            if not (example.has_gold or example.soft or recipe.teacher):
                raise InputError(f"{example.subject[:60]!r} has no label, and there is no teacher")
        needs = {"source": ["source"], "target": ["target"], "adversarial": ["source", "target"]}
        for name in needs.get(recipe.regime, []):
            if not getattr(self, name):
                raise InputError(f'regime = "{recipe.regime}" needs {name} pairs (--{name})')
        if recipe.pretrain_steps and not self.source:
            raise InputError("pretrain_steps needs source pairs (--source)")


def text_key(text: str) -> str:
    """The form in which two copies of a text are equal."""
    return " ".join(text.casefold().split())


def _numbered(texts: Sequence[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    distinct = {
        text: numbers.setdefault(text_key(text), len(numbers)) for text in dict.fromkeys(texts)
    }
    return np.array([distinct[text] for text in texts])


def _documents(examples: Sequence[Example]) -> np.ndarray:
    return _numbered([example.item[1] or example.item[0] for example in examples])


def _is_unrelated(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.labels == (UNRELATED,) for example in examples])


def _stories(examples: Sequence[Example], by_document: np.ndarray) -> np.ndarray:
    """A number for each set of examples that a group or a claim ties together, or a document
    among the examples marked in `by_document`."""
    size = len(examples)
    ties = [
        (np.ones(size, dtype=bool), _numbered([example.subject for example in examples])),
        (np.array([bool(e.group) for e in examples]), _numbered([e.group for e in examples])),
        (by_document, _documents(examples)),
    ]
    rows = np.concatenate([np.flatnonzero(tied) for tied, _ in ties])
    keys = np.concatenate([key[tied] + size * place for place, (tied, key) in enumerate(ties, 1)])
    graph = coo_array((np.ones(len(rows)), (rows, keys)), shape=(4 * size, 4 * size))
    component = connected_components(graph, directed=False)[1][:size]
    return np.unique(component, return_inverse=True)[1]


def separable_stories(examples: Sequence[Example], parts: int) -> np.ndarray:
    """The strictest ties that leave enough stories. Unrelated pairs, which join any claim to any
    document, are the first to be let go, and then all documents."""
    everything = np.ones(len(examples), dtype=bool)
    for by_document in everything, ~_is_unrelated(examples), ~everything:
        stories = _stories(examples, by_document)
        sizes = np.bincount(stories)
        if len(sizes) >= parts and sizes.max() <= len(examples) / parts:
            return stories
    if len(sizes) < parts:
        raise InputError(
            f"the data has {len(sizes)} distinct claims or story groups, too few for {parts} parts;"
            " give --dev, use fewer folds, or set dev_share = 0"
        )
    return stories


def split_dev(examples: Sequence[Example], share: float, seed: int) -> Split:
    """Training and dev examples, with about `share` of them in dev."""
    if not examples:
        raise InputError("no example has a gold label to hold out; give dev, or set dev_share = 0")
    stories = separable_stories(examples, 2)
    sizes = np.bincount(stories)
    order = np.random.default_rng(seed).permutation(len(sizes))
    wanted, taken = share * len(examples), []
    # A story that would make up much of dev is taken only if the others do not fill it.
    for story in order[np.argsort(sizes[order] > wanted / 4, kind="stable")]:
        if sizes[story] < 2 * wanted:
            taken.append(story)
            wanted -= sizes[story]
    chosen = taken[: len(sizes) - 1] or [sizes.argmin()]
    return _apart(examples, np.isin(stories, chosen))


def _apart(examples: Sequence[Example], held: np.ndarray) -> Split:
    """The two sides, less the unrelated pairs whose document belongs to the other side. Those that
    stay weigh more, so that each side keeps its mix of labels."""
    documents, unrelated = _documents(examples), _is_unrelated(examples)
    owner: dict[int, bool] = {}
    for index in np.argsort(unrelated, kind="stable"):
        owner.setdefault(documents[index], held[index])
    stays = ~unrelated | (held == np.array([owner[document] for document in documents]))
    if any((side & unrelated).any() > (side & unrelated & stays).any() for side in (held, ~held)):
        stays[:] = True  # A side would lose its last unrelated pair.

    def side_of(side: np.ndarray) -> list[Example]:
        scale = float((side & unrelated).sum() / max((side & unrelated & stays).sum(), 1))
        return [
            replace(examples[i], weight=examples[i].weight * scale) if unrelated[i] else examples[i]
            for i in np.flatnonzero(side & stays).tolist()
        ]

    return side_of(~held), side_of(held)


def split_fold(examples: Sequence[Example], folds: int, fold: int) -> Split:
    """The rest and the test examples of one fold. A `fold` column is followed where there is one;
    otherwise the folds are the same for every seed."""
    names = [str(example.columns.get("fold", "")) for example in examples]
    if all(names):
        distinct, place = np.unique(names, return_inverse=True)
        if len(distinct) != folds:
            raise InputError(
                f"the data's fold column has {len(distinct)} folds, but {folds} were asked for"
            )
    else:
        stories = separable_stories(examples, folds)
        sizes = np.bincount(stories)
        order = np.random.default_rng(0).permutation(len(sizes))
        filled, fold_of = np.zeros(folds), np.empty(len(sizes), dtype=np.int64)
        for story in order[np.argsort(-sizes[order], kind="stable")]:
            fold_of[story] = filled.argmin()
            filled[fold_of[story]] += sizes[story]
        place = fold_of[stories]
    rest = [example for example, at in zip(examples, place, strict=True) if at != fold]
    return rest, [example for example, at in zip(examples, place, strict=True) if at == fold]


def sample(examples: Sequence[Example], size: int, seed: int) -> list[Example]:
    """A seeded sample in the examples' own order; all of them when `size` is 0."""
    if not 0 < size < len(examples):
        return list(examples)
    chosen = np.random.default_rng(seed).choice(len(examples), size, replace=False)
    return [examples[index] for index in np.sort(chosen)]


def overlap(evaluated: Sequence[Example], trained: Sequence[Example]) -> dict[str, int]:
    """How many distinct texts of the evaluated examples also occur in the training data."""
    is_pair = isinstance(evaluated[0].item, Pair)
    counts = {}
    for place, name in enumerate(("claims", "documents") if is_pair else ("titles", "bodies")):
        ours, theirs = (
            {text_key(text) for text in {example.item[place] for example in examples} if text}
            for examples in (evaluated, trained)
        )
        counts[name] = len(ours & theirs)
    return counts
