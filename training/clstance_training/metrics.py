"""Scores of 0/1 decisions against 0/1 gold labels, both [examples, labels].

Every headline score is a ratio of sums over examples, so a thousand bootstrap resamples, or fifty
thresholds, cost one matrix product where scikit-learn would take a thousand calls.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clstance.items import Task
from clstance.labels import UNRELATED

_RESAMPLES = 1000


def _tallies(gold: np.ndarray, decided: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """For each example: hits, gold and decisions by label, then its FNC points and their best."""
    related = np.array([label != UNRELATED for label in labels])
    gold_related = gold[:, related].any(1)
    right_side = decided.any(1) & (gold_related == decided[:, related].any(1))
    points = 0.25 * right_side + 0.75 * (gold & decided)[:, related].any(1)
    return np.column_stack([gold & decided, gold, decided, points, 0.25 + 0.75 * gold_related])


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


def _from_sums(task: Task, sums: np.ndarray) -> dict[str, np.ndarray]:
    hits, gold, decided = np.split(sums[..., :-2], 3, axis=-1)
    # As in scikit-learn, a label that is neither present nor predicted is left out of the mean.
    macro_f1 = _ratio(_ratio(2 * hits, gold + decided).sum(-1), (gold + decided > 0).sum(-1))
    if task == "framing":
        micro_f1 = _ratio(2 * hits.sum(-1), (gold + decided).sum(-1))
        return {"micro_f1": micro_f1, "macro_f1": macro_f1}
    return {
        "weighted_accuracy": _ratio(sums[..., -2], sums[..., -1]),
        "accuracy": _ratio(hits.sum(-1), gold.sum(-1)),
        "macro_f1": macro_f1,
    }


def headline(
    task: Task,
    gold: np.ndarray,
    decided: np.ndarray,
    labels: Sequence[str],
    weights: np.ndarray | None = None,
) -> dict[str, float]:
    tallies = _tallies(gold, decided, labels)
    sums = tallies.sum(0) if weights is None else weights @ tallies
    return {name: float(score) for name, score in _from_sums(task, sums).items()}


def intervals(
    task: Task, gold: np.ndarray, decided: np.ndarray, labels: Sequence[str], groups: np.ndarray
) -> dict[str, list[float]]:
    """95% bootstrap intervals. Whole groups are resampled, since their examples err together."""
    tallies = _tallies(gold, decided, labels)
    count = int(groups.max()) + 1
    by_group = np.zeros((count, tallies.shape[1]))
    np.add.at(by_group, groups, tallies)
    rng = np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
    )
    scores = _from_sums(task, np.stack([times @ by_group for times in draws]))
    return {name: np.quantile(score, [0.025, 0.975]).tolist() for name, score in scores.items()}


def by_class(
    gold: np.ndarray, decided: np.ndarray, labels: Sequence[str]
) -> dict[str, dict[str, Any]]:
    hits, support, chosen = (gold & decided).sum(0), gold.sum(0), decided.sum(0)
    columns = {
        "precision": _ratio(hits, chosen),
        "recall": _ratio(hits, support),
        "f1": _ratio(2 * hits, support + chosen),
        "support": support,
    }
    return {
        label: {name: column[place].item() for name, column in columns.items()}
        for place, label in enumerate(labels)
    }


def confusion(gold: np.ndarray, decided: np.ndarray) -> list[list[int]]:
    """Rows are gold labels and columns decisions. With several labels to an example, an entry off
    the diagonal counts those in which the row's was missed and the column's wrongly given."""
    missed, added = (gold & ~decided).astype(np.int64), (decided & ~gold).astype(np.int64)
    return (missed.T @ added + np.diag((gold & decided).sum(0))).tolist()
