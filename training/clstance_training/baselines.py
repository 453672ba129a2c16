"""The stance baselines that need no network: one constant answer, and TF-IDF alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from clstance.errors import InputError
from clstance.items import Evidence, StanceResult
from clstance.labels import STANCES
from clstance_training.batches import featurize
from clstance_training.calibration import calibrate
from clstance_training.evaluation import EVIDENCE_RANKS, evaluate, task_of
from clstance_training.examples import Example
from clstance_training.labelling import gold_matrix, label_set
from clstance_training.recipe import Recipe
from clstance_training.splits import Sets
from clstance_training.starting import starting_model

_VOCABULARY_SETTINGS = {"encoder", "vector_files", "fold_spelling"}

Answers = Callable[[Sequence[Example]], list[StanceResult]]


def score_baseline(recipe: Recipe, given: Sets) -> dict[str, Any]:
    """Scores on dev and test. It learns from the target, or from the source if there is none."""
    sets = given.for_training(recipe)
    training = sets.target or sets.source
    labels = label_set(training, STANCES)
    if task_of(training) != "stance" or recipe.baseline not in ("tfidf", *labels):
        raise InputError(
            f"baseline = {recipe.baseline!r}: a baseline is for stance, and is tfidf or the label "
            "to answer with"
        )
    if recipe.baseline == "tfidf":
        answers = _fit_tfidf(recipe, training, sets.dev or training, labels)
    else:
        answers = _always(recipe.baseline or "")
    scores = {
        name: evaluate(examples, answers(examples), labels, (), training)
        for name, examples in {"dev": sets.dev, "test": sets.test}.items()
        if examples
    }
    return {"task": "stance", "recipe": recipe.model_dump(mode="json"), "history": {}, **scores}


def _always(label: str) -> Answers:
    return lambda examples: [StanceResult(label, {label: 1.0}) for _ in examples]


def _fit_tfidf(
    recipe: Recipe, training: Sequence[Example], dev: Sequence[Example], labels: list[str]
) -> Answers:
    """A logistic regression on the maximum and mean of the cosines that gate the memory network,
    with the decision rule tuned on dev as the networks' is."""
    own = {key: value for key, value in recipe.model.items() if key in _VOCABULARY_SETTINGS}
    memnet = starting_model(Recipe(model={"kind": "memnet", **own}), "stance", training)
    memnet.count_words([example.item for example in training])

    def summarised(features: list[Any]) -> np.ndarray:
        return np.array([(pair.cosines.max(), pair.cosines.mean()) for pair in features])

    regression = make_pipeline(StandardScaler(), LogisticRegression())
    regression.fit(summarised(featurize(memnet, training)), gold_matrix(training, labels).argmax(1))
    logits = regression.predict_log_proba(summarised(featurize(memnet, dev)))
    rule = calibrate("stance", logits, dev, labels, 0, np.zeros(len(dev), dtype=bool)).settings
    shift = np.log([*rule["decision_weights"].values()]) + rule["offsets"]

    def answers(examples: Sequence[Example]) -> list[StanceResult]:
        features = featurize(memnet, examples)
        logits = regression.predict_log_proba(summarised(features))
        chosen = (logits / rule["temperature"] + shift).argmax(1)
        return [
            StanceResult(labels[place], evidence=_best_passages(example.item[1], pair))
            for place, example, pair in zip(chosen, examples, features, strict=True)
        ]

    return answers


def _best_passages(text: str, pair: Any) -> list[Evidence]:
    best = np.argsort(-pair.cosines, kind="stable")[:EVIDENCE_RANKS]
    spans = [pair.document.spans[index] for index in best]
    return [
        Evidence(text[start:end], float(pair.cosines[index]), start, end)
        for index, (start, end) in zip(best, spans, strict=True)
    ]
