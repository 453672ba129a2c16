import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clstance_ext.recurrent import lstm_maxima

falling = st.lists(st.integers(1, 8), min_size=1, max_size=9).map(lambda x: sorted(x)[::-1])


def case(sizes, width, scale=1):
    torch.manual_seed(0)
    inputs, weights = scale * torch.randn(7, 4 * width), torch.randn(4 * width, width) / width**0.5
    return inputs, torch.randint(7, [sum(sizes)]), sizes, weights


@given(falling, st.sampled_from([1, 7, 16, 37, 300]), st.sampled_from([1, 200]))
def test_the_kernel_equals_the_definition(sizes, width, scale):
    inputs, words, sizes, weights = case(sizes, width, scale)
    expected = lstm_maxima(inputs.double(), words, sizes, weights.double()).float()
    torch.testing.assert_close(lstm_maxima(inputs, words, sizes, weights), expected)


def test_a_word_that_is_not_a_number_spoils_only_its_text():
    inputs, _, sizes, weights = case([2, 2, 1], 5)
    inputs[3] = torch.nan
    largest = lstm_maxima(inputs, torch.tensor([0, 1, 3, 2, 0]), sizes, weights)
    assert largest.isnan().tolist() == [[True] * 5, [False] * 5]


@pytest.mark.parametrize(
    ("words", "sizes"), [([0, 7], [2]), ([-1], [1]), ([0, 0, 0], [1, 2]), ([0], [2]), ([], [])]
)
def test_the_kernel_refuses_what_would_leave_its_arrays(words, sizes):
    inputs, _, _, weights = case([1], 5)
    with pytest.raises(ValueError, match=r"unknown|sizes"):
        lstm_maxima(inputs, torch.tensor(words, dtype=torch.int32), sizes, weights)
