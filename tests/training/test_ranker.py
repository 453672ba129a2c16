import random
from dataclasses import replace

import pytest
import torch

from clstance.items import Pair
from clstance.predictors import predictor_for
from clstance_training.examples import Example
from clstance_training.ranker import fit_ranker
from tests.tiny import WORDS, tiny_model


def verdicts(count, seed):
    """The rationale is the first paragraph, and the claim is copied from another."""
    rng = random.Random(seed)
    for _ in range(count):
        paragraphs = [" ".join(rng.sample(WORDS.split(), 8)) + "." for _ in range(5)]
        pair = Pair(rng.choice(paragraphs[1:]), "\n\n".join(paragraphs))
        yield Example(pair, ("agree",), evidence=((0, len(paragraphs[0])),))


def test_a_few_rationales_among_many_pairs_teach_where_the_evidence_is(tiny_encoder):
    model = tiny_model("reader", tiny_encoder)
    unseen = [example.item for example in verdicts(20, seed=2)]

    def found():
        return sum(r.evidence[0].start == 0 for r in predictor_for(model).predict(unseen))

    assert found() == 0
    unmarked = [replace(example, evidence=()) for example in verdicts(200, seed=0)]
    fit_ranker(model, [*unmarked, *verdicts(15, seed=1)], [], seed=0, steps=1)
    assert found() == 20


@pytest.mark.parametrize(("doubt", "threshold"), [(0.1, 0.95), (0.97, 0.97), (1, None)])
def test_few_labels_keep_a_gate_and_settle_none_of_their_related_pairs(
    tiny_encoder, doubt, threshold
):
    model = tiny_model("reader", tiny_encoder, settle_threshold=0.95, settle_min_tokens=0)
    last = model.ranker.gate[-1]
    last.weight.zero_()
    last.bias.copy_(torch.tensor(doubt).logit())
    examples = [*verdicts(12, seed=0)]
    fit_ranker(model, examples[:8], examples[8:], seed=0)
    assert model.config.settle_threshold == pytest.approx(threshold, abs=1e-3)
    assert not last.weight.any()
    assert {pair.settled for pair in model.featurize([e.item for e in examples])} == {None}
