"""Which examples each step trains on. A batch depends only on the seed and the step, so a resumed
run, and every rank of a distributed one, draws the same batches without any saved state."""

from collections.abc import Sequence

import numpy as np

from clstance.errors import InputError
from clstance_training.examples import Example


def draw_chances(
    weights: np.ndarray,
    groups: np.ndarray,
    targets: np.ndarray,
    class_balance: float,
    group_balance: float,
) -> np.ndarray:
    """Each example's share of the draws: its weight, divided by the size of its group and by the
    weight of its class, each raised to a power. `targets` is [examples, labels]."""
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0):
        raise InputError("example weights must be finite, not negative, and not all zero")
    weights = weights / np.bincount(groups)[groups] ** float(group_balance)
    # Articles without a frame form a class of their own.
    member = np.column_stack([targets, targets.sum(1) == 0])
    member = member / member.sum(1, keepdims=True)
    weights /= np.maximum(member @ (weights @ member), 1e-12) ** class_balance
    return weights / weights.sum()


def groups_of(examples: Sequence[Example]) -> np.ndarray:
    """A number for each example's group. Without a group, that is its claim or its article."""
    numbers: dict[object, int] = {}
    keys = (example.group or example.subject for example in examples)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


class Sampler:
    """An endless stream of example indices, cut into batches."""

    def __init__(
        self, chances: np.ndarray, classes: np.ndarray, batch_size: int, seed: Sequence[int]
    ) -> None:
        self.batch_size = batch_size
        self._chances = chances
        self._classes = classes
        self._seed = list(seed)
        self._latest = (-1, np.empty(0, dtype=np.int64))

    def __len__(self) -> int:
        return len(self._classes)

    def batch(self, step: int) -> np.ndarray:
        places = np.arange(step * self.batch_size, (step + 1) * self.batch_size)
        epochs, places = np.divmod(places, len(self))
        drawn = [self._epoch(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)]
        # An epoch's classes take turns, which row-by-row pairs must not inherit.
        return np.random.default_rng([*self._seed, 1, step]).permutation(np.concatenate(drawn))

    def drawn(self, steps: int) -> np.ndarray:
        """The distinct examples that the first `steps` batches hold."""
        seen = np.zeros(len(self), dtype=bool)
        for epoch, start in enumerate(range(0, steps * self.batch_size, len(self))):
            seen[self._epoch(epoch)[: steps * self.batch_size - start]] = True
            if seen.all():
                break
        return np.flatnonzero(seen)

    def _epoch(self, epoch: int) -> np.ndarray:
        if self._latest[0] != epoch:
            rng = np.random.default_rng([*self._seed, 0, epoch])
            self._latest = epoch, self._spread_classes(self._resample(rng), rng)
        return self._latest[1]

    def _resample(self, rng: np.random.Generator) -> np.ndarray:
        """Systematic resampling: with equal chances, every example comes exactly once."""
        order = rng.permutation(len(self))
        points = (np.arange(len(self)) + rng.uniform(0.001, 0.999)) / len(self)
        ends = np.cumsum(self._chances[order])
        return order[np.searchsorted(ends, points).clip(max=len(self) - 1)]

    def _spread_classes(self, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An order in which every batch has close to the epoch's mix of classes."""
        place = np.empty(len(drawn))
        for label in np.unique(self._classes):
            members = self._classes[drawn] == label
            count = int(members.sum())
            place[members] = (rng.permutation(count) + rng.random(count)) / max(count, 1)
        return drawn[np.argsort(place)]
