"""Stance results: the decision, its probabilities and the evidence."""

import math
from collections.abc import Iterable, Iterator
from itertools import repeat, tee
from typing import Any

import numpy as np

from clstance.items import Evidence, Pair, StanceResult
from clstance.labels import UNRELATED
from clstance.models.memnet import Memnet
from clstance.models.stance import StanceModel
from clstance.predictor import NOT_FINITE, Job, Predictor, check_evidence
from clstance.predictors.blocks import Block, Cells, blocks, single_pairs

CLOSE_LOG_ODDS = 0.2  # twice the typical error that int8 makes in the built-in model

Crossed = Iterator[tuple[int, int, StanceResult]]


class StancePredictor(Predictor[StanceResult]):
    task = "stance"
    item_type = Pair
    result_type = StanceResult
    model: StanceModel[Any, Any]

    def cross(
        self, claims: Iterable[str], documents: Iterable[str], max_evidence: int = 0
    ) -> Crossed:
        """Every claim against every document, as (claim index, document index, result).

        The order is not promised. `documents` is read a little at a time.
        """
        check_evidence(max_evidence)
        for part in self._parts(claims, documents):
            if isinstance(part, Block):
                yield from self._unpack(part, max_evidence)
            else:
                yield from self._pair_by_pair(part, max_evidence)

    def cross_table(self, claims: Iterable[str], documents: Iterable[str]) -> np.ndarray:
        """The probabilities of `cross` as [claims, documents, labels], or NaN for an error.

        For a memory network this is several times faster than making a result for each pair.
        """
        claims, documents = list(claims), list(documents)
        table = np.full((len(claims), len(documents), len(self.labels)), np.nan, np.float32)
        for part in self._parts(claims, documents):
            if isinstance(part, Block):
                table[np.ix_(part.claims, part.documents)] = part.probabilities
                continue
            for claim, document, result in self._pair_by_pair(part, 0):
                if not result.error:
                    table[claim, document] = list(result.probabilities.values())
        return table

    @property
    def crosses_in_blocks(self) -> bool:
        return isinstance(self.model, Memnet)

    def _parts(self, claims: Iterable[str], documents: Iterable[str]) -> Iterable[Block | Cells]:
        if isinstance(self.model, Memnet):
            return blocks(self.model, list(claims), documents, self.limits)
        return [single_pairs(list(enumerate(claims)), enumerate(documents))]

    def _pair_by_pair(self, cells: Cells, max_evidence: int) -> Crossed:
        indexed, texts = tee(cells)
        results = self.stream((pair for _, _, pair in texts), max_evidence)
        for (claim, document, _), result in zip(indexed, results, strict=True):
            yield claim, document, result

    def _unpack(self, block: Block, max_evidence: int) -> Crossed:
        """Making the results takes far longer than scoring them, so it is done column by column."""
        weights = [self.model.config.decision_weights.get(label, 1) for label in self.labels]
        stances = np.array(self.labels, object)[(block.probabilities * weights).argmax(2)]
        failed, blank = np.isnan(block.probabilities).any(2), dict.fromkeys(self.labels, 0.0)
        for place, evidence in enumerate(_block_evidence(block, max_evidence)):
            probabilities = list(map(dict.copy, repeat(blank, len(block.claims))))
            columns = block.probabilities[:, place].T.tolist()
            for label, column in zip(self.labels, columns, strict=True):
                for each, probability in zip(probabilities, column, strict=True):
                    each[label] = probability
            truncated = repeat(block.prepared[place].truncated)
            results = map(
                StanceResult, stances[:, place].tolist(), probabilities, evidence, truncated
            )
            if failed[:, place].any():
                results = map(_unless_failed, results, failed[:, place])
            yield from zip(block.claims, repeat(block.documents[place]), results)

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
        flat, start, results = scores.float().cpu().numpy(), 0, []
        for job, row in zip(jobs, probabilities, strict=True):
            end = start + len(job.features.document.spans)
            results.append(self._result(job, row, flat[start:end]))
            start = end
        return results

    def _result(self, job: Job[StanceResult], row: list[float], scores: np.ndarray) -> StanceResult:
        if not math.isfinite(sum(row)):
            return StanceResult(error=NOT_FINITE)
        probabilities = dict(zip(self.labels, row, strict=True))
        weights = self.model.config.decision_weights
        stance = max(self.labels, key=lambda label: probabilities[label] * weights.get(label, 1))
        return StanceResult(stance, probabilities, _evidence(job, scores), job.features.truncated)

    def _is_close_call(self, job: Job[StanceResult], result: StanceResult) -> bool:
        weights = self.model.config.decision_weights
        weighted = (p * weights.get(label, 1) for label, p in result.probabilities.items())
        *_, second, first = sorted([0, *weighted])
        return first < second * math.exp(CLOSE_LOG_ODDS)

    def _copy(self, result: StanceResult) -> StanceResult:
        probabilities, evidence = {**result.probabilities}, [*result.evidence]
        return StanceResult(result.stance, probabilities, evidence, result.truncated)


def _evidence(job: Job[StanceResult], scores: np.ndarray) -> list[Evidence]:
    if not job.max_evidence:
        return []
    best = _best(scores, job.max_evidence).tolist()
    spans = ((index, *job.features.document.spans[index]) for index in best)
    return [Evidence(job.item.document[a:b], float(scores[index]), a, b) for index, a, b in spans]


def _block_evidence(block: Block, max_evidence: int) -> Iterator[Iterator[list[Evidence]]]:
    """For each document of the block, each claim's evidence."""
    if not max_evidence:
        yield from repeat(map(list, repeat(())), len(block.documents))
        return
    ends = np.cumsum([len(document.spans) for document in block.prepared])
    by_document = np.split(block.scores.float().cpu().numpy(), ends[:-1], axis=1)
    for text, document, scores in zip(block.texts, block.prepared, by_document, strict=True):
        best = _best(scores, max_evidence)
        starts, stops = np.array(document.spans)[best].transpose(2, 0, 1).tolist()
        quotes = np.array([text[start:end] for start, end in document.spans], object)[best]
        fields = quotes.tolist(), np.take_along_axis(scores, best, 1).tolist(), starts, stops
        yield map(list, map(map, repeat(Evidence), *fields))


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return (-scores).argsort(kind="stable")[..., :count]


def _unless_failed(result: StanceResult, failed: bool) -> StanceResult:
    return StanceResult(error=NOT_FINITE) if failed else result
