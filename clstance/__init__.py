"""Cross-lingual stance detection and multilingual news framing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clstance.errors import ClstanceError
from clstance.items import Article, Evidence, FramingResult, Limits, Pair, StanceResult

if TYPE_CHECKING:
    from clstance.client import AsyncClient, Client
    from clstance.predictors import load

__version__ = "0.1.0"
__all__ = [
    "Article",
    "AsyncClient",
    "Client",
    "ClstanceError",
    "Evidence",
    "FramingResult",
    "Limits",
    "Pair",
    "StanceResult",
    "load",
]

# Imported on first use, so that a client does not load torch, nor a local model gRPC.
_LAZY = {"AsyncClient": "client", "Client": "client", "load": "predictors"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'clstance' has no attribute {name!r}")
    return getattr(import_module(f"clstance.{_LAZY[name]}"), name)
