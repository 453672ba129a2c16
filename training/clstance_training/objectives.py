"""The two papers' losses, with the parts of the network that only training needs."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clstance.encoders.base import to_device
from clstance.models import Features, Model, build_model
from clstance_ext import AlignmentLoss, SupConLoss, alignment_parts
from clstance_training.batches import Batch
from clstance_training.recipe import Recipe

Losses = dict[str, Tensor]

_IGNORED = -100


class Objective(nn.Module, ABC):
    def __init__(self, model: Model[Any, Any], recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe

    def networks(self, batch: Batch) -> list[tuple[Model[Any, Any], list[Features]]]:
        """Which network represents which rows, in the batch's order."""
        return [(self.model, batch.features)]

    @abstractmethod
    def losses(self, representation: Tensor, batch: Batch, progress: float) -> Losses:
        """The `total` to minimise, and its parts. `progress` runs from 0 to 1."""

    @abstractmethod
    def diagnose(self, representation: Tensor, batch: Batch) -> Losses:
        """The same losses on dev examples, without dropout and without other ranks."""

    def _on_device(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.model.device)

    def _mixed(self, classification: Tensor, contrastive: Tensor) -> Losses:
        """Equation 4 of both papers. The weight is the stance paper's α, and the other's 1 − α."""
        weight = self.recipe.contrastive_weight
        total = torch.lerp(classification, contrastive.float(), weight)
        return {"total": total, "classification": classification, "contrastive": contrastive}


class StanceObjective(Objective):
    """Classification alignment, and whatever ties the source's examples to the target's."""

    def __init__(self, model: Model[Any, Any], recipe: Recipe, two_sets: bool) -> None:
        super().__init__(model, recipe)
        self.alignment = self.discriminator = self.source_network = self.source_classifier = None
        if two_sets and recipe.regime == "contrastive" and recipe.contrastive_weight:
            self.alignment = AlignmentLoss(
                recipe.margin, paired=recipe.paired, normalize=recipe.normalize, gather=True
            )
        if two_sets and recipe.regime == "adversarial":
            hidden = nn.Linear(model.width, 100)
            self.discriminator = nn.Sequential(hidden, nn.ReLU(), nn.Linear(100, 1))
        if two_sets and not recipe.share_networks:
            self.source_network = build_model(model.config)
            self.source_network.load_learnt_state(model.learnt_state())
            self.source_network.hold_layers(recipe.frozen_layers or 0)
        if two_sets and not recipe.share_classifier:
            self.source_classifier = copy.deepcopy(model.classifier)

    def networks(self, batch: Batch) -> list[tuple[Model[Any, Any], list[Features]]]:
        if self.source_network is None or not batch.sources:
            return super().networks(batch)
        source, target = batch.features[: batch.sources], batch.features[batch.sources :]
        return [(self.source_network, source), (self.model, target)]

    def losses(self, representation: Tensor, batch: Batch, progress: float) -> Losses:
        # Both languages have equally many rows, so this is the mean of their two losses.
        classification = self._cross_entropy(representation, batch.targets, batch.sources)
        if self.alignment is not None:
            return self._mixed(classification, self.alignment(*self._sides(representation, batch)))
        if self.discriminator is not None:
            language = self._language_loss(self.discriminator, representation, batch, progress)
            total = classification + language
            return {"total": total, "classification": classification, "adversarial": language}
        return {"total": classification, "classification": classification}

    def diagnose(self, representation: Tensor, batch: Batch) -> Losses:
        dev = slice(batch.sources, None)
        classification = self._cross_entropy(representation[dev], batch.targets[dev])
        if not batch.sources:
            return {"classification": classification}
        sides = self._sides(representation, batch)
        equal, separation, active = alignment_parts(
            *sides, self.recipe.margin, normalize=self.recipe.normalize
        )
        losses = self._mixed(classification, equal + separation)
        if self.alignment is None:
            del losses["total"]
        return {**losses, "sea": equal, "ssa": separation, "active_hinges": active}

    def _cross_entropy(
        self, representation: Tensor, targets: np.ndarray, sources: int = 0
    ) -> Tensor:
        hidden = self.model.head(representation)
        logits = self.model.classifier(hidden)
        if self.source_classifier is not None:
            logits = torch.cat([self.source_classifier(hidden[:sources]), logits[sources:]])
        return F.cross_entropy(logits.float(), self._on_device(targets))

    def _sides(self, representation: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The source's rows, the target's, and then the classes of each."""
        classes = self._on_device(np.where(batch.has_gold, batch.gold.argmax(1), _IGNORED))
        source, target = representation.split([batch.sources, len(classes) - batch.sources])
        return source, target, classes[: batch.sources], classes[batch.sources :]

    def _language_loss(
        self, discriminator: nn.Module, representation: Tensor, batch: Batch, progress: float
    ) -> Tensor:
        """Ganin et al. (2016): the network gets the discriminator's gradient reversed, and more of
        it as training goes on."""
        strength = self.recipe.adversarial_weight * math.tanh(5 * progress)
        constant = representation.detach()
        reversed_ = constant - strength * (representation - constant)
        is_source = (np.arange(len(batch.features)) < batch.sources).astype(np.float32)
        logits = discriminator(reversed_)[:, 0].float()
        return F.binary_cross_entropy_with_logits(logits, self._on_device(is_source))


class FramingObjective(Objective):
    """Two dropout views of each article, a contrastive head and the classifier."""

    def __init__(self, model: Model[Any, Any], recipe: Recipe) -> None:
        super().__init__(model, recipe)
        width, labels = model.width, len(model.config.labels)
        self.contrastive_head = nn.Sequential(
            nn.Dropout(0.3),
            nn.Linear(width, width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, 128),
            nn.LayerNorm(128),
        )
        weights = None if recipe.hard_negatives else torch.ones(labels + 1)
        self.supcon = SupConLoss(recipe.contrastive_temperature, weights, gather=True)

    def losses(self, representation: Tensor, batch: Batch, progress: float) -> Losses:
        # Each head's own dropout makes the two copies differ.
        views = representation.repeat(2, 1)
        classification = self._cross_entropy(views, np.tile(batch.targets, (2, 1)))
        if not self.recipe.contrastive_weight:
            return {"total": classification, "classification": classification}
        rows = np.tile(np.flatnonzero(batch.has_gold), 2)
        if not batch.has_gold.all():
            views = representation.index_select(0, self._on_device(rows))
        articles = self._on_device(rows) if self.recipe.positives == "views" else None
        gold = self._on_device(batch.gold[rows])
        return self._mixed(
            classification, self.supcon(self.contrastive_head(views), gold, articles)
        )

    def diagnose(self, representation: Tensor, batch: Batch) -> Losses:
        return {"classification": self._cross_entropy(representation, batch.targets)}

    def _cross_entropy(self, representation: Tensor, targets: np.ndarray) -> Tensor:
        logits = self.model.classify(representation).float()
        return F.binary_cross_entropy_with_logits(logits, self._on_device(targets))


def objective_for(model: Model[Any, Any], recipe: Recipe, two_sets: bool) -> Objective:
    if model.config.task == "stance":
        return StanceObjective(model, recipe, two_sets)
    return FramingObjective(model, recipe)
