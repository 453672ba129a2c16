import numpy as np
import pytest
import torch

from clstance.config import MemnetConfig
from clstance.models.word_encoders import WordEncoder
from clstance.text.ragged import Ragged


@pytest.mark.parametrize("route", ["_recur_packed", "_recur_by_length"])
def test_each_text_gets_the_states_that_it_would_get_alone(route):
    torch.manual_seed(0)
    encoder = WordEncoder(6, MemnetConfig(lstm_width=5))
    lengths = [9, 1, 30, 10, 2, 9, 8]
    texts, words = Ragged.of([np.zeros(n, np.int32) for n in lengths]), torch.randn(sum(lengths), 6)
    position = np.concatenate([np.arange(n) for n in lengths])
    states = getattr(encoder, route)(words, texts, texts.row_of_each_value(), position)
    torch.testing.assert_close(
        states, torch.cat([encoder.lstm(t)[0] for t in words.split(lengths)])
    )
