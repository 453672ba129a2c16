"""The memory network's input component I: an LSTM and a CNN over word vectors."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from clstance.config import MemnetConfig
from clstance.encoders.base import to_device
from clstance.text.ragged import Ragged
from clstance_ext.recurrent import lstm_maxima


class Packing(NamedTuple):
    """Every text's first token, longest text first, then the second ones, and so on."""

    ranks: np.ndarray  # each text's place among them
    sizes: np.ndarray  # how many texts have a first token, a second...
    places: np.ndarray  # where each token goes
    sources: np.ndarray  # which token each place has

    @classmethod
    def of(cls, texts: Ragged) -> "Packing":
        owner = texts.row_of_each_value()
        position = np.arange(len(owner)) - texts.offsets[owner]
        ranks = np.argsort(np.argsort(-texts.lengths, kind="stable"))
        sizes = np.bincount(position)
        places = (sizes.cumsum() - sizes)[position] + ranks[owner]
        sources = np.empty_like(places)
        sources[places] = np.arange(len(places))
        return cls(ranks, sizes, places, sources)


class WordEncoder(nn.Module):
    """Gives each text two vectors: the LSTM's and the CNN's maxima over its words.

    No text may be empty.
    """

    def __init__(self, word_width: int, config: MemnetConfig) -> None:
        super().__init__()
        self.window = config.cnn_window
        self.lstm = nn.LSTM(word_width, config.lstm_width)
        self.cnn = nn.Linear(word_width * self.window, config.cnn_maps)

    def forward(self, words: Tensor, texts: Ragged) -> tuple[Tensor, Tensor]:
        """`words` has a vector for each token. This takes the fewest launches, as suits a GPU."""
        packing, device = Packing.of(texts), words.device
        packed = words[to_device(packing.sources, device)], torch.from_numpy(packing.sizes)
        states = self.lstm(PackedSequence(*packed))[0].data
        states = states.index_select(0, to_device(packing.places, device))
        rows, size = self._spaced(texts)
        places, spaced = to_device(rows, device), words.new_zeros(size, words.shape[1])
        spaced[places] = words
        kernel = self.cnn.weight.view(-1, words.shape[1], self.window)
        maps = F.conv1d(spaced.T[None], kernel, self.cnn.bias)[0].T.index_select(0, places)
        lengths = to_device(texts.lengths, device)
        return _maxima(states, lengths), _maxima(maps, lengths).relu()

    def by_distinct_words(self, words: Tensor, texts: Ragged) -> tuple[Tensor, Tensor]:
        """The same with the least arithmetic, as suits a CPU: each word meets the weights once.

        The tokens are rows of `words`, whose first row is zeros.
        """
        lstm, packing = dict(self.lstm.named_parameters()), Packing.of(texts)
        gates = F.linear(words, lstm["weight_ih_l0"], lstm["bias_ih_l0"] + lstm["bias_hh_l0"])
        order = torch.from_numpy(texts.values[packing.sources])
        states = lstm_maxima(gates, order, packing.sizes.tolist(), lstm["weight_hh_l0"])

        # A window's result is a sum of one row for each of its words, by the word and its place.
        kernel = self.cnn.weight.view(-1, words.shape[1], self.window).permute(2, 0, 1)
        parts = F.linear(words, kernel.flatten(0, 1)).view(-1, self.cnn.out_features)
        rows, size = self._spaced(texts)
        spaced, shifts = np.zeros(size, np.int64), np.arange(self.window)
        spaced[rows] = texts.values
        windows = torch.from_numpy(spaced[rows[:, None] + shifts] * self.window + shifts)
        maps = _maxima(F.embedding_bag(windows, parts, mode="sum"), torch.from_numpy(texts.lengths))
        return states[packing.ranks].float(), (maps + self.cnn.bias).relu()

    def _spaced(self, texts: Ragged) -> tuple[np.ndarray, int]:
        """Each token's row, and the number of rows, when zero rows after each text keep a window
        from reaching into the next."""
        gap, tokens = self.window - 1, len(texts.values)
        return np.arange(tokens) + gap * texts.row_of_each_value(), tokens + gap * len(texts)


def _maxima(values: Tensor, lengths: Tensor) -> Tensor:
    return torch.segment_reduce(values.float(), "max", lengths=lengths, unsafe=True)
