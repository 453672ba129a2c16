"""Fits a reader's ranker: which passage is the evidence, and which pairs are unrelated."""

import copy
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from clstance.errors import InputError
from clstance.items import Pair
from clstance.labels import UNRELATED
from clstance.models.ranker import Ranker
from clstance.models.reader import Reader
from clstance.models.stance import Document
from clstance.text.tfidf import Weighted
from clstance_training.examples import Example

_DOCUMENTS_A_STEP = 8
_CLAIMS_A_DOCUMENT = 24
_DEV_DOCUMENTS = 600
_EVIDENCE_DOCUMENTS = 2000
_WEIGHT_SPREAD = 5  # the prior's standard deviation, for each passage weight around its start
_CHECKS = 4
# Settling may take at most this share of related dev pairs, and needs enough of them to tell.
_MAX_LOST_SHARE = 0.002
_MIN_RELATED_PAIRS = 100
_MIN_THRESHOLD = 0.95
_ROUNDING = 1e-4  # covers the difference between the compiled gate and this one


@dataclass
class Group:
    """One document with its claims."""

    document: Document
    claims: Weighted
    unrelated: Tensor  # [claims], 0 or 1
    evidence: Tensor  # [passages, claims], true at a rationale


def fit_ranker(
    model: Reader,
    train: Sequence[Example],
    dev: Sequence[Example],
    seed: int,
    steps: int = 200,
) -> None:
    """Trains on the CPU, keeps the weights that are best on `dev`, and sets `settle_threshold`."""
    rng = random.Random(seed)
    groups = _groups(model, train, steps * _DOCUMENTS_A_STEP, rng)
    dev_groups = _groups(model, dev, _DEV_DOCUMENTS, rng)
    ranker, threshold = model.ranker, model.config.settle_threshold
    if groups and not ranker.centre.any():
        _project_on_principal_axes(ranker, groups)
    is_enough = sum(int((g.unrelated == 0).sum()) for g in dev_groups) >= _MIN_RELATED_PAIRS
    if threshold is not None and not is_enough:
        # Too few pairs to vouch for a new gate. The old one stays, and all of them can test it.
        threshold = _threshold(_of_related(ranker, groups + dev_groups), threshold)
    else:
        if groups:
            _descend(ranker, groups, dev_groups or groups, steps, rng)
        threshold = None
        if is_enough:
            threshold = _threshold(_of_related(ranker, dev_groups), _MIN_THRESHOLD)
    model.configure(settle_threshold=threshold)
    marked = [example for example in train if example.evidence]
    _weigh_passage_signals(ranker, _groups(model, marked, _EVIDENCE_DOCUMENTS, rng))


def _groups(
    model: Reader, examples: Sequence[Example], limit: int, rng: random.Random
) -> list[Group]:
    by_document = defaultdict(list)
    for example in examples:
        if example.labels and isinstance(example.item, Pair):
            by_document[example.item.document].append(example)
    texts = rng.sample(list(by_document), min(limit, len(by_document)))
    groups = []
    for text, document in zip(texts, model.prepare_documents(texts), strict=True):
        chosen = rng.sample(by_document[text], min(_CLAIMS_A_DOCUMENT, len(by_document[text])))
        claims = model.prepare_claims([example.item[0] for example in chosen])
        usable = [(e, c) for e, c in zip(chosen, claims, strict=True) if isinstance(c, Weighted)]
        if usable and not isinstance(document, InputError):
            evidence = [
                [any(a < end and start < b for a, b in example.evidence) for example, _ in usable]
                for start, end in document.spans
            ]
            unrelated = [float(example.labels == (UNRELATED,)) for example, _ in usable]
            joined = Weighted.join([model.clip(claim) for _, claim in usable])
            groups.append(Group(document, joined, torch.tensor(unrelated), torch.tensor(evidence)))
    return groups


@torch.no_grad()
def _project_on_principal_axes(ranker: Ranker, groups: list[Group]) -> None:
    """The projection stays so: training it, or keeping more axes, found no more evidence."""
    words = np.unique(np.concatenate([group.document.passages.tokens.values for group in groups]))
    vectors = ranker.table[torch.from_numpy(words)]
    ranker.centre.copy_(vectors.mean(0))
    centred = vectors - ranker.centre
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors
    ranker.projection.copy_(axes[:, -ranker.projection.shape[1] :])


def _loss(ranker: Ranker, groups: Sequence[Group]) -> Tensor:
    gate_losses, evidence_losses = [], []
    for group in groups:
        scores, _, _, unrelated = ranker(group.claims, group.document.passages)
        gate_losses.append(
            F.binary_cross_entropy_with_logits(unrelated, group.unrelated, reduction="none")
        )
        marked = group.evidence.any(0)
        rationales = scores.log_softmax(0).masked_fill(~group.evidence, -torch.inf)[:, marked]
        evidence_losses.append(-rationales.logsumexp(0))
    evidence = torch.cat(evidence_losses)
    return torch.cat(gate_losses).mean() + evidence.sum() / max(len(evidence), 1)


def _descend(
    ranker: Ranker, groups: list[Group], dev: list[Group], steps: int, rng: random.Random
) -> None:
    slow = [ranker.matrix]
    fast = [ranker.passage_weights, *ranker.gate.parameters()]
    optimizer = torch.optim.Adam([{"params": slow, "lr": 1e-3}, {"params": fast, "lr": 3e-2}])
    steps = min(steps, len(groups))  # at most eight passes over a small data set
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    stream = cycle(rng.sample(groups, len(groups)))
    best = _loss(ranker, dev).item(), copy.deepcopy(ranker.state_dict())
    for parameter in slow + fast:
        parameter.requires_grad_(True)
    for step in range(1, steps + 1):
        _loss(ranker, list(islice(stream, _DOCUMENTS_A_STEP))).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if (steps - step) % max(steps // _CHECKS, 1) == 0:
            with torch.no_grad():
                if (loss := _loss(ranker, dev).item()) < best[0]:
                    best = loss, copy.deepcopy(ranker.state_dict())
    ranker.requires_grad_(False).load_state_dict(best[1])


def _weigh_passage_signals(ranker: Ranker, groups: list[Group]) -> None:
    """Fits the passage weights to every rationale at once. Rationales are few among the pairs, and
    the signals much alike, so descent in batches stops well short."""
    pairs = [
        (signals.double().numpy(), marked.numpy())
        for group in groups
        for signals, marked in zip(
            ranker(group.claims, group.document.passages).passage_signals.unbind(1),
            group.evidence.T,
            strict=True,
        )
        if marked.any()
    ]
    if not pairs:
        return
    signals, marked = map(np.concatenate, zip(*pairs, strict=True))
    lengths = np.array([len(each) for _, each in pairs])
    starts, start = lengths.cumsum() - lengths, ranker.passage_weights.double().numpy()

    def spread(scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The pairs' summed log-sum-exp, and its gradient."""
        totals = np.logaddexp.reduceat(scores, starts)
        return totals.sum(), np.exp(scores - totals.repeat(lengths)) @ signals

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, away = signals @ weights, (weights - start) / _WEIGHT_SPREAD
        everything, push = spread(scores)
        found, pull = spread(np.where(marked, scores, -np.inf))
        return everything - found + away @ away / 2, push - pull + away / _WEIGHT_SPREAD

    best = minimize(loss, start, jac=True, method="L-BFGS-B").x
    ranker.passage_weights.copy_(torch.from_numpy(best))


def _of_related(ranker: Ranker, groups: list[Group]) -> np.ndarray:
    """How sure the gate is, for each related pair, that it is unrelated."""
    logits = [ranker(g.claims, g.document.passages).unrelated[g.unrelated == 0] for g in groups]
    return torch.cat([torch.empty(0), *logits]).sigmoid().numpy()


def _threshold(related: np.ndarray, least: float) -> float | None:
    """Above all but the allowed share of related pairs, or None if that leaves no room below 1."""
    highest = np.quantile(np.append(related, 0), 1 - _MAX_LOST_SHARE, method="higher")
    threshold = max(least, float(highest) + _ROUNDING)
    return threshold if threshold < 1 else None
