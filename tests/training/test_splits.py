import pytest
from hypothesis import given
from hypothesis import strategies as st

from clstance.errors import InputError
from clstance.items import Article, Pair
from clstance_training.examples import Example
from clstance_training.splits import overlap, split_dev, split_fold


def pair(claim, document, label="agree", **fields):
    return Example(Pair(f"claim {claim}", f"document {document}"), (label,), **fields)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1), st.integers(0, 5))
def test_no_claim_is_on_both_sides_and_no_related_pair_is_lost(links, seed):
    examples = [pair(*link) for link in [*links, (100, 100), (101, 101)]]
    rest, dev = split_dev(examples, 0.2, seed)
    assert rest
    assert dev
    assert len(rest) + len(dev) == len(examples)
    assert overlap(dev, rest)["claims"] == 0


def test_documents_stay_apart_although_unrelated_pairs_join_everything():
    examples = [
        pair(claim, document, "agree" if claim // 2 == document // 2 else "unrelated")
        for claim in range(20)
        for document in range(20)
    ]
    rest, dev = split_dev(examples, 0.2, 0)
    assert overlap(dev, rest) == {"claims": 0, "documents": 0}
    for side in rest, dev:
        unrelated = sum(each.weight for each in side if each.labels == ("unrelated",))
        assert unrelated / sum(each.weight for each in side) == pytest.approx(0.9)


def test_translations_and_copies_of_a_story_stay_together():
    stories = [Example(Article("", f"text {n}"), group=f"story {n // 3}") for n in range(30)]
    copies = [Example(Article("", f" TEXT  {n}")) for n in range(30)]
    rest, dev = split_dev(stories + copies, 0.2, 1)
    assert len(dev) == 12
    assert overlap(dev, rest)["bodies"] == 0
    assert {each.group for each in dev} & {each.group for each in rest} == {""}


def test_folds_cover_the_data_once_and_keep_claims_whole():
    examples = [pair(n // 3, n) for n in range(60)]
    splits = [split_fold(examples, 4, fold) for fold in range(4)]
    assert sorted(e.item for _, test in splits for e in test) == sorted(e.item for e in examples)
    assert [(len(test), overlap(test, rest)["claims"]) for rest, test in splits] == [(15, 0)] * 4


def test_a_corpus_s_own_folds_are_followed():
    examples = [pair(n, n, columns={"fold": n % 3}) for n in range(9)]
    assert split_fold(examples, 3, 1)[1] == examples[1::3]
    with pytest.raises(InputError, match="has 3 folds, but 5"):
        split_fold(examples, 5, 0)


def test_one_claim_cannot_be_split():
    with pytest.raises(InputError, match="1 distinct claims"):
        split_dev([pair(0, n) for n in range(9)], 0.2, 0)
