"""A BERT encoder's whole forward pass in the CPU kernels' integer arithmetic."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from clstance.encoders.base import Pooling
from clstance.text.ragged import Ragged
from clstance_ext.encoder import integer_kernels

if TYPE_CHECKING:
    from clstance.encoders.bert import BertEncoder, Shape

BITS = {"int16": 16, "int8": 8}


def obstacle(precision: str, shape: "Shape", device: torch.device) -> str | None:
    """Why an encoder cannot run at this integer precision, if it cannot."""
    step = 128 if precision == "int8" else 16
    if device.type != "cpu" or integer_kernels() is None:
        return "it needs the compiled kernels and a CPU with AVX2"
    if shape.width % step or shape.inner_width % step or shape.width % (16 * shape.heads):
        return f"it needs layer widths that are multiples of {step}, and head widths of 16"
    return None


def fastest_exact_precision(shape: "Shape", device: torch.device) -> str | None:
    """`int16` where it beats float32: everywhere but on AVX-512 processors without VNNI."""
    kernels = None if obstacle("int16", shape, device) else integer_kernels()
    if kernels is None:
        return None
    floats_are_wider = kernels.instruction_set() == "AVX-512"
    return None if floats_are_wider and kernels.product_instructions() == "AVX2" else "int16"


class IntegerPass:
    """Holds its own copy of all the encoder's weights but the word table."""

    def __init__(self, encoder: "BertEncoder", precision: str) -> None:
        kernels, shape = integer_kernels(), encoder.shape
        assert kernels is not None
        small = (encoder.position_table, encoder.segment_table, *encoder.norm.parameters())
        self._kernel = kernels.IntegerEncoder(
            [encoder.words.numpy(), *(tensor.detach().numpy().copy() for tensor in small)],
            [[tensor.detach().numpy() for tensor in layer.tensors()] for layer in encoder.layers],
            shape.width,
            shape.inner_width,
            shape.heads,
            shape.epsilon,
            BITS[precision],
            torch.get_num_threads(),
        )

    def __call__(self, tokens: Ragged, segments: np.ndarray, pooling: Pooling) -> Tensor:
        vectors = self._kernel.encode(
            tokens.values, segments, tokens.offsets, pooling == "first", torch.get_num_threads()
        )
        return torch.from_numpy(vectors)
