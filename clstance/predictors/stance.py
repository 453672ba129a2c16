"""Stance results: the decision, its probabilities and the evidence."""

import math
from collections.abc import Iterable, Iterator
from itertools import product, tee
from typing import Any

import numpy as np

from clstance.items import Evidence, Pair, StanceResult
from clstance.labels import UNRELATED
from clstance.models.stance import StanceModel
from clstance.predictor import NOT_FINITE, Job, Predictor


class StancePredictor(Predictor[StanceResult]):
    task = "stance"
    item_type = Pair
    result_type = StanceResult
    model: StanceModel[Any, Any]

    def cross(
        self, claims: Iterable[str], documents: Iterable[str], max_evidence: int = 0
    ) -> Iterator[tuple[int, int, StanceResult]]:
        """Every claim against every document, as (claim index, document index, result)."""
        indexed, texts = tee(product(enumerate(documents), enumerate(claims)))
        results = self.stream(((claim, text) for (_, text), (_, claim) in texts), max_evidence)
        for ((document, _), (claim, _)), result in zip(indexed, results, strict=True):
            yield claim, document, result

    def _without_model(self, job: Job[StanceResult]) -> StanceResult | None:
        unrelated = job.features.settled
        if unrelated is None:
            return None
        rest = (1 - unrelated) / max(len(self.labels) - 1, 1)
        probabilities = dict.fromkeys(self.labels, rest) | {UNRELATED: unrelated}
        evidence = _evidence(job, job.features.scores)
        return StanceResult(UNRELATED, probabilities, evidence, job.features.truncated)

    def _answer(self, jobs: list[Job[StanceResult]]) -> list[StanceResult]:
        representations, scores = self.model.read([job.features for job in jobs])
        probabilities = self.model.calibrated(self.model.classify(representations)).tolist()
        ends = np.cumsum([len(job.features.document.spans) for job in jobs])
        by_pair = np.split(scores.float().cpu().numpy(), ends[:-1])
        return list(map(self._result, jobs, probabilities, by_pair))

    def _result(self, job: Job[StanceResult], row: list[float], scores: np.ndarray) -> StanceResult:
        if not math.isfinite(sum(row)):
            return StanceResult(error=NOT_FINITE)
        probabilities = dict(zip(self.labels, row, strict=True))
        weights = self.model.config.decision_weights
        stance = max(self.labels, key=lambda label: probabilities[label] * weights.get(label, 1))
        return StanceResult(stance, probabilities, _evidence(job, scores), job.features.truncated)


def _evidence(job: Job[StanceResult], scores: np.ndarray) -> list[Evidence]:
    best = np.argsort(-scores, kind="stable")[: job.max_evidence].tolist()
    spans = ((index, *job.features.document.spans[index]) for index in best)
    return [Evidence(job.item.document[a:b], float(scores[index]), a, b) for index, a, b in spans]
