"""Attention within each row of a packed batch."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Spans(NamedTuple):
    """Where the rows lie. The host keeps its own copy, so it never has to ask the device."""

    offsets: Tensor  # int32, on the device
    longest: int  # or any number above it
    lengths: Sequence[int] = ()  # flash attention does without them

    def first_tokens(self) -> "Spans":
        """The spans of a batch that has one token for each of these rows."""
        offsets = torch.arange(len(self.offsets), dtype=torch.int32, device=self.offsets.device)
        return Spans(offsets, 1, [1] * len(self.lengths))


def attend(
    query: Tensor, key: Tensor, value: Tensor, queries: Spans, keys: Spans, dropout: float = 0.0
) -> Tensor:
    """Each tensor is [tokens, heads, head width]; the result is [query tokens, width]."""
    if has_flash(query.device, query.dtype, query.shape[-1]):
        # The public varlen_attn wraps this operator, but has no dropout and costs a Python call.
        return torch.ops.aten._flash_attention_forward(
            query,
            key,
            value,
            queries.offsets,
            keys.offsets,
            queries.longest,
            keys.longest,
            dropout,
            False,
            False,
        )[0].flatten(1)
    # The CPU's fused kernel has no dropout, and the unfused one doubles a training step's time.
    dropout = dropout if query.is_cuda else 0.0
    rows = zip(_rows(query, queries), _rows(key, keys), _rows(value, keys), strict=True)
    mixed = [scaled_dot_product_attention(*row, dropout_p=dropout) for row in rows]
    return torch.cat([row[0].transpose(0, 1) for row in mixed]).flatten(1)


@cache
def has_flash(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return (
        device.type == "cuda"
        and dtype in (torch.float16, torch.bfloat16)
        and head_width % 8 == 0
        and head_width <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def _rows(packed: Tensor, spans: Spans) -> list[Tensor]:
    return [row.transpose(0, 1)[None] for row in packed.split(list(spans.lengths))]
