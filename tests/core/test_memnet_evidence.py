import pytest

from clstance.predictors import predictor_for
from tests.tiny import tiny_model


@pytest.mark.parametrize("sign", [1, -1])
def test_the_matching_passage_ranks_first_whichever_sign_training_gives_the_scores(
    tiny_encoder, sign
):
    model = tiny_model("memnet", tiny_encoder)
    model.lstm_matrix.data *= sign
    document = "New school opened.\n\nThe council approved the bridge.\n\nWater price by the river."
    [result] = predictor_for(model, "cpu").predict([("The council approved the bridge", document)])
    assert result.evidence[0].text == "The council approved the bridge."
