"""Clients for `clstance serve`. Importing them does not import torch."""

from clstance.client.aio import AsyncClient
from clstance.client.blocking import Client
from clstance.client.messages import ModelInfo, ServerError

__all__ = ["AsyncClient", "Client", "ModelInfo", "ServerError"]
