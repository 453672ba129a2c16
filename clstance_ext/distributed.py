"""Joins the rows of all `torch.distributed` ranks, so that a loss covers the global batch."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from clstance_ext.reference import widen


def is_distributed(group: "dist.ProcessGroup | None") -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1


class GlobalBatch:
    """One batch whose rows are spread, maybe unevenly, over the ranks of `group`."""

    def __init__(self, local: Tensor, group: "dist.ProcessGroup | None") -> None:
        self.group = group
        count = torch.tensor([len(local)], device=local.device)
        self.counts: list[int] = torch.cat(self._from_each_rank(count)).tolist()
        self.start = sum(self.counts[: dist.get_rank(group)])
        self.stop = self.start + len(local)

    def _from_each_rank(self, tensor: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size(self.group))]
        dist.all_gather(parts, tensor, self.group)
        return parts

    def join(self, local: Tensor, name: str) -> Tensor:
        """Every rank's rows, in rank order. Gradients go back to the rank that owns the row."""
        if len(local) != self.stop - self.start:
            raise ValueError(f"{name} has {len(local)} rows, but needs {self.stop - self.start}")
        return _Join.apply(local, self)

    def join_groups(self, groups: Tensor) -> Tensor:
        """Group ids, renumbered so that those of different ranks never meet."""
        return self.join(groups.unique(return_inverse=True)[1] + self.start, "groups")


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, local: Tensor, batch: GlobalBatch) -> Tensor:
        context.batch = batch
        padded = local.new_zeros(max(batch.counts), *local.shape[1:])
        padded[: len(local)] = local
        parts = batch._from_each_rank(padded)
        return torch.cat([part[:count] for part, count in zip(parts, batch.counts, strict=True)])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every rank's loss depends on our rows. DistributedDataParallel later divides this sum by
        # the number of ranks, which leaves the gradient of one process with the whole batch.
        batch = context.batch
        total = widen(gradient).clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=batch.group)
        return total[batch.start : batch.stop].to(gradient.dtype), None
