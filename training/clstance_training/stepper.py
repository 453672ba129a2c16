"""One optimiser step: in mixed precision, across ranks, and in chunks when memory is short."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from clstance.errors import InputError
from clstance.models import Features, Model
from clstance.token_budget import within_tokens
from clstance_training import ranks
from clstance_training.batches import Batch
from clstance_training.objectives import Losses, Objective

T = TypeVar("T")
Chunk = tuple[Model[Any, Any], list[Features]]


class _Caller(nn.Module):
    """Lets DDP watch the trainable parameters through any function of them."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.trainable = nn.ParameterList(parameters)

    def forward(self, function: Callable[[], T]) -> T:
        return function()


def rate_share(step: int, steps: int, warmup: float, decay: bool) -> float:
    """The share of the full learning rate: a linear rise, and then a linear fall."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (steps - step) / (steps - rising) if decay else 1.0


class Stepper:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.recipe = objective, objective.recipe
        self.device = objective.model.device
        self.parameters = [each for each in objective.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(self._parameter_groups(), fused=True)
        self._ddp = None
        if ranks.world_size() > 1:
            caller = _Caller(self.parameters)
            self._ddp = DistributedDataParallel(caller, find_unused_parameters=True)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self.objective.named_parameters():
            if parameter.requires_grad:
                rate = self._full_rate(name.split(".")[1], parameter)
                decay = self.recipe.weight_decay if parameter.ndim > 1 else 0.0
                groups.setdefault((rate, decay), []).append(parameter)
        return [
            {"params": parameters, "lr": rate, "full_lr": rate, "weight_decay": decay}
            for (rate, decay), parameters in groups.items()
        ]

    def _full_rate(self, part: str, parameter: nn.Parameter) -> float:
        if part in ("encoder", "claim_encoder", "passage_encoder"):
            return self.recipe.encoder_learning_rate
        # Adam moves all entries of a bilinear matrix at once, and the vectors on its two sides are
        # mostly positive: at the full rate, one step changes a score by several times its size.
        if part in ("lstm_matrix", "cnn_matrix"):
            return self.recipe.learning_rate / len(parameter)
        return self.recipe.learning_rate

    def autocast(self) -> AbstractContextManager[Any]:
        precision = self.recipe.precision
        half = precision == "bfloat16" or (precision == "auto" and self.device.type == "cuda")
        return torch.autocast(self.device.type, torch.bfloat16, enabled=half)

    def step(self, batch: Batch, step: int, steps: int) -> Losses:
        """Returns the losses and the gradient's norm, still on the device."""
        share = rate_share(step, steps, self.recipe.warmup, self.recipe.decay)
        for group in self.optimizer.param_groups:
            group["lr"] = group["full_lr"] * share
        try:
            losses = self.backward(batch, step, steps)
        except torch.OutOfMemoryError:
            tokens = self.recipe.chunk_tokens or sum(each.tokens for each in batch.features)
            raise InputError(
                f"{tokens:,} tokens at once do not fit in the memory of {self.device}; set "
                f"chunk_tokens = {tokens // 4} to train on the same batches in parts"
            ) from None
        norm = nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {name: value.detach() for name, value in losses.items()} | {"gradient_norm": norm}

    def backward(self, batch: Batch, step: int, steps: int) -> Losses:
        """Leaves the gradient of the whole batch's loss in the parameters."""
        losses_of = partial(self.objective.losses, batch=batch, progress=step / steps)
        whole = self.objective.networks(batch)
        if limit := self.recipe.chunk_tokens:
            chunks = [(net, run) for net, rows in whole for run in within_tokens(rows, limit)]
            # Ranks must take the same path, or their collectives would come in different orders.
            if len(chunks) > len(whole) or self._ddp is not None:
                return self._cached_backward(chunks, losses_of, step)

        def all_at_once() -> Losses:
            parts = [network.represent(rows) for network, rows in whole]
            return losses_of(torch.cat(parts) if len(parts) > 1 else parts[0])

        self._seed(step, 0)
        losses = self._call(all_at_once)
        losses["total"].backward()
        return losses

    def _cached_backward(
        self, chunks: list[Chunk], losses_of: Callable[[Tensor], Losses], step: int
    ) -> Losses:
        """Gradient caching (Gao et al., 2021). The loss sees every row's representation, while
        only one chunk's activations exist at a time, at the price of a second forward pass."""

        def represent(index: int) -> Tensor:
            self._seed(step, index)  # Both passes must drop the same units.
            network, rows = chunks[index]
            return network.represent(rows)

        with torch.no_grad(), self.autocast():
            cached = torch.cat([represent(index) for index in range(len(chunks))])
        cached.requires_grad_()
        with self._unsynced():
            losses = self._call(partial(losses_of, cached))
            losses["total"].backward()
        assert cached.grad is not None
        for index, gradient in enumerate(cached.grad.split([len(rows) for _, rows in chunks])):
            with self._unsynced() if index < len(chunks) - 1 else nullcontext():
                self._call(partial(represent, index)).backward(gradient)
        return losses

    def _call(self, function: Callable[[], T]) -> T:
        with self.autocast():
            return function() if self._ddp is None else self._ddp(function)

    def _unsynced(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._ddp is None else self._ddp.no_sync()

    def _seed(self, step: int, chunk: int) -> None:
        """Dropout depends only on where the run is, so a checkpoint needs no generator state."""
        place = np.random.SeedSequence([self.recipe.seed, ranks.rank(), step, chunk])
        seed = int(place.generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
