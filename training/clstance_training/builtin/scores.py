"""The figures on the built-in models' cards."""

from pathlib import Path
from typing import Any

import numpy as np

from clstance.items import StanceResult
from clstance.models import Reader
from clstance.predictor import Predictor
from clstance.predictors import load
from clstance_training.builtin.behaviour import framing_rates, stance_rates
from clstance_training.builtin.stance_data import fnc_split
from clstance_training.corpora import read_examples
from clstance_training.evaluation import evaluate, evidence_needed
from clstance_training.examples import Example
from clstance_training.labelling import gold_matrix

_BINS = 10


def dev_sets(predictor: Predictor[Any], data: Path) -> dict[str, list[Example]]:
    news = read_examples([data / "opennews"], predictor.task, "dev")
    if predictor.task == "framing":
        return {"opennews dev": news}
    return {
        "opennews dev": news,
        "opennews dev, one language": [e for e in news if not e.columns["cross_lingual"]],
        "opennews dev, two languages": [e for e in news if e.columns["cross_lingual"]],
        "FNC-1 held-out stories": fnc_split(data)[1],
    }


def test_sets(predictor: Predictor[Any], data: Path) -> dict[str, list[Example]]:
    corpora = {"FNC-1 test": "fnc1", "ARC test": "arc", "Arabic corpus": "baly2018"}
    if predictor.task == "framing":
        corpora = {"FrameNews-PT": "framenews-pt"}
    return {name: read_examples([data / f], predictor.task, "test") for name, f in corpora.items()}


def score(predictor: Predictor[Any], examples: list[Example]) -> dict[str, Any]:
    results = predictor.predict([e.item for e in examples], evidence_needed(examples))
    probabilities = np.array([[r.probabilities[x] for x in predictor.labels] for r in results])
    gold = gold_matrix(examples, predictor.labels)
    if isinstance(results[0], StanceResult):
        top = probabilities == probabilities.max(1, keepdims=True)
        probabilities, gold = probabilities[top], gold[top]
    error = calibration_error(probabilities.ravel(), gold.ravel())
    return evaluate(examples, results, predictor.labels) | {"calibration_error": error}


def calibration_error(probabilities: np.ndarray, came_true: np.ndarray) -> float:
    """The expected gap between a probability and how often it comes true, over equal bins."""
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, probabilities - came_true)).sum() / len(bins))


def behaviour(predictor: Predictor[Any]) -> dict[str, float]:
    return (stance_rates if predictor.task == "stance" else framing_rates)(predictor)


def all_scores(folder: Path, data: Path) -> dict[str, Any]:
    """Each data set's figures under its name, and the behaviour rates under `behaviour`."""
    predictor = load(folder)
    sets = dev_sets(predictor, data) | test_sets(predictor, data)
    scores = {name: score(predictor, examples) for name, examples in sets.items()}
    if isinstance(predictor.model, Reader):
        thorough = load(folder)
        thorough.model.configure(settle_threshold=None)
        for name, examples in sets.items():
            scores[name]["macro_f1_all_read"] = score(thorough, examples)["macro_f1"]
    return scores | {"behaviour": behaviour(predictor)}
