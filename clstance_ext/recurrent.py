"""An LSTM whose inputs have already met its input weights. Inference on a CPU has a kernel."""

import torch
from torch import Tensor

from clstance_ext import kernels


def lstm_maxima(inputs: Tensor, words: Tensor, sizes: list[int], weights: Tensor) -> Tensor:
    """Each text's largest state over its words, [texts, width].

    `inputs` [distinct words, 4 width] is each word's share of the gates, and `weights` is the
    state's, both as in `nn.LSTM`. `words` and `sizes` are as in a `PackedSequence`.
    """
    trains = torch.is_grad_enabled() and (inputs.requires_grad or weights.requires_grad)
    is_plain = inputs.is_cpu and inputs.dtype == weights.dtype == torch.float32
    if is_plain and not trains and kernels.available(inputs.device):
        arrays = inputs.detach().numpy(), words.numpy(), sizes, weights.detach().numpy()
        return torch.from_numpy(kernels.load().lstm_maxima(*arrays))
    ended, weights = [], weights.T.contiguous()
    state = cell = inputs.new_zeros(sizes[0], len(weights))
    largest = state - 1
    for gates in inputs.index_select(0, words).split(sizes):
        if (count := len(gates)) < len(state):
            ended.append(largest[count:])
            state, cell, largest = state[:count], cell[:count], largest[:count]
        take, keep, new, show = torch.addmm(gates, state, weights).chunk(4, 1)
        cell = torch.addcmul(keep.sigmoid() * cell, take.sigmoid(), new.tanh())
        state = show.sigmoid() * cell.tanh()
        largest = torch.maximum(largest, state)
    return torch.cat([largest, *reversed(ended)])
