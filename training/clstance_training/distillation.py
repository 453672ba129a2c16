"""Soft labels from a teacher model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clstance.errors import InputError
from clstance.labels import label_key
from clstance.predictor import Predictor
from clstance_training.examples import Example
from clstance_training.labelling import target_matrix


def distil(examples: Sequence[Example], teacher: Predictor[Any], weight: float) -> list[Example]:
    return blend(examples, teacher_probabilities(examples, teacher), teacher.labels, weight)


def teacher_probabilities(examples: Sequence[Example], teacher: Predictor[Any]) -> np.ndarray:
    """[examples, the teacher's labels]."""
    results = teacher.stream((example.item for example in examples), max_evidence=0)
    rows = []
    for example, result in zip(examples, results, strict=True):
        if result.error:
            raise InputError(f"{example.where or 'the teacher'}: {result.error.message}")
        rows.append([result.probabilities[label] for label in teacher.labels])
    return np.array(rows, np.float32)


def blend(
    examples: Sequence[Example], probabilities: np.ndarray, labels: Sequence[str], weight: float
) -> list[Example]:
    """The examples with a teacher's probabilities as soft labels: `weight` of the mix where an
    example has labels of its own, and all of it where it has none."""
    shares = np.array([[weight if each.has_gold or each.soft else 1.0] for each in examples])
    mixed = shares * probabilities + (1 - shares) * target_matrix(examples, labels)
    return [
        replace(example, soft=dict(zip(labels, row, strict=True)))
        for example, row in zip(examples, mixed.tolist(), strict=True)
    ]


def check_teacher(teacher: Predictor[Any], labels: Sequence[str]) -> None:
    if {*map(label_key, teacher.labels)} != {*map(label_key, labels)}:
        raise InputError(
            f"the teacher's labels are {', '.join(teacher.labels)}, but the student's are "
            f"{', '.join(labels)}; list the teacher's in model.labels"
        )
