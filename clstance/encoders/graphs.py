"""Replays a forward pass as a CUDA graph: one call to the driver in place of a hundred.

A graph has fixed shapes, so a batch is padded, with tokens that belong to no row and with empty
rows, to the next of a few sizes. Each size is recorded when it is first needed.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clstance.encoders.attention import Spans
from clstance.encoders.base import Pooling
from clstance.text.ragged import Ragged

Forward = Callable[[Tensor, Tensor, Spans, Pooling], Tensor]

# Past this, a pass takes so long that launches no longer matter.
MOST_TOKENS = 65536
_SMALL_TOKENS = 2048
_recorder = threading.Lock()


class Size(NamedTuple):
    tokens: int
    rows: int
    longest: int
    pooling: Pooling

    @classmethod
    def holding(cls, tokens: Ragged, pooling: Pooling) -> "Size":
        count = len(tokens.values)
        # Small batches leave the GPU half idle, so padding is free; large ones get at most 12%.
        step = 128 if count <= 512 else max(512, _power_of_two(count) // 16)
        # Attention starts a block for every 128 tokens that each row might have.
        longest = _round_up(count, step) if count <= _SMALL_TOKENS else int(tokens.lengths.max())
        rows = max(16, _power_of_two(len(tokens)))
        return cls(_round_up(count, step), rows, _round_up(longest, 128), pooling)


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    vectors: Tensor


class Graphs:
    def __init__(self, forward: Forward, device: torch.device, max_tokens: int) -> None:
        self._forward = forward
        self._device = device
        self._max_tokens = max_tokens
        self._recordings: dict[Size, Recording] = {}
        # The graphs share their working memory, so they take turns.
        self._turn = threading.Lock()
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)

    def __call__(self, tokens: Ragged, segments: np.ndarray, pooling: Pooling) -> Tensor:
        size = Size.holding(tokens, pooling)
        inputs = _padded(tokens, segments, size)
        with self._turn, torch.cuda.device(self._device):
            if size not in self._recordings:
                self._recordings[size] = self._record(size, inputs)
            recording = self._recordings[size]
            recording.inputs.copy_(inputs, non_blocking=True)
            recording.graph.replay()
            return recording.vectors[: len(tokens)].clone()

    def record_small_sizes(self) -> None:
        """Spares the calls that want an answer soonest the 20 ms that recording takes."""
        for pooling in {size.pooling for size in list(self._recordings)}:
            for count in (128, 256, 384, 512, 1024, 1536, _SMALL_TOKENS):
                zeros = np.zeros(count, np.int32)
                self(Ragged(zeros, np.array([0, 1])), zeros, pooling)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _record(self, size: Size, example: Tensor) -> Recording:
        inputs = example.to(self._device)
        ids, segments, offsets = inputs.split([size.tokens, size.tokens, size.rows + 1])
        arguments = ids, segments, Spans(offsets, min(size.longest, self._max_tokens)), size.pooling
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with _recording_alone(), torch.cuda.stream(self._stream):
            # Libraries set themselves up on first use, which cannot be recorded.
            self._forward(*arguments)
            graph.capture_begin(self._memory, capture_error_mode="thread_local")
            try:
                vectors = self._forward(*arguments)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return Recording(graph, inputs, vectors)


@contextmanager
def _recording_alone() -> Iterator[None]:
    """A second recording, or a collection that frees another model's graphs, would spoil one."""
    with _recorder:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


def _padded(tokens: Ragged, segments: np.ndarray, size: Size) -> Tensor:
    count = len(tokens.values)
    inputs = torch.empty(2 * size.tokens + size.rows + 1, dtype=torch.int32, pin_memory=True)
    array = inputs.numpy()
    array[: 2 * size.tokens] = 0
    array[:count] = tokens.values
    array[size.tokens : size.tokens + count] = segments
    offsets = array[2 * size.tokens :]
    offsets[: len(tokens)] = tokens.offsets[:-1]
    offsets[len(tokens) :] = count
    return inputs


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
