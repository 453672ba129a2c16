import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from clstance.errors import InputError
from clstance.items import Article, Evidence, FramingResult, ItemError, Pair, StanceResult
from clstance.labels import FRAMES, STANCES
from clstance_training.calibration import calibrate
from clstance_training.evaluation import evaluate
from clstance_training.examples import Example
from clstance_training.metrics import headline


def stance_scores(gold, given, groups=None, **options):
    examples = [
        Example(Pair(f"claim {group}", "text"), (label,), columns={"outlet": n % 2})
        for n, (label, group) in enumerate(zip(gold, groups or range(len(gold)), strict=True))
    ]
    return evaluate(examples, [StanceResult(label) for label in given], STANCES, **options)


@given(st.lists(st.tuples(st.sampled_from(STANCES), st.sampled_from(STANCES)), min_size=1))
def test_stance_scores_match_scikit_learn(rows):
    gold, given = zip(*rows, strict=True)
    scores = stance_scores(gold, given)
    assert scores["accuracy"] == pytest.approx(accuracy_score(gold, given))
    assert scores["macro_f1"] == pytest.approx(f1_score(gold, given, average="macro"))
    assert scores["confusion"] == confusion_matrix(gold, given, labels=STANCES).tolist()


def test_framing_scores_match_scikit_learn():
    gold, given = np.random.default_rng(0).random((2, 80, 14)) < 0.2
    frames = np.array(FRAMES)
    examples = [Example(Article("", str(n)), tuple(frames[row])) for n, row in enumerate(gold)]
    scores = evaluate(examples, [FramingResult([*frames[row]]) for row in given], FRAMES)
    for average in "micro", "macro":
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(gold, given, average=average))
    by_class = [row["f1"] for row in scores["classes"].values()]
    assert by_class == pytest.approx(f1_score(gold, given, average=None))


@pytest.mark.parametrize(
    ("answer", "published"), [("unrelated", (34.8, 68.1, 20.3)), ("agree", (40.2, 15.6, 6.7))]
)
def test_constant_answers_score_as_in_the_stance_paper(answer, published):
    gold = np.repeat(STANCES, [474, 87, 409, 2072]).tolist()
    scores = stance_scores(gold, [answer] * len(gold))
    names = "weighted_accuracy", "accuracy", "macro_f1"
    assert [100 * scores[name] for name in names] == pytest.approx(published, abs=0.06)


def test_intervals_resample_claims_and_not_rows():
    gold, given = ["agree"] * 400, ["agree"] * 200 + ["discuss"] * 200
    low, high = stance_scores(gold, given)["intervals"]["accuracy"]
    assert (low, high) == pytest.approx((0.45, 0.55), abs=0.01)
    low, high = stance_scores(gold, given, [n // 40 for n in range(400)])["intervals"]["accuracy"]
    assert (low, high) == pytest.approx((0.2, 0.8), abs=0.01)


def test_scores_by_a_column():
    by = stance_scores(["agree"] * 4, ["agree", "discuss"] * 2, by=["outlet"])["by"]["outlet"]
    assert {value: row["accuracy"] for value, row in by.items()} == {"0": 1, "1": 0}
    with pytest.raises(InputError, match="--by outlets: the data's columns are outlet"):
        stance_scores(["agree"], ["agree"], by=["outlets"])


def test_evidence_counts_from_the_first_rationale_and_an_error_counts_as_wrong():
    examples = [Example(Pair("c", "d"), ("agree",), evidence=((10, 20),))] * 3
    miss, hit = Evidence("", 1, 0, 10), Evidence("", 1, 12, 18)
    results = [StanceResult("agree", evidence=found) for found in ([hit], [miss, miss, hit])]
    scores = evaluate(examples, [*results, StanceResult(error=ItemError("INTERNAL", ""))], STANCES)
    assert scores["evidence"]["precision"] == pytest.approx([1 / 3, 1 / 3, 2 / 3, 2 / 3, 2 / 3])
    assert (scores["errors"], scores["weighted_accuracy"]) == (1, pytest.approx(2 / 3))


def test_a_label_that_the_model_lacks_is_refused_unless_it_is_built_in():
    with pytest.raises(InputError, match="--label 'supports=agree'"):
        stance_scores(["supports", "agree"], ["agree"] * 2)
    examples = [Example(Pair("c", "d"), (label,)) for label in ("agree", "discuss")]
    assert evaluate(examples, [StanceResult("agree")] * 2, STANCES[:2])["accuracy"] == 0.5


def test_calibration_undoes_overconfidence_and_a_shifted_prior():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(4000, 4)) * 1.5 + [0, -2, 0, 2]
    dev = [Example(Pair("c", "d"), (rng.choice(STANCES, p=p),)) for p in softmax(true, axis=1)]
    logits = 3 * (true - [0, -2, 0, 2])
    settings = calibrate("stance", logits, dev, STANCES, 0, np.zeros(4000, bool)).settings
    calibrated = softmax(logits / settings["temperature"] + settings["offsets"], axis=1)
    assert np.abs(calibrated - softmax(true, axis=1)).mean() < 0.01
    assert settings["decision_weights"]["disagree"] > settings["decision_weights"]["unrelated"]


def test_decision_weights_from_a_small_dev_set_are_nearly_the_best():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(24_000, 4)) + np.array([0, -2, 0, 2])
    gold = np.eye(4, dtype=bool)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    examples = [Example(Pair("c", "d"), (STANCES[label],)) for label in gold.argmax(1)]

    def merit(rows):
        size = len(examples[rows])
        rule = calibrate("stance", logits[rows], examples[rows], STANCES, 0, np.zeros(size, bool))
        shift = np.log([*rule.settings["decision_weights"].values()]) + rule.settings["offsets"]
        decided = np.eye(4, dtype=bool)[(logits / rule.settings["temperature"] + shift).argmax(1)]
        scores = headline("stance", gold, decided, STANCES)
        return (scores["macro_f1"] + scores["weighted_accuracy"]) / 2

    small = [merit(slice(start, start + 300)) for start in range(0, 3000, 300)]
    assert merit(slice(0, 8000)) - np.mean(small) < 0.005


def test_only_a_language_with_enough_articles_gets_its_own_threshold():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(410, 14)) * 2
    languages = ["en"] * 200 + ["fr"] * 200 + ["de"] * 10
    shift = np.repeat([1.5, -1.5, 0], [200, 200, 10])[:, None]
    gold = rng.random(logits.shape) < expit(logits + shift)
    dev = [
        Example(Article("", "text"), tuple(np.array(FRAMES)[row]), language)
        for row, language in zip(gold, languages, strict=True)
    ]
    settings = calibrate("framing", logits, dev, FRAMES, 40, np.zeros(410, bool)).settings
    assert settings["thresholds"].keys() == {"en", "fr"}
    assert settings["thresholds"]["en"] < settings["threshold"] < settings["thresholds"]["fr"]
