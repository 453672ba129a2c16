"""The memory network's input component I: an LSTM and a CNN over word vectors, without padding."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from clstance.config import MemnetConfig
from clstance.encoders.base import to_device
from clstance.text.ragged import Ragged


class WordEncoder(nn.Module):
    """Gives each text two vectors: the LSTM's and the CNN's maxima over its words."""

    def __init__(self, word_width: int, config: MemnetConfig) -> None:
        super().__init__()
        self.window = config.cnn_window
        self.lstm = nn.LSTM(word_width, config.lstm_width)
        self.cnn = nn.Linear(word_width * self.window, config.cnn_maps)

    def forward(self, words: Tensor, texts: Ragged) -> tuple[Tensor, Tensor]:
        """`words` has a vector for each token of `texts`, none of which is empty."""
        owner = texts.row_of_each_value()
        position = np.arange(len(owner)) - texts.offsets[owner]
        lengths = to_device(texts.lengths, words.device)
        outputs = self._recur(words, texts, owner, position), self._convolve(words, owner)
        lstm, cnn = (
            torch.segment_reduce(output.float(), "max", lengths=lengths, unsafe=True)
            for output in outputs
        )
        return lstm, cnn.relu()

    def _recur(self, words: Tensor, texts: Ragged, owner: np.ndarray, at: np.ndarray) -> Tensor:
        # A packed sequence has every text's first word, longest text first, then the second ones.
        rank = np.argsort(np.argsort(-texts.lengths, kind="stable"))
        batch_sizes = np.bincount(at)
        packed_row = (batch_sizes.cumsum() - batch_sizes)[at] + rank[owner]
        source_row = np.empty_like(packed_row)
        source_row[packed_row] = np.arange(len(packed_row))
        packed = PackedSequence(
            words[to_device(source_row, words.device)], torch.from_numpy(batch_sizes)
        )
        return self.lstm(packed)[0].data.index_select(0, to_device(packed_row, words.device))

    def _convolve(self, words: Tensor, owner: np.ndarray) -> Tensor:
        # Zero rows after each text keep a window from reaching into the next.
        gap = self.window - 1
        rows = to_device(np.arange(len(owner)) + gap * owner, words.device)
        spaced = words.new_zeros(len(owner) + gap * (int(owner[-1]) + 1), words.shape[1])
        spaced[rows] = words
        kernel = self.cnn.weight.view(-1, words.shape[1], self.window)
        return F.conv1d(spaced.T[None], kernel, self.cnn.bias)[0].T.index_select(0, rows)
