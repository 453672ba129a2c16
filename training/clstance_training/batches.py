"""Examples made ready for the network once, and the batches that each step takes from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clstance.errors import InputError
from clstance.labels import UNRELATED
from clstance.models import Features, Model, Reader
from clstance_training import ranks
from clstance_training.examples import Example
from clstance_training.labelling import gold_matrix, target_matrix
from clstance_training.recipe import Recipe
from clstance_training.sampling import Sampler, draw_chances, groups_of


@dataclass(frozen=True)
class Batch:
    features: list[Features]
    targets: np.ndarray  # [rows, labels], what the classification loss aims at
    gold: np.ndarray  # [rows, labels]
    has_gold: np.ndarray  # [rows]
    sources: int  # how many of the first rows are source examples


def featurize(model: Model[Any, Any], examples: Sequence[Example]) -> list[Features]:
    features: list[Any] = model.featurize([example.item for example in examples])
    for example, each in zip(examples, features, strict=True):
        if isinstance(each, InputError):
            raise InputError(f"{example.where or repr(example.subject[:60])}: {each}")
    return features


def is_settled(features: Features) -> bool:
    """Whether a reader's ranker answers this pair, so that in service its network never will."""
    return getattr(features, "settled", None) is not None


class Pool:
    """One set of training examples. Only those that a batch will hold are featurized."""

    def __init__(
        self, model: Model[Any, Any], examples: Sequence[Example], recipe: Recipe, stream: int
    ) -> None:
        self.model, self.examples = model, examples
        self.targets = target_matrix(examples, model.config.labels)
        self.gold = gold_matrix(examples, model.config.labels)
        self.has_gold = np.array([example.has_gold for example in examples])
        self.features: dict[int, Features] = {}
        weights = np.array([example.weight for example in examples], dtype=np.float64)
        if (
            isinstance(model, Reader)
            and model.config.settle_threshold
            and recipe.settled_weight < 1
        ):
            unrelated = [row for row, each in enumerate(examples) if each.labels == (UNRELATED,)]
            self._featurize(unrelated)
            settled = [row for row in unrelated if is_settled(self.features[row])]
            weights[settled] *= recipe.settled_weight
        balance = recipe.class_balance, recipe.group_balance
        chances = draw_chances(weights, groups_of(examples), self.targets, *balance)
        classes = self.targets.argmax(1)
        self.sampler = Sampler(chances, classes, recipe.batch_size, (recipe.seed, stream))

    def prepare(self, steps: int) -> None:
        self._featurize(self.sampler.drawn(steps).tolist())

    def _featurize(self, rows: list[int]) -> None:
        if new := [index for index in rows if index not in self.features]:
            features = featurize(self.model, [self.examples[index] for index in new])
            self.features.update(zip(new, features, strict=True))

    def rows(self, step: int) -> np.ndarray:
        """This rank's share of the step's batch."""
        return np.split(self.sampler.batch(step), ranks.world_size())[ranks.rank()]


def batch_of(draws: Sequence[tuple[Pool, np.ndarray]]) -> Batch:
    """Rows of one pool, or of the source and then the target."""
    return Batch(
        [pool.features[row] for pool, rows in draws for row in rows.tolist()],
        np.concatenate([pool.targets[rows] for pool, rows in draws]),
        np.concatenate([pool.gold[rows] for pool, rows in draws]),
        np.concatenate([pool.has_gold[rows] for pool, rows in draws]),
        len(draws[0][1]) if len(draws) == 2 else 0,
    )
