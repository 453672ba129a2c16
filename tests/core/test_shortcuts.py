"""Caches, the compiled ranker and blocks of pairs must not change an answer."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import clstance
from clstance.cache import Cache
from clstance.models.frozen_ranker import FrozenRanker
from clstance.predictors import blocks, predictor_for
from clstance.text.compiled import text_kernels
from clstance.text.ragged import Ragged
from clstance_ext.encoder import integer_kernels
from tests import tiny
from tests.tiny import WORDS, tiny_model

RANDOM = np.random.default_rng(0)


def sentence(words):
    return " ".join(RANDOM.choice(WORDS.split(), words)) + "."


CLAIMS = [sentence(words) for words in (1, 4, 16, 17, 70)]
DOCUMENTS = ["\n\n".join(sentence(3 + n * 7 % 30) for n in range(count)) for count in (1, 2, 9, 40)]
PAIRS = [(claim, document) for claim in CLAIMS for document in DOCUMENTS]


def table(results):
    return np.array([list(result.probabilities.values()) for result in results])


@pytest.fixture(params=["reader", "memnet", "framing"])
def folder(request):
    return request.getfixturevalue(f"{request.param}_folder")


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9000))))
def test_a_cache_stays_within_its_bytes_and_keeps_the_newest(entries):
    cache = Cache(20_000)
    for key, size in entries:
        cache.put(key, size, size)
        assert 0 <= cache.bytes <= 20_000
        assert cache.get(key) == size or size > 8000


def test_caches_change_no_answer(folder):
    expected = table(clstance.load(folder, cache_bytes=0).predict(PAIRS))
    for cache_bytes in 40_000, 1 << 24:
        predictor = clstance.load(folder, cache_bytes=cache_bytes)
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda pair, p=predictor: p.predict([pair])[0], PAIRS * 2))
        np.testing.assert_allclose(table(found), np.tile(expected, (2, 1)), atol=2e-3)
    hits = predictor.cache_hits
    predictor.predict(PAIRS)
    assert predictor.cache_hits == hits + len(PAIRS)


def test_an_item_is_run_once_and_each_caller_owns_its_result(folder):
    predictor, rows = clstance.load(folder), []
    predictor.model.classifier.register_forward_pre_hook(lambda _, x: rows.append(len(x[0])))
    first, second = predictor.predict([PAIRS[5]] * 2)
    first.probabilities.clear()
    assert predictor.predict([PAIRS[5]]) == [second]
    assert rows == [1]
    predictor.warm_up()
    predictor.warm_up()
    assert rows == [1, 1, 1]


def test_a_cached_pair_gives_as_much_evidence_as_is_asked(reader_folder):
    stance = clstance.load(reader_folder)
    assert [len(stance.predict([PAIRS[3]], count)[0].evidence) for count in (1, 4, 0)] == [1, 4, 0]


def test_the_compiled_ranker_equals_the_one_that_is_trained(tiny_encoder, monkeypatch):
    model = tiny_model("reader", tiny_encoder)
    for parameter in model.ranker.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.count_words(PAIRS)
    model.configure(settle_threshold=0, settle_min_tokens=0)
    # The long document makes it worth sharing the work among threads.
    pairs = PAIRS + [(claim, DOCUMENTS[3] * count) for claim in CLAIMS for count in (9, 10)]
    frozen, threads = predictor_for(model, "cpu").model, torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        compiled = frozen.featurize(pairs)
    finally:
        torch.set_num_threads(threads)
    monkeypatch.setattr("clstance.models.reader.text_kernels", lambda: None)
    for found, expected in zip(compiled, model.featurize(pairs), strict=True):
        np.testing.assert_allclose(found.signals, expected.signals, atol=1e-4)
        np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-3)
        assert found.settled == pytest.approx(expected.settled, abs=1e-4)
        assert found.truncated == expected.truncated


@pytest.mark.parametrize(("kind", "most"), [("reader", 2), ("memnet", 0), ("memnet", 3)])
def test_crossing_equals_predicting_each_pair(tiny_encoder, kind, most, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CLAIMS", 2)
    settings = {"max_passages": 9} if kind == "memnet" else {}
    model = tiny_model(kind, tiny_encoder, decision_weights={"discuss": 1.5}, **settings)
    claims, documents = [*CLAIMS[:2], "", *CLAIMS[2:], "\u200b"], [None, *DOCUMENTS, "\u200b"]
    expected = predictor_for(model).predict([(c, d) for c in claims for d in documents], most)
    crossed = predictor_for(model).cross(iter(claims), iter(documents), most)
    crossed = sorted(crossed, key=lambda row: row[:2])
    grid = predictor_for(model).cross_table(claims, documents)
    for (claim, document, found), result in zip(crossed, expected, strict=True):
        assert (found.stance, found.truncated) == (result.stance, result.truncated)
        assert found.error == result.error
        assert found.probabilities == pytest.approx(result.probabilities, abs=2e-3)
        assert found.evidence == [
            each._replace(score=pytest.approx(each.score, rel=2e-3, abs=1e-6))
            for each in result.evidence
        ]
        row = list(result.probabilities.values()) or np.nan
        np.testing.assert_allclose(grid[claim, document], row, atol=2e-3)


def test_a_block_that_is_not_finite_gives_errors(tiny_encoder):
    model = tiny_model("memnet", tiny_encoder)
    model.classifier.bias.data[0] = torch.nan
    results = [result for *_, result in predictor_for(model).cross(CLAIMS, DOCUMENTS, 1)]
    assert {(r.error.code, r.stance, len(r.evidence)) for r in results} == {("INTERNAL", "", 0)}


@pytest.mark.parametrize(("claims", "documents"), [([], DOCUMENTS), (CLAIMS, []), ([""], [""])])
def test_crossing_nothing_readable(memnet_folder, claims, documents):
    results = list(clstance.load(memnet_folder).cross(claims, documents))
    assert [bool(result.error) for *_, result in results] == [True] * len(claims) * len(documents)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4))
def test_windows_are_even_and_hold_each_token_once(tiny_encoder, lengths):
    framer = tiny_model("framing", tiny_encoder)
    parts = [np.arange(length) + 4 for length in lengths]
    windows, counts = framer._windows(Ragged.of(parts))
    rows = iter(windows)
    for part, count in zip(parts, counts, strict=True):
        own = [next(rows) for _ in range(count)]
        assert count == math.ceil(len(part) / 62)
        assert np.ptp([len(window) for window in own]) <= 1
        assert all((window[0], window[-1]) == (0, 2) for window in own)
        assert np.array_equal(np.concatenate([window[1:-1] for window in own]), part)


@pytest.mark.skipif(integer_kernels() is None, reason="needs kernels and AVX2")
@pytest.mark.parametrize("kind", ["reader", "framing"])
def test_mixed_precision_repeats_only_close_calls(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(tiny, "WIDTH", 128)
    model = tiny_model(kind, tiny.write_encoder(tmp_path), tolerates_int8=True)
    model.relabel(["for", "against"])
    rough, exact = (table(predictor_for(model, "cpu", p).predict(PAIRS)) for p in ("int8", "int16"))
    # Puts the decision on the first pair's answer, and far from most of the others.
    if kind == "reader":
        model.configure(decision_weights={"for": float(rough[0, 1] / rough[0, 0])})
    else:
        model.configure(threshold=float(rough[0, 0]))
    mixed = table(predictor_for(model, "cpu").predict(PAIRS))
    is_rough, is_exact = (np.abs(mixed - each).max(1) < 1e-6 for each in (rough, exact))
    assert is_exact[0]
    assert is_rough.any()
    assert (is_rough ^ is_exact).all()


@pytest.mark.skipif(text_kernels() is None, reason="needs the compiled kernels")
def test_projecting_every_word_at_once_ranks_the_same(tiny_encoder):
    model = tiny_model("reader", tiny_encoder)
    groups = [(model.prepare_claims(CLAIMS), model.prepare_documents(DOCUMENTS)[3].passages)]
    eager, lazy = (FrozenRanker(model.ranker, now)(groups) for now in (True, False))
    for found, expected in zip(eager, lazy, strict=True):
        np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)
