"""One of two ranks. Under DistributedDataParallel, its gradients must be those of one process."""

import copy
import gc
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from clstance_ext import AlignmentLoss, SupConLoss


def check(rank, first_count, loss_of, local_groups=None):
    """`loss_of(vectors, rows, groups, gather)` is the loss of some of the batch's five rows."""
    torch.manual_seed(0)
    inputs, alone = torch.randn(5, 4).double(), torch.nn.Linear(4, 6).double()
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    rows = slice(0, first_count) if rank == 0 else slice(first_count, 5)
    expected = loss_of(alone(inputs), slice(0, 5), torch.tensor([0, 0, 1, 1, 2]), False)
    got = loss_of(shared(inputs[rows]), rows, local_groups, True)
    (expected + got).backward()
    assert alone.weight.grad.any()
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(shared.module.weight.grad, alone.weight.grad)


def main(rank, store):
    timeout = timedelta(seconds=200)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    classes, others = torch.tensor([0, 0, 0, 0, 1]), torch.tensor([1, 0, -100, 1, 1])
    frames = torch.tensor([[1, 0], [1, 1], [1, 0], [1, 1], [0, 0]], dtype=torch.bool)

    def alignment(**options):
        return lambda vectors, rows, _, gather: AlignmentLoss(3, gather=gather, **options)(
            vectors[:, :3], vectors[:, 3:], classes[rows], others[rows]
        )

    def weighted(vectors, rows, _, gather):
        return SupConLoss(0.5, [0, 1, 4], gather=gather)(vectors, frames[rows])

    def grouped(vectors, rows, groups, gather):
        return SupConLoss(0.5, gather=gather)(vectors, classes[rows], groups)

    for first_count in (2, 0):
        check(rank, first_count, alignment())
        check(rank, first_count, alignment(paired=True, normalize=True))
        check(rank, first_count, weighted)
    # Both ranks have a group 7, with one label; the two must not become one group.
    check(rank, 2, grouped, torch.tensor([[7, 7], [7, 7, 0]][rank]))
    # A DDP module that is still alive keeps gloo's threads running while the interpreter exits.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
