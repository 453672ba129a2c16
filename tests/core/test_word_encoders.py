import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from clstance.config import MemnetConfig
from clstance.models.word_encoders import WordEncoder
from clstance.text.ragged import Ragged
from tests.tiny import tiny_model


def alone(encoder, words):
    kernel = encoder.cnn.weight.view(-1, 6, encoder.window)
    maps = F.conv1d(F.pad(words.T, (0, encoder.window - 1)), kernel, encoder.cnn.bias)
    return torch.cat([encoder.lstm(words)[0].amax(0), maps.amax(1).relu()])


@pytest.mark.parametrize("distinct", [False, True])
@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=12), min_size=1, max_size=6))
def test_each_text_gets_the_vectors_and_gradients_that_it_would_get_alone(distinct, rows):
    torch.manual_seed(0)
    encoder = WordEncoder(6, MemnetConfig(lstm_width=5, cnn_maps=4, cnn_window=3))
    texts, words = Ragged.of([*map(np.array, rows)]), F.pad(torch.randn(9, 6), (0, 0, 1, 0))

    def encode():
        if distinct:
            return torch.cat(encoder.by_distinct_words(words, texts), 1)
        return torch.cat(encoder(words[texts.values], texts), 1)

    found, expected = encode(), torch.stack([alone(encoder, words[row]) for row in rows])
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(x.sum(), [*encoder.parameters()]) for x in (found, expected))
    torch.testing.assert_close(*gradients)
    with torch.no_grad():
        torch.testing.assert_close(encode(), expected)


def test_word_dropout_drops_single_tokens_and_scales_the_rest(tiny_encoder):
    model = tiny_model("memnet", tiny_encoder, word_dropout=0.25)
    tokens = Ragged.of([np.full(4000, 7)])
    whole = model.eval()._distinct_words(tokens)[0][1]
    words, texts = model.train()._distinct_words(tokens)
    assert (texts.values == 0).mean() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(words[texts.values].mean(0), whole, rtol=0.04, atol=1e-6)
