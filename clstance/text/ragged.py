"""Rows of token ids of different lengths, stored without padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, and `offsets` runs from 0 to the end."""

    values: np.ndarray  # int32
    offsets: np.ndarray  # int64, one more than there are rows

    @classmethod
    def of(cls, rows: Sequence[np.ndarray]) -> "Ragged":
        offsets = np.zeros(len(rows) + 1, np.int64)
        if not len(rows):
            return cls(np.zeros(0, np.int32), offsets)
        offsets[1:] = list(accumulate(map(len, rows)))
        return cls(np.concatenate(rows, dtype=np.int32, casting="unsafe"), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def rows(self, start: int, stop: int) -> "Ragged":
        """Rows `start` up to `stop`, sharing these values."""
        if start == 0 and stop == len(self):
            return self
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def row_of_each_value(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)
