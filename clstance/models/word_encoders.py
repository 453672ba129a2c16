"""The memory network's input component I: an LSTM and a CNN over word vectors."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from clstance.config import MemnetConfig
from clstance.encoders.base import to_device
from clstance.text.ragged import Ragged

_BAND_RATIO = 1.4  # of the longest text in a band to the shortest, at most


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
        recur = self._recur_packed if words.is_cuda else self._recur_by_length
        outputs = recur(words, texts, owner, position), self._convolve(words, owner)
        lstm, cnn = (
            torch.segment_reduce(output.float(), "max", lengths=lengths, unsafe=True)
            for output in outputs
        )
        return lstm, cnn.relu()

    def _recur_by_length(
        self, words: Tensor, texts: Ragged, owner: np.ndarray, at: np.ndarray
    ) -> Tensor:
        """Outside cuDNN a packed LSTM is unfused, and its backward pass is quadratic in the length,
        so texts of like length are padded together instead."""
        bands = np.log(texts.lengths) // np.log(_BAND_RATIO)
        start, stride = np.empty((2, len(texts)), dtype=np.int64)
        outputs, size = [], 0
        for band in np.unique(bands):
            members = np.flatnonzero(bands == band)
            # Padding comes after a text's words, so whatever fills it cannot reach them.
            rows = texts.offsets[members] + np.arange(texts.lengths[members].max())[:, None]
            padded = words[to_device(rows.clip(max=len(words) - 1), words.device)]
            outputs.append(self.lstm(padded)[0].flatten(0, 1))
            start[members], stride[members] = size + np.arange(len(members)), len(members)
            size += rows.size
        places = to_device(start[owner] + at * stride[owner], words.device)
        return torch.cat(outputs).index_select(0, places)

    def _recur_packed(
        self, words: Tensor, texts: Ragged, owner: np.ndarray, at: np.ndarray
    ) -> Tensor:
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
