"""Label sets, and examples' labels as matrices of [examples, labels]."""

from collections.abc import Iterable, Sequence

import numpy as np

from clstance.errors import InputError
from clstance.labels import label_key
from clstance_training.examples import Example


def label_set(examples: Iterable[Example], known: Sequence[str]) -> list[str]:
    """The labels that the examples use: first those in `known`, in its order and spelling."""
    spellings = {
        label for example in examples for label in (*example.labels, *(example.soft or ()))
    }
    names = {label_key(label): label for label in known}
    used = {names.setdefault(label_key(label), label) for label in sorted(spellings)}
    return [label for label in known if label in used] + sorted(used - set(known))


def _places(names: Iterable[str], labels: Sequence[str]) -> dict[str, int]:
    by_key = {label_key(label): place for place, label in enumerate(labels)}
    places = {}
    for name in sorted(set(names)):
        if label_key(name) not in by_key:
            raise InputError(
                f"the data has the label {name!r}, but the model's labels are {', '.join(labels)}"
            )
        places[name] = by_key[label_key(name)]
    return places


def indicator_matrix(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    places = _places((name for row in rows for name in row), labels)
    matrix = np.zeros((len(rows), len(labels)), dtype=bool)
    for index, row in enumerate(rows):
        for name in row:
            matrix[index, places[name]] = True
    return matrix


def gold_matrix(examples: Sequence[Example], labels: Sequence[str]) -> np.ndarray:
    return indicator_matrix([example.labels for example in examples], labels)


def target_matrix(examples: Sequence[Example], labels: Sequence[str]) -> np.ndarray:
    """What the classification loss aims at: soft labels where there are any, and else the gold."""
    targets = gold_matrix(examples, labels).astype(np.float32)
    places = _places((name for example in examples for name in example.soft or ()), labels)
    for index, example in enumerate(examples):
        if example.soft:
            targets[index] = 0
            targets[index, [places[name] for name in example.soft]] = list(example.soft.values())
    return targets
