"""Opens models for prediction."""

from pathlib import Path
from typing import Any

import torch

from clstance.cache import DEFAULT_CACHE_BYTES
from clstance.devices import find_device, limit_threads
from clstance.errors import InputError
from clstance.folder import read_model
from clstance.items import Limits
from clstance.models import Model, build_model
from clstance.predictors.framing import FramingPredictor
from clstance.predictors.stance import StancePredictor

__all__ = ["FramingPredictor", "StancePredictor", "load", "predictor_for"]

_DEFAULT_LIMITS = Limits()


def load(
    name: str | Path,
    device: str | torch.device = "auto",
    precision: str = "auto",
    limits: Limits = _DEFAULT_LIMITS,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> StancePredictor | FramingPredictor:
    """Opens a built-in model, a model folder or a Hugging Face repository.

    Work on recent texts is remembered in at most about `cache_bytes`; 0 remembers none.
    """
    if cache_bytes < 0:
        raise InputError(f"cache_bytes must be 0 or more, not {cache_bytes}")
    device = find_device(device)
    limit_threads()
    return _predictor(read_model(name), str(name), device, precision, limits, cache_bytes)


def predictor_for(
    model: Model[Any, Any], device: str | torch.device = "auto", precision: str = "auto"
) -> StancePredictor | FramingPredictor:
    """A predictor on a copy of a model, which can go on being trained."""
    copy = build_model(model.config)
    copy.load_learnt_state(model.learnt_state())
    return _predictor(copy, copy.config.kind, find_device(device), precision)


def _predictor(
    model: Model[Any, Any],
    name: str,
    device: torch.device,
    precision: str,
    limits: Limits = _DEFAULT_LIMITS,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> StancePredictor | FramingPredictor:
    model.freeze(device, precision)
    kind = StancePredictor if model.config.task == "stance" else FramingPredictor
    return kind(model, name, limits, cache_bytes)
