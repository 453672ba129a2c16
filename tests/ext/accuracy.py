"""Judges an operator against float64 and against plain PyTorch in the operator's own type."""

import torch

DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def results_of(function, arguments, dtype=None, scale=1.0):
    """The outputs, then the gradient of each argument that requires one, under fixed weights."""
    copies = [
        value.detach().to(dtype or value.dtype).requires_grad_(value.requires_grad)
        if is_float(value)
        else value
        for value in arguments
    ]
    outputs = function(*copies)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    leaves = [value for value in copies if is_float(value) and value.requires_grad]
    # Eighths from 0.5 to 1.375 are exact in every type, so each run gets the same weights.
    weights = [
        ((torch.arange(out.numel(), device=out.device) * 5 + 4) % 8 / 8 + 0.5).view(out.shape)
        for out in outputs
    ]
    weights = [(w * scale).to(out.dtype) for w, out in zip(weights, outputs, strict=True)]
    gradients = torch.autograd.grad(outputs, leaves, weights) if leaves else ()
    return [out.detach() for out in outputs] + list(gradients)


def assert_as_accurate(operator, definition, *arguments, roundings=4, scale=1.0):
    """Each result errs at most twice as much as `definition` does, plus a few roundings.

    Errors are relative to each result's largest entry: a fixed tolerance would pass all zeros for
    the gradient of a mean over many pairs. `scale` multiplies the incoming gradients.
    """
    eps = torch.finfo(arguments[0].dtype).eps
    # float64 is its own oracle, so nothing measures how far its sums may drift apart.
    floor = roundings * eps * (64 if arguments[0].dtype == torch.float64 else 1)
    ours = results_of(operator, arguments, scale=scale)
    plain = results_of(definition, arguments, scale=scale)
    exact = results_of(definition, arguments, torch.float64, scale)
    for i, (got, rounded, right) in enumerate(zip(ours, plain, exact, strict=True)):
        assert (got.shape, got.dtype) == (rounded.shape, rounded.dtype), f"result {i}"
        if right.numel() == 0:
            continue
        error, plain_error = (got - right).abs().max(), (rounded - right).abs().max()
        subnormal = torch.finfo(got.dtype).smallest_normal * torch.finfo(got.dtype).eps
        allowed = 2 * plain_error + floor * right.abs().max() + subnormal
        assert error <= allowed, f"result {i} errs by {error:.3g}, more than {allowed:.3g}"


def misaligned(tensor):
    """An equal, contiguous tensor that starts one element past an aligned address."""
    storage = tensor.new_empty(tensor.numel() + 1)
    return storage[1:].view(tensor.shape).copy_(tensor.detach())


def transposed(tensor):
    """An equal tensor whose columns are contiguous."""
    return tensor.detach().t().contiguous().t()


def sliced(tensor):
    """An equal tensor with a gap after each element."""
    return tensor.detach().repeat_interleave(2, -1)[..., ::2]
