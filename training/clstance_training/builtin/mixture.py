"""Mixes kinds of example in set proportions, however many of each there are."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from clstance_training.examples import Example


def mix(parts: Mapping[str, tuple[float, Iterable[Example]]]) -> list[Example]:
    """Weights each part to its share of the draws, and names it in the column `part`."""
    mixed = []
    for name, (share, part) in parts.items():
        examples = list(part)
        total = sum(example.weight for example in examples)
        mixed += [
            replace(e, weight=share * e.weight / total, columns={**e.columns, "part": name})
            for e in examples
        ]
    return mixed
