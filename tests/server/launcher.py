"""Runs the real `clstance serve` on predictors that misbehave when an item asks them to.

The first word of a claim or title selects the fault. Every batch is appended to `batches` in the
server's folder, as the list of its claims or titles.
"""

import json
import os
import sys
import time

import torch

from clstance.predictors import FramingPredictor, StancePredictor
from clstance_cli.main import main


def launch(folder, arguments, environment):
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.environ.update(environment)
    for kind in StancePredictor, FramingPredictor:
        kind._answer = _faulty_answer(kind._answer, folder)
        kind.prepare = _faulty_prepare(kind.prepare)
        kind.warm_up = _faulty_warm_up(kind.warm_up, folder)
    StancePredictor.cross = _faulty_cross(StancePredictor.cross)
    sys.argv = ["clstance", "serve", *arguments]
    main()


def _wait_while(path):
    while path.exists():
        time.sleep(0.002)


def _faulty_answer(answer, folder):
    def faulty(self, jobs):
        texts = [job.item[0] for job in jobs]
        with (folder / "batches").open("a") as batches:
            print(json.dumps([text[:40] for text in texts]), file=batches)
        words = [text.partition(" ")[0] for text in texts]
        if "HOLD" in words:
            _wait_while(folder / "held")
        if "DIE" in words:
            raise SystemExit
        if "BREAK" in words:
            (folder / "broken").touch()
        if "POISON" in words or (folder / "broken").exists():
            raise RuntimeError(f"cannot digest {texts}")
        if "MEMORY" in words and len(jobs) > 2:
            raise torch.OutOfMemoryError
        rows = torch.tensor([[torch.nan if word == "NAN" else 0] for word in words])
        classify = self.model.classify
        self.model.classify = lambda vectors: classify(vectors) + rows
        try:
            return answer(self, jobs)
        finally:
            del self.model.classify

    return faulty


def _faulty_prepare(prepare):
    def faulty(self, items, max_evidence=3):
        if any(item[0].startswith("GARBLE ") for item in items):
            raise ValueError(f"cannot tokenize {items}")
        return prepare(self, items, max_evidence)

    return faulty


def _faulty_cross(cross):
    def faulty(self, claims, *arguments):
        if any(claim.startswith("POISON ") for claim in claims):
            raise RuntimeError(f"cannot digest {claims}")
        return cross(self, claims, *arguments)

    return faulty


def _faulty_warm_up(warm_up, folder):
    def faulty(self):
        _wait_while(folder / "cold")
        warm_up(self)

    return faulty
