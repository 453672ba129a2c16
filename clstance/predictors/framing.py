"""Framing results: every frame that passes its language's threshold."""

import math

from clstance.items import Article, FramingResult
from clstance.labels import language_code
from clstance.predictor import NOT_FINITE, Job, Predictor

CLOSE_LOG_ODDS = 0.06  # twice the typical error that int8 makes in the built-in model


class FramingPredictor(Predictor[FramingResult]):
    task = "framing"
    item_type = Article
    result_type = FramingResult

    def _answer(self, jobs: list[Job[FramingResult]]) -> list[FramingResult]:
        logits = self.model.classify(self.model.represent([job.features for job in jobs]))
        return list(map(self._result, jobs, self.model.calibrated(logits).tolist()))

    def _result(self, job: Job[FramingResult], row: list[float]) -> FramingResult:
        if not math.isfinite(sum(row)):
            return FramingResult(error=NOT_FINITE)
        threshold = self._threshold(job)
        probabilities = dict(zip(self.labels, row, strict=True))
        frames = [label for label, probability in probabilities.items() if probability >= threshold]
        frames.sort(key=probabilities.__getitem__, reverse=True)
        return FramingResult(frames, probabilities, job.features.truncated)

    def _threshold(self, job: Job[FramingResult]) -> float:
        config = self.model.config
        if not config.thresholds:
            return config.threshold
        return config.thresholds.get(language_code(job.item.language), config.threshold)

    def _is_close_call(self, job: Job[FramingResult], result: FramingResult) -> bool:
        threshold = self._threshold(job)
        reach = CLOSE_LOG_ODDS * threshold * (1 - threshold)  # the sigmoid's slope there
        return any(abs(p - threshold) < reach for p in result.probabilities.values())

    def _copy(self, result: FramingResult) -> FramingResult:
        return FramingResult([*result.frames], {**result.probabilities}, result.truncated)
