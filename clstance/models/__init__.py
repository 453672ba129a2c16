"""The three kinds of model."""

from typing import Any

from clstance.config import MemnetConfig, ModelConfig, ReaderConfig
from clstance.models.base import Features, Model
from clstance.models.framing import Framer
from clstance.models.memnet import Memnet
from clstance.models.reader import Reader

__all__ = ["Features", "Framer", "Memnet", "Model", "Reader", "build_model"]


def build_model(config: ModelConfig) -> Model[Any, Any]:
    """A model on the CPU, with its public encoder's weights and everything else untrained."""
    if isinstance(config, MemnetConfig) and config.vector_files:
        return Memnet(config)
    config = config.model_copy(update={"encoder": config.encoder.pinned()})
    if isinstance(config, MemnetConfig):
        return Memnet(config)
    return Reader(config) if isinstance(config, ReaderConfig) else Framer(config)
