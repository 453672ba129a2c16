"""What every encoder offers, and the packed form in which tokens reach the device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from clstance.errors import InputError
from clstance.text.ragged import Ragged
from clstance.text.tokenizer import Controls

Pooling = Literal["first", "mean"]
FLOAT_TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
ROUGH = ContextVar("rough", default=False)


class Encoder(nn.Module, ABC):
    """Turns each row of token ids, control tokens included, into one float32 vector.

    The word table is frozen and is neither a parameter nor part of `state_dict()`.
    """

    def __init__(self, width: int, max_tokens: int, separator: int | None) -> None:
        super().__init__()
        self.width = width
        self.max_tokens = max_tokens
        self.separator = separator
        self.precision = "float32"

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    def forward(self, tokens: Ragged, pooling: Pooling) -> Tensor:
        if not len(tokens):
            return torch.zeros(0, self.width, device=self.device)
        lengths = tokens.lengths.tolist()
        if min(lengths) < 1 or max(lengths) > self.max_tokens:
            raise InputError(
                f"the encoder reads 1 to {self.max_tokens} tokens a row, "
                f"but rows have {min(lengths)} to {max(lengths)}"
            )
        return self._encode(tokens, pooling)

    @abstractmethod
    def _encode(self, tokens: Ragged, pooling: Pooling) -> Tensor: ...

    @abstractmethod
    def freeze(self, precision: str, tolerates_int8: bool = False) -> None:
        """Give up training for speed. Call it once, after `.to(device)`.

        Precision `mixed` is int16, and int8 under `roughly()`. With `tolerates_int8`, `auto` may
        choose it.
        """

    def hold_layers(self, count: int) -> None:
        """Trains only the layers above the first `count`; 0 trains everything again."""
        if count:
            raise InputError("frozen_layers needs an encoder of the BERT or XLM-R families")

    def warm_up(self) -> None:
        """Get ready for other small batches than the one just run."""

    def segments(self, tokens: Ragged) -> np.ndarray:
        """1 for each token after its row's first separator, where the model has segments."""
        if self.separator is None:
            return np.zeros(len(tokens.values), np.int32)
        is_separator = tokens.values == self.separator
        before = np.cumsum(is_separator) - is_separator
        return (before > np.repeat(before[tokens.offsets[:-1]], tokens.lengths)).astype(np.int32)


@contextmanager
def roughly() -> Iterator[None]:
    """Lets encoders of `mixed` precision give this thread their faster, rougher vectors."""
    token = ROUGH.set(True)
    try:
        yield
    finally:
        ROUGH.reset(token)


def segment_separator(controls: Controls, segment_count: int) -> int | None:
    """The token that ends the first segment, if both tokenizer and model know of segments."""
    return controls.between[-1] if controls.has_segments and segment_count > 1 else None


def float_type(precision: str, device: torch.device) -> str:
    """The name of the floating-point type that `precision` asks for on `device`."""
    if precision == "auto":
        return "float16" if device.type == "cuda" else "float32"
    if precision not in FLOAT_TYPES:
        raise InputError(
            f"precision {precision!r} is not one of auto, {', '.join(FLOAT_TYPES)} "
            "or, for a BERT or XLM-R encoder on a CPU, int16, int8 and mixed"
        )
    return precision


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting for the work that the device already has."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
