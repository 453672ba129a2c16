"""Turning a model's logits on dev into calibrated probabilities and a rule for deciding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax

from clstance.items import Task
from clstance.labels import UNRELATED
from clstance_training.examples import Example
from clstance_training.labelling import gold_matrix
from clstance_training.metrics import headline

_THRESHOLDS = np.arange(10, 60) / 100
_PRIOR_POWERS = np.linspace(0, 1, 21)
_LOG_FACTORS = np.linspace(-1, 1, 21)


@dataclass(frozen=True)
class Calibration:
    settings: dict[str, Any]  # the fields of the model's config that it decides
    scores: dict[str, float]  # on dev, with those settings
    loss: float  # the calibrated log loss on dev

    @property
    def score(self) -> float:
        return _merit(self.scores)


def _merit(scores: dict[str, float]) -> float:
    """Plain accuracy is left out: always answering `unrelated` does well on it."""
    return float(np.mean([score for name, score in scores.items() if name != "accuracy"]))


def calibrate(
    task: Task,
    logits: np.ndarray,
    dev: Sequence[Example],
    labels: Sequence[str],
    threshold_articles: int,
    settled: np.ndarray,
) -> Calibration:
    """`settled` marks the pairs that a ranker calls unrelated, whatever their logits."""
    gold = gold_matrix(dev, labels)
    weights = np.array([example.weight for example in dev], dtype=np.float64)
    weights /= weights.mean()
    temperature, offsets, loss = _fit_scaling(task, logits, gold, weights * ~settled)
    scaled = logits / temperature + offsets
    if task == "stance":
        probabilities = softmax(scaled, axis=1)
        probabilities[settled] = [label == UNRELATED for label in labels]
        rule, decided = _fit_decision_weights(probabilities, gold, labels, weights)
    else:
        languages = np.array([example.language for example in dev])
        rule, decided = _fit_thresholds(
            expit(scaled), gold, labels, weights, languages, threshold_articles
        )
    settings = {"temperature": temperature, "offsets": offsets.tolist(), **rule}
    return Calibration(settings, headline(task, gold, decided, labels, weights), loss)


def _fit_scaling(
    task: Task, logits: np.ndarray, gold: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """The temperature and offsets of least log loss. The offsets undo the prior of class-balanced
    batches. A standard normal prior on them, and on the log temperature, keeps a small dev set
    from pushing either far."""

    def log_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        sharpened = logits.astype(np.float64) * np.exp(-parameters[0])
        scaled = sharpened + parameters[1:]
        if task == "stance":
            log_likelihood = log_softmax(scaled, axis=1) * gold
            residual = softmax(scaled, axis=1) - gold
        else:
            log_likelihood = log_expit(np.where(gold, scaled, -scaled))
            residual = expit(scaled) - gold
        gradient = np.r_[-weights @ (residual * sharpened).sum(1), weights @ residual]
        return -weights @ log_likelihood.sum(1), gradient

    def with_prior(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = log_loss(parameters)
        return loss + parameters @ parameters / 2, gradient + parameters

    start = np.zeros(1 + logits.shape[1])
    bounds = [(-3, 3)] + [(None, None)] * logits.shape[1]
    best = minimize(with_prior, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(np.exp(best[0])), best[1:], float(log_loss(best)[0] / len(gold))


def _peak(scores: Sequence[float]) -> int:
    """The best place on a curve, averaged with its neighbours so that one lucky point does not
    win; the middle one of a tie."""
    smooth = np.convolve(np.pad(scores, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")
    tied = np.flatnonzero(smooth >= smooth.max() - 1e-12)
    return int(tied[len(tied) // 2])


def _top_label(scores: np.ndarray) -> np.ndarray:
    return np.eye(scores.shape[1], dtype=bool)[scores.argmax(1)]


def _fit_decision_weights(
    probabilities: np.ndarray, gold: np.ndarray, labels: Sequence[str], weights: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """The weights of the best score that the calibrated probabilities expect. The score on the gold
    labels, of which the rarest may occur a dozen times, is too noisy to tune more than one."""
    chances = probabilities * weights[:, None]

    def best_of(candidates: np.ndarray) -> np.ndarray:
        decisions = (_top_label(probabilities * each) for each in candidates)
        return candidates[_peak([_expected_merit(chances, each, labels) for each in decisions])]

    prior = weights @ gold + 1
    chosen = best_of((prior / prior.max()) ** -_PRIOR_POWERS[:, None])
    rarer = np.delete(np.eye(len(labels)), prior.argmax(), axis=0)
    for label in [*rarer] * 2:
        chosen = best_of(chosen * np.exp(_LOG_FACTORS[:, None] * label))
    rule = {"decision_weights": dict(zip(labels, chosen.tolist(), strict=True))}
    return rule, _top_label(probabilities * chosen)


def _expected_merit(chances: np.ndarray, decided: np.ndarray, labels: Sequence[str]) -> float:
    """Scores the expected confusion matrix, as one weighted example for each of its cells."""
    confusion, each = chances.T @ decided, np.eye(len(labels), dtype=bool)
    rows, columns = np.indices(confusion.shape).reshape(2, -1)
    return _merit(headline("stance", each[rows], each[columns], labels, confusion.ravel()))


def _fit_thresholds(
    probabilities: np.ndarray,
    gold: np.ndarray,
    labels: Sequence[str],
    weights: np.ndarray,
    languages: np.ndarray,
    least_articles: int,
) -> tuple[dict[str, Any], np.ndarray]:
    """The threshold of best micro-F1 for all articles, and for each language that has enough."""

    def best_for(rows: np.ndarray) -> float:
        scores = [
            headline("framing", gold[rows], probabilities[rows] >= at, labels, weights[rows])
            for at in _THRESHOLDS
        ]
        return float(_THRESHOLDS[_peak([score["micro_f1"] for score in scores])])

    common = best_for(np.ones(len(gold), dtype=bool))
    own = {
        str(language): best_for(languages == language)
        for language, count in zip(*np.unique(languages, return_counts=True), strict=True)
        if language and count >= least_articles
    }
    thresholds = np.array([own.get(language, common) for language in languages])
    return {"threshold": common, "thresholds": own}, probabilities >= thresholds[:, None]
