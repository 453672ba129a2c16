"""What the three kinds of model share: one route from items to logits, for training and serving."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from clstance.cache import Cache
from clstance.config import BaseConfig
from clstance.encoders import Encoder, load_encoder
from clstance.encoders.base import to_device
from clstance.errors import InputError
from clstance.labels import label_key
from clstance.models import lora
from clstance.text.spelling import fold_spelling


class Features(Protocol):
    """One item, ready for the network."""

    @property
    def tokens(self) -> int: ...

    @property
    def truncated(self) -> bool: ...


ConfigT = TypeVar("ConfigT", bound=BaseConfig)
FeaturesT = TypeVar("FeaturesT", bound=Features)


class Model(nn.Module, ABC, Generic[ConfigT, FeaturesT]):
    """`featurize` runs on the CPU; `represent` and `classify` run on the model's device."""

    version = "unsaved"
    width: int
    head: nn.Module
    classifier: nn.Linear
    encoder: Encoder  # a memory network has none
    cache = Cache(0)  # of prepared and encoded texts; a predictor gives its frozen model one

    def __init__(self, config: ConfigT) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    @property
    def has_encoder(self) -> bool:
        return hasattr(self, "encoder")

    def count_words(self, items: Iterable[Any]) -> None:
        """Learns word frequencies from the training items, if the model uses any."""

    @abstractmethod
    def featurize(self, items: Sequence[Any]) -> list[FeaturesT | InputError]:
        """Each item's features, or the reason why it has none."""

    @abstractmethod
    def represent(self, features: Sequence[FeaturesT]) -> Tensor:
        """[items, width]: what the contrastive losses and the classifier act on."""

    def classify(self, representation: Tensor) -> Tensor:
        return self.classifier(self.head(representation))

    def calibrated(self, logits: Tensor) -> Tensor:
        """The labels' probabilities: they sum to 1 for stance, and are independent for frames."""
        logits = logits.float() / self.config.temperature
        if self.config.offsets:
            logits = logits + to_device(np.array(self.config.offsets, "f4"), logits.device)
        return logits.softmax(-1) if self.config.task == "stance" else logits.sigmoid()

    def configure(self, **changes: object) -> None:
        self.config = self.config.model_copy(update=changes)

    @torch.no_grad()
    def relabel(self, labels: Sequence[str]) -> None:
        """Takes another label set, keeping what was learnt for the labels whose names match."""
        old, rows = (
            self.classifier,
            {label_key(name): i for i, name in enumerate(self.config.labels)},
        )
        self.classifier = nn.Linear(old.in_features, len(labels), device=self.device)
        for row, label in enumerate(labels):
            if (kept := rows.get(label_key(label))) is not None:
                self.classifier.weight[row] = old.weight[kept]
                self.classifier.bias[row] = old.bias[kept]
        self.configure(labels=tuple(labels), offsets=[])

    def use_lora(self, rank: int) -> None:
        """Changes the adapters' rank; 0 merges them, for full fine-tuning."""
        if not self.has_encoder or rank == self.config.lora_rank:
            return
        if not self.config.lora_rank:
            raise InputError(
                f"lora_rank is {rank}, but the starting model was trained in full, and adapters "
                "alone would lose that; set lora_rank = 0"
            )
        if rank:
            lora.resize_adapters(self.encoder, rank)
        else:
            lora.merge_adapters(self.encoder)
        self.configure(lora_rank=rank)

    def hold_layers(self, count: int) -> None:
        """Leaves the encoder's first `count` layers as they are in training."""
        if self.has_encoder:
            self.encoder.hold_layers(count)
        elif count:
            raise InputError("frozen_layers is for transformers, and a memory network has none")

    def learnt_state(self) -> dict[str, Tensor]:
        """The weights that the public encoder does not already have."""
        state = self.state_dict(keep_vars=True)
        return {
            name: value.detach()
            for name, value in state.items()
            if value.requires_grad or not name.startswith("encoder.")
        }

    def load_learnt_state(self, state: dict[str, Tensor]) -> None:
        expected = {name: value.shape for name, value in self.learnt_state().items()}
        found = {name: value.shape for name, value in state.items()}
        if wrong := sorted(expected.items() ^ found.items()):
            raise ValueError(f"the tensor {wrong[0][0]} is missing, extra or of another shape")
        self.load_state_dict(state, strict=False)

    def freeze(self, device: torch.device, precision: str) -> None:
        """Makes the model ready to predict, and unfit to be trained or saved."""
        if self.has_encoder:
            lora.merge_adapters(self.encoder)
        self.requires_grad_(False).eval().to(device)
        if self.has_encoder:
            self.encoder.freeze(precision, self.config.tolerates_int8)

    def _load_encoder(self, max_tokens: int) -> None:
        self.encoder = load_encoder(self.config.encoder)
        if max_tokens > self.encoder.max_tokens:
            raise InputError(
                f"max_tokens is {max_tokens}, but {self.config.encoder.name} reads at most "
                f"{self.encoder.max_tokens}"
            )
        if self.config.lora_rank:
            lora.add_adapters(self.encoder, self.config.lora_rank)

    def _add_classifier(self, width: int, hidden_width: int = 0) -> None:
        self.width = width
        hidden = [nn.Linear(width, hidden_width), nn.ReLU()] if hidden_width else []
        self.head = nn.Sequential(nn.Dropout(self.config.dropout), *hidden)
        self.classifier = nn.Linear(hidden_width or width, len(self.config.labels))

    def _move(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def _spelt(self, texts: Iterable[str]) -> list[str]:
        return [*map(fold_spelling, texts)] if self.config.fold_spelling else [*texts]
