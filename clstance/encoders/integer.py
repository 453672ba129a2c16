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

# The bits of the usual pass, and of the one that is run under `roughly()`.
BITS = {"int16": (16, 16), "int8": (8, 8), "mixed": (16, 8)}


def obstacle(precision: str, shape: "Shape", device: torch.device) -> str | None:
    """Why an encoder cannot run at this integer precision, if it cannot."""
    step = 128 if 8 in BITS[precision] else 16
    if device.type != "cpu" or integer_kernels() is None:
        return "it needs the compiled kernels and a CPU with AVX2"
    if shape.width % step or shape.inner_width % step or shape.width % (16 * shape.heads):
        return f"it needs layer widths that are multiples of {step}, and head widths of 16"
    return None


def fastest_precision(shape: "Shape", device: torch.device, tolerates_int8: bool) -> str | None:
    """None where floats are faster, as they are than 16 bits with AVX-512 but no VNNI."""
    kernels = None if obstacle("int16", shape, device) else integer_kernels()
    if kernels is None:
        return None
    if tolerates_int8 and not obstacle("mixed", shape, device):
        return "mixed"
    floats_are_wider = kernels.instruction_set() == "AVX-512"
    return None if floats_are_wider and kernels.product_instructions() == "AVX2" else "int16"


class IntegerPass:
    """Holds its own copy of all the encoder's weights but the word table."""

    def __init__(self, encoder: "BertEncoder", bits: int) -> None:
        kernels, shape = integer_kernels(), encoder.shape
        assert kernels is not None
        small = (encoder.position_table, encoder.segment_table, *encoder.norm.parameters())
        self._kernel = kernels.IntegerEncoder(
            [encoder.words.numpy(), *(tensor.detach().numpy().copy() for tensor in small)],
            [[tensor.detach().numpy() for tensor in layer] for layer in encoder.layer_tensors()],
            shape.width,
            shape.inner_width,
            shape.heads,
            shape.epsilon,
            bits,
            torch.get_num_threads(),
        )

    def __call__(self, tokens: Ragged, segments: np.ndarray, pooling: Pooling) -> Tensor:
        vectors = self._kernel.encode(
            tokens.values, segments, tokens.offsets, pooling == "first", torch.get_num_threads()
        )
        return torch.from_numpy(vectors)
