"""The steps of a transformer encoder that have kernels for inference.

Training and float32 take the PyTorch definition, which stands beside each kernel's call.
"""

from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from clstance_ext import kernels


def add_layer_norm(hidden: Tensor, update: Tensor, norm: nn.LayerNorm) -> Tensor:
    """norm(hidden + update), for [tokens, width]."""
    width = hidden.shape[1]
    if _fused(hidden) and width % 8 == 0 and width <= 2048:
        return torch.ops.clstance.add_layer_norm(hidden, update, norm.weight, norm.bias, norm.eps)
    return norm(hidden + update)


def linear_gelu(hidden: Tensor, linear: nn.Linear) -> Tensor:
    """gelu(linear(hidden)), for [tokens, width]."""
    if _half_inference(hidden):
        # cuBLAS applies the bias and GELU (its tanh form, within 5e-4) as it writes the product.
        return torch._addmm_activation(linear.bias, hidden, linear.weight.T, use_gelu=True)
    return gelu(linear(hidden))


def span_means(hidden: Tensor, offsets: Tensor) -> Tensor:
    """The float32 mean of the rows from each int32 offset to the next; 0 where there are none.

    Rows after the last offset are padding.
    """
    if _fused(hidden):
        return torch.ops.clstance.span_means(hidden, offsets)
    rows = torch.arange(len(hidden), dtype=torch.int32, device=hidden.device)
    spans = torch.bucketize(rows, offsets[1:], right=True)
    sums = torch.zeros(len(offsets), hidden.shape[1], device=hidden.device)
    return sums.index_add(0, spans, hidden.float())[:-1] / offsets.diff().clamp(min=1)[:, None]


def integer_kernels() -> ModuleType | None:
    """The module with `IntegerEncoder`, if it is compiled and this processor has AVX2."""
    if kernels.available(torch.device("cpu")) and kernels.load().instruction_set() != "portable":
        return kernels.load()
    return None


def _half_inference(hidden: Tensor) -> bool:
    return (
        hidden.is_cuda
        and hidden.dtype in (torch.float16, torch.bfloat16)
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cuda")
    )


def _fused(hidden: Tensor) -> bool:
    return _half_inference(hidden) and kernels.available(hidden.device)
