import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import clstance
from clstance.errors import InputError
from clstance.predictors import predictor_for
from tests.tiny import tiny_model

GOOD = ("The bridge opened", "The council met.\n\nThe new bridge opened on Monday.")
LONG = ("The tax was rejected", "\n".join(f"The town said {n} words." for n in range(200)))


@pytest.fixture(scope="module", params=["reader", "memnet", "framing"])
def predictor(request):
    return clstance.load(request.getfixturevalue(f"{request.param}_folder"))


@pytest.fixture(scope="module", params=["reader", "memnet"])
def stance(request):
    return clstance.load(request.getfixturevalue(f"{request.param}_folder"))


def test_an_item_does_not_depend_on_its_neighbours(predictor):
    (alone,) = predictor.predict([GOOD])
    results = predictor.predict([LONG, GOOD, (LONG[0], GOOD[1]), GOOD])
    assert results[1].probabilities == pytest.approx(alone.probabilities, abs=2e-3)
    assert results[3].probabilities == pytest.approx(alone.probabilities, abs=2e-3)
    assert results[0].probabilities != pytest.approx(alone.probabilities, abs=2e-3)


@pytest.mark.parametrize(
    ("bad", "code", "cause"),
    [
        ((" ", "\n"), "INVALID_ARGUMENT", "empty"),
        (("\u200b", "\u200b"), "INVALID_ARGUMENT", "no characters"),
        (("ᚠᚢᚦ ᚨᚱ.", "ᚲᚷ, ᚹᚺ!"), "INVALID_ARGUMENT", "no characters"),
        (("a", None), "INVALID_ARGUMENT", "must be a string"),
        (("a", "\ud800"), "INVALID_ARGUMENT", "surrogate"),
        ("ab", "INVALID_ARGUMENT", "must be a tuple"),
        (("a" * 4001, "b"), "RESOURCE_EXHAUSTED", "4,001 characters"),
        (("a", "b" * 1_000_001), "RESOURCE_EXHAUSTED", "the limit is 1,000,000"),
    ],
)
def test_a_bad_item_costs_no_other_its_result(predictor, bad, code, cause):
    before, failed, after = predictor.predict([GOOD, bad, LONG])
    assert (before.error, after.error, failed.error.code) == (None, None, code)
    assert cause in failed.error.message


def test_a_stream_keeps_the_order_across_chunks(predictor):
    items = [GOOD if index % 7 else ("", "") for index in range(600)]
    failed = [bool(result.error) for result in predictor.stream(iter(items))]
    assert failed == [index % 7 == 0 for index in range(600)]


@given(claim=st.text(min_size=1), document=st.text(min_size=1))
def test_any_text_gets_exact_evidence_or_an_error(stance, claim, document):
    (result,) = stance.predict([(claim, document)])
    if result.error:
        assert result.error.code == "INVALID_ARGUMENT"
    else:
        assert sum(result.probabilities.values()) == pytest.approx(1, abs=1e-5)
        assert result.evidence
        assert all(document[e.start : e.end] == e.text for e in result.evidence)


def test_the_last_of_200_paragraphs_counts(stance):
    (result,) = stance.predict([(LONG[0], f"{LONG[1]}\nThe tax was rejected.")])
    assert result.evidence[0].text == "The tax was rejected."
    assert not result.truncated


def test_cross_equals_predicting_each_pair(stance):
    claims, documents = [GOOD[0], "", LONG[0]], [GOOD[1], LONG[1], " "]
    results = {(c, d): result for c, d, result in stance.cross(claims, documents, max_evidence=1)}
    assert len(results) == 9
    for (c, d), result in results.items():
        (expected,) = stance.predict([(claims[c], documents[d])], max_evidence=1)
        assert result.probabilities == pytest.approx(expected.probabilities, abs=2e-3)
        assert [e.text for e in result.evidence] == [e.text for e in expected.evidence]
        assert bool(result.error) == bool(expected.error)


@pytest.mark.parametrize(
    ("kind", "settings", "item"),
    [
        ("memnet", {"max_passages": 9}, LONG),
        ("memnet", {}, (GOOD[0], "a\n" * 20_001)),
        ("reader", {}, (LONG[1][:900], GOOD[1])),
        ("framing", {}, LONG),
    ],
)
def test_unread_text_is_reported_as_truncated(tiny_encoder, kind, settings, item):
    results = predictor_for(tiny_model(kind, tiny_encoder, **settings)).predict([item, GOOD])
    assert [result.truncated for result in results] == [True, False]


def test_the_ranker_settles_only_long_documents_and_only_with_an_unrelated_label(tiny_encoder):
    model = tiny_model("reader", tiny_encoder, settle_threshold=0)
    long, short = predictor_for(model).prepare([LONG, GOOD])
    assert (long.tokens, long.result.stance, short.result) == (0, "unrelated", None)
    model.relabel(["for", "against"])
    assert predictor_for(model).prepare([LONG])[0].result is None


def test_decision_weights_change_the_decision_and_not_the_probabilities(tiny_encoder):
    model = tiny_model("reader", tiny_encoder)
    (plain,) = predictor_for(model).predict([GOOD])
    rarest = min(plain.probabilities, key=plain.probabilities.get)
    model.configure(decision_weights={rarest: 1e6})
    (weighted,) = predictor_for(model).predict([GOOD])
    assert (weighted.stance, weighted.probabilities) == (rarest, plain.probabilities)


def test_a_language_has_its_own_threshold_however_it_is_written(tiny_encoder):
    framing = predictor_for(tiny_model("framing", tiny_encoder, threshold=1, thresholds={"es": 0}))
    results = framing.predict([(*GOOD, code) for code in ("es-MX", "ES", "fr", None)])
    assert [len(result.frames) for result in results] == [14, 14, 0, 0]


def test_not_a_number_is_an_error(tiny_encoder):
    for kind in "reader", "framing":
        model = tiny_model(kind, tiny_encoder)
        model.classifier.bias.data[0] = torch.nan
        assert predictor_for(model).predict([GOOD])[0].error.code == "INTERNAL"


def test_a_batch_that_runs_out_of_memory_is_split(tiny_encoder):
    predictor = predictor_for(tiny_model("reader", tiny_encoder))

    def room_for_two(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    predictor.model.classifier.register_forward_pre_hook(room_for_two)
    results = predictor.predict([(f"claim {n}", GOOD[1]) for n in range(7)])
    assert [result.error for result in results] == [None] * 7


def test_a_missing_device_is_named(reader_folder):
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        clstance.load(reader_folder, device="cuda:99")


def test_a_memory_network_finds_the_evidence_whichever_sign_its_scores_took(tiny_encoder):
    model = tiny_model("memnet", tiny_encoder)
    model.cnn_matrix.data.neg_()
    (result,) = predictor_for(model).predict([GOOD])
    assert result.evidence[0].text == "The new bridge opened on Monday."
