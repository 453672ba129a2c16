"""Soft labels from a teacher model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from clstance.errors import InputError
from clstance.labels import label_key
from clstance.predictor import Predictor
from clstance_training.examples import Example
from clstance_training.labelling import target_matrix


def distil(examples: Sequence[Example], teacher: Predictor[Any], weight: float) -> list[Example]:
    """The examples with the teacher's probabilities as soft labels: `weight` of the mix where an
    example has labels of its own, and all of it where it has none."""
    own = target_matrix(examples, teacher.labels).tolist()
    results = teacher.stream((example.item for example in examples), max_evidence=0)
    taught = []
    for example, targets, result in zip(examples, own, results, strict=True):
        if result.error:
            raise InputError(f"{example.where or 'the teacher'}: {result.error.message}")
        share = weight if example.has_gold or example.soft else 1.0
        soft = {
            label: share * result.probabilities[label] + (1 - share) * target
            for label, target in zip(teacher.labels, targets, strict=True)
        }
        taught.append(replace(example, soft=soft))
    return taught


def check_teacher(teacher: Predictor[Any], labels: Sequence[str]) -> None:
    if {*map(label_key, teacher.labels)} != {*map(label_key, labels)}:
        raise InputError(
            f"the teacher's labels are {', '.join(teacher.labels)}, but the student's are "
            f"{', '.join(labels)}; list the teacher's in model.labels"
        )
