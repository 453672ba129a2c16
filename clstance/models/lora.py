"""Low-rank adapters on an encoder's matrices."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class LowRank(nn.Module):
    """W + up · down. One sum of matrices a step costs less than a side path for each token."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter(weight.new_empty(rank, inputs).normal_(std=1 / math.sqrt(inputs)))
        self.up = nn.Parameter(weight.new_zeros(outputs, rank))

    def forward(self, weight: Tensor) -> Tensor:
        # A small update would be rounded away if it were added in half precision.
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight, self.up, self.down)


def _matrices(encoder: nn.Module) -> list[nn.Linear]:
    return [module for module in encoder.modules() if isinstance(module, nn.Linear)]


def add_adapters(encoder: nn.Module, rank: int) -> None:
    """Leaves only the adapters, biases and norms to be trained."""
    for parameter in encoder.parameters():
        parameter.requires_grad_(parameter.ndim == 1)
    for layer in _matrices(encoder):
        adapter = LowRank(layer.weight, rank)
        parametrize.register_parametrization(layer, "weight", adapter, unsafe=True)


@torch.no_grad()
def resize_adapters(encoder: nn.Module, rank: int) -> None:
    """Keeps each update whole when the rank grows, and its largest directions when it shrinks."""
    for old in [module for module in encoder.modules() if isinstance(module, LowRank)]:
        update = old.up @ old.down
        new = LowRank(update, rank)
        left, values, right = torch.linalg.svd(update, full_matrices=False)
        kept = min(rank, len(old.down), len(values))
        new.up[:, :kept], new.down[:kept] = left[:, :kept] * values[:kept], right[:kept]
        old.up, old.down = new.up, new.down


def merge_adapters(encoder: nn.Module) -> None:
    """Adds the updates into the matrices, and makes every parameter trainable again."""
    for layer in _matrices(encoder):
        if parametrize.is_parametrized(layer):
            merged = layer.weight.detach()
            parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
            layer.weight = nn.Parameter(merged)
    encoder.requires_grad_(True)
