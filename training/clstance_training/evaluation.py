"""Scoring results against gold labels: the figures of `clstance evaluate` and of a run's report."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from clstance.errors import InputError
from clstance.items import FramingResult, Pair, StanceResult, Task
from clstance.labels import FRAMES, STANCES, label_key
from clstance_training import metrics
from clstance_training.examples import Example
from clstance_training.labelling import gold_matrix, indicator_matrix, label_set
from clstance_training.sampling import groups_of
from clstance_training.splits import overlap

EVIDENCE_RANKS = 5

Result = StanceResult | FramingResult


def task_of(examples: Sequence[Example]) -> Task:
    return "stance" if isinstance(examples[0].item, Pair) else "framing"


def evidence_needed(examples: Sequence[Example]) -> int:
    return EVIDENCE_RANKS if any(example.evidence for example in examples) else 0


def decisions(result: Result) -> list[str]:
    if isinstance(result, FramingResult):
        return result.frames
    return [result.stance] if result.stance else []


def scored_labels(examples: Sequence[Example], model_labels: Sequence[str]) -> list[str]:
    """The model's labels, and any built-in one that only the data has, which it can only miss.
    Any other label is more likely another name for one of the model's."""
    built_in = STANCES if task_of(examples) == "stance" else FRAMES
    known = {label_key(label) for label in model_labels}
    used = label_set(examples, built_in)
    extra = [label for label in used if label_key(label) not in known]
    for label in extra:
        if label not in built_in or len(extra) == len(used):
            raise InputError(
                f"the data has the label {label!r}, but the model's are {', '.join(model_labels)}; "
                f"say which it means, as in --label '{label}={model_labels[0]}'"
            )
    return [*model_labels, *extra]


def column_values(examples: Sequence[Example], column: str) -> list[str]:
    if column == "language" and any(example.language for example in examples):
        return [example.language for example in examples]
    if not any(column in example.columns for example in examples):
        names = dict.fromkeys(name for example in examples[:100] for name in example.columns)
        raise InputError(f"--by {column}: the data's columns are {', '.join(names)}")
    cells = (example.columns.get(column) for example in examples)
    return ["" if cell is None else str(cell) for cell in cells]


def evaluate(
    examples: Sequence[Example],
    results: Sequence[Result],
    model_labels: Sequence[str],
    by: Sequence[str] = (),
    trained_on: Sequence[Example] = (),
) -> dict[str, Any]:
    """Scores as fractions. An item with an error counts as answered wrongly."""
    task, labels = task_of(examples), scored_labels(examples, model_labels)
    gold = gold_matrix(examples, labels)
    decided = indicator_matrix([decisions(result) for result in results], labels)
    scores: dict[str, Any] = {
        "examples": len(examples),
        "errors": sum(result.error is not None for result in results),
        **metrics.headline(task, gold, decided, labels),
        "intervals": metrics.intervals(task, gold, decided, labels, groups_of(examples)),
        "classes": metrics.by_class(gold, decided, labels),
        "confusion": metrics.confusion(gold, decided),
    }
    if task == "framing":
        scores["top_frame_accuracy"] = _top_frame_accuracy(gold, results, labels)
    elif evidence_needed(examples) and any(getattr(each, "evidence", ()) for each in results):
        scores["evidence"] = _evidence_precision(examples, results)
    if trained_on:
        scores["overlap"] = overlap(examples, trained_on)
    if len({example.language for example in examples}) > 1:
        by = ["language", *by]
    scores["by"] = {
        column: {
            value: {
                "examples": len(rows),
                **metrics.headline(task, gold[rows], decided[rows], labels),
            }
            for value, rows in _rows_by_value(column_values(examples, column))
        }
        for column in by
    }
    return scores


def _rows_by_value(values: Sequence[str]) -> list[tuple[str, list[int]]]:
    rows = defaultdict(list)
    for row, value in enumerate(values):
        rows[value].append(row)
    return sorted(rows.items(), key=lambda entry: (-len(entry[1]), entry[0]))


def _top_frame_accuracy(gold: np.ndarray, results: Sequence[Result], labels: list[str]) -> float:
    """How often the most probable frame is a gold one, among the articles that have any. It is
    the fair score for a corpus that gives only each article's main frame."""
    tops = [sorted(r.probabilities, key=r.probabilities.__getitem__)[-1:] for r in results]
    return float((indicator_matrix(tops, labels) & gold).sum() / max(gold.any(1).sum(), 1))


def _evidence_precision(examples: Sequence[Example], results: Sequence[Result]) -> dict[str, Any]:
    """The share of pairs with a rationale that have one among their best k passages."""
    first_hits = []
    for example, result in zip(examples, results, strict=True):
        if example.evidence and isinstance(result, StanceResult):
            hits = [
                any(found.start < end and start < found.end for start, end in example.evidence)
                for found in result.evidence
            ]
            first_hits.append(hits.index(True) if any(hits) else EVIDENCE_RANKS)
    precision = [float(np.mean(np.array(first_hits) <= rank)) for rank in range(EVIDENCE_RANKS)]
    return {"pairs": len(first_hits), "precision": precision}
