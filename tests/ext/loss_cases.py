"""Seeded inputs for the two losses."""

import torch


def random_rows(generator, count, width, device, dtype):
    """Squared distances are about 1, so about half of the hinges act at that margin."""
    rows = torch.randn(count, width, generator=generator) / (2 * max(width, 1)) ** 0.5
    return rows.to(device, dtype).requires_grad_()


def random_ids(generator, count, ids, device):
    return torch.tensor(ids)[torch.randint(len(ids), (count,), generator=generator)].to(device)


def alignment_case(device, dtype=torch.float32, n=37, m=29, width=20, ids=(0, 1, 2, 3), seed=0):
    generator = torch.Generator().manual_seed(seed)
    rows = [random_rows(generator, count, width, device, dtype) for count in (n, m)]
    return *rows, *(random_ids(generator, count, ids, device) for count in (n, m))


def on_a_grid(case):
    """Coordinates in 32nds, on which no rounding can move a pair across the margin."""
    rows = [(side.detach() * 32).round().div(32).requires_grad_() for side in case[:2]]
    return *rows, *case[2:]


def supcon_case(device, dtype=torch.float32, n=37, width=20, labels=14, seed=0):
    """`labels` is a matrix's number of columns, or a tuple of the class ids to draw from."""
    generator = torch.Generator().manual_seed(seed)
    rows = random_rows(generator, n, width, device, dtype)
    if isinstance(labels, tuple):
        return rows, random_ids(generator, n, labels, device)
    patterns = torch.rand(n // 3 + 1, labels, generator=generator) < 0.3
    return rows, patterns[torch.randint(len(patterns), (n,), generator=generator)].to(device)


def leaf(values, device, dtype=torch.float32):
    return torch.tensor(values, device=device, dtype=dtype, requires_grad=True)
