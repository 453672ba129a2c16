import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clstance.text.ragged import Ragged
from clstance.text.tfidf import cosines, inverse_frequencies, weigh

TEXTS = st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=9), min_size=1, max_size=5)


def dense(texts, idf):
    counts = np.array([np.bincount(text, minlength=12) for text in texts])
    vectors = np.where(counts, 1 + np.log(counts.clip(1)), 0) * idf
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@given(TEXTS, TEXTS)
def test_cosines_equal_those_of_dense_vectors(claims, passages):
    idf = inverse_frequencies(Ragged.of(passages), 12)
    found = cosines(weigh(Ragged.of(claims), idf), weigh(Ragged.of(passages), idf))
    np.testing.assert_allclose(found, dense(passages, idf) @ dense(claims, idf).T, atol=1e-5)


def test_a_word_counts_once_in_each_text():
    idf = inverse_frequencies(Ragged.of([[0, 0, 1], [1]]), 3)
    np.testing.assert_allclose(idf, np.log([4 / 2, 4 / 3, 4 / 1]), rtol=1e-6)
