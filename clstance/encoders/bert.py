"""The BERT and RoBERTa (XLM-R) families, computed on packed tokens with no padding."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding
from torch.nn.utils import parametrize

from clstance.cache import Cache
from clstance.encoders import graphs, integer
from clstance.encoders.attention import Spans, attend, has_flash
from clstance.encoders.base import (
    FLOAT_TYPES,
    ROUGH,
    Encoder,
    Pooling,
    float_type,
    segment_separator,
    to_device,
)
from clstance.errors import InputError
from clstance.text.ragged import Ragged
from clstance.text.tokenizer import Controls
from clstance_ext.encoder import add_layer_norm, linear_gelu, span_means

_HELD_BYTES = 2 << 30  # of held layers' outputs: over 5,000 rows of 256 tokens in a MiniLM

LAYER_NAMES = {
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}


def is_bert(config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in ("bert", "roberta", "xlm-roberta", "camembert")
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


@dataclass(frozen=True)
class Shape:
    width: int
    inner_width: int
    heads: int
    layers: int
    epsilon: float
    dropout: float
    attention_dropout: float
    first_position: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Shape":
        # RoBERTa numbers positions from just after its padding id.
        is_roberta = config["model_type"] != "bert"
        return cls(
            width=config["hidden_size"],
            inner_width=config["intermediate_size"],
            heads=config["num_attention_heads"],
            layers=config["num_hidden_layers"],
            epsilon=config.get("layer_norm_eps", 1e-12),
            dropout=config.get("hidden_dropout_prob", 0.1),
            attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
            first_position=config.get("pad_token_id", 1) + 1 if is_roberta else 0,
        )


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.attention_out = nn.Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.expand = nn.Linear(shape.width, shape.inner_width)
        self.contract = nn.Linear(shape.inner_width, shape.width)
        self.output_norm = nn.LayerNorm(shape.width, shape.epsilon)

    def forward(self, hidden: Tensor, spans: Spans, first_only: bool) -> Tensor:
        """With `first_only`, computes just the first token of each row."""
        query, key, value = self.qkv(hidden).unflatten(1, (3, self.shape.heads, -1)).unbind(1)
        queries = spans
        if first_only:
            # An empty row, which is padding, starts past the last token.
            starts = spans.offsets[:-1].clamp(max=len(hidden) - 1)
            hidden, query = hidden.index_select(0, starts), query.index_select(0, starts)
            queries = spans.first_tokens()
        rate = self.shape.attention_dropout if self.training else 0.0
        mixed = attend(query, key, value, queries, spans, rate)
        hidden = add_layer_norm(hidden, self._drop(self.attention_out(mixed)), self.attention_norm)
        update = self.contract(linear_gelu(hidden, self.expand))
        return add_layer_norm(hidden, self._drop(update), self.output_norm)

    def _drop(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.shape.dropout, self.training)


class BertEncoder(Encoder):
    words: Tensor

    def __init__(
        self, shape: Shape, words: Tensor, weights: dict[str, Tensor], controls: Controls
    ) -> None:
        """`weights` has transformers' names, without the model's prefix."""
        positions = weights["embeddings.position_embeddings.weight"][shape.first_position :]
        segments = weights["embeddings.token_type_embeddings.weight"]
        super().__init__(shape.width, len(positions), segment_separator(controls, len(segments)))
        self.shape = shape
        self._integer_passes: dict[int, integer.IntegerPass] = {}
        self._graphs: graphs.Graphs | None = None
        self._held, self._held_outputs = 0, Cache(0)
        self.register_buffer("words", words, persistent=False)
        self.position_table = nn.Parameter(positions.float())
        self.segment_table = nn.Parameter(segments.float())
        with torch.device("meta"):
            self.norm = nn.LayerNorm(shape.width, shape.epsilon)
            self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        _assign(self.norm, weights, "embeddings.LayerNorm")
        for index, layer in enumerate(self.layers):
            prefix = f"encoder.layer.{index}"
            parts = [f"{prefix}.attention.self.{part}" for part in ("query", "key", "value")]
            _assign(layer.get_submodule("qkv"), weights, *parts)
            for ours, theirs in LAYER_NAMES.items():
                _assign(layer.get_submodule(ours), weights, f"{prefix}.{theirs}")

    @property
    def device(self) -> torch.device:
        return self.words.device

    def layer_tensors(self) -> list[list[Tensor]]:
        """The weight and bias of each part of each layer, in the order of their use."""
        kinds = "weight", "bias"
        return [[getattr(p, k) for p in layer.children() for k in kinds] for layer in self.layers]

    def hold_layers(self, count: int) -> None:
        # They keep `requires_grad`, which is what marks a weight as one to save.
        if count >= self.shape.layers:
            raise InputError(
                f"frozen_layers is {count}, which leaves none of the encoder's "
                f"{self.shape.layers} layers to train"
            )
        self._held, self._held_outputs = count, Cache(_HELD_BYTES if count else 0)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._held:
            self.layers[: self._held].eval()
        return self

    def freeze(self, precision: str, tolerates_int8: bool = False) -> None:
        self.eval().requires_grad_(False)
        if precision == "auto":
            precision = integer.fastest_precision(self.shape, self.device, tolerates_int8) or "auto"
        if precision in integer.BITS:
            self._freeze_to_integers(precision)
        else:
            self._freeze_to_floats(float_type(precision, self.device))

    def _freeze_to_integers(self, precision: str) -> None:
        if obstacle := integer.obstacle(precision, self.shape, self.device):
            raise InputError(f"precision {precision!r} cannot be used here: {obstacle}")
        self.precision = precision
        for bits in set(integer.BITS[precision]):
            self._integer_passes[bits] = integer.IntegerPass(self, bits)
        del self.layers, self.norm, self.position_table, self.segment_table

    def _freeze_to_floats(self, precision: str) -> None:
        self.precision, dtype = precision, FLOAT_TYPES[precision]
        for parameter in self.parameters():
            parameter.data = parameter.data.to(dtype)
        if has_flash(self.device, dtype, self.width // self.shape.heads):
            self.words = self.words.to(dtype)
            self._graphs = graphs.Graphs(self._pool, self.device, self.max_tokens)

    def warm_up(self) -> None:
        if self._graphs:
            self._graphs.record_small_sizes()

    def _encode(self, tokens: Ragged, pooling: Pooling) -> Tensor:
        if self._integer_passes:
            bits = integer.BITS[self.precision][ROUGH.get()]
            return self._integer_passes[bits](tokens, self.segments(tokens), pooling)
        if self._graphs and len(tokens.values) <= graphs.MOST_TOKENS:
            return self._graphs(tokens, self.segments(tokens), pooling)
        if not self._held:
            return self._pool(*self._on_device(tokens), pooling)
        ids, segment_ids, spans = self._on_device(tokens)
        with torch.no_grad(), parametrize.cached():
            on_cpu = self.device.type == "cpu"
            hidden = (
                self._recall_held(tokens) if on_cpu else self._run_held(ids, segment_ids, spans)
            )
        return self._finish(hidden, spans, pooling)

    def _on_device(self, tokens: Ragged) -> tuple[Tensor, Tensor, Spans]:
        columns = (tokens.values, self.segments(tokens), tokens.offsets)
        packed = to_device(np.concatenate(columns, dtype=np.int32), self.device)
        ids, segment_ids, offsets = packed.split(list(map(len, columns)))
        lengths = tokens.lengths.tolist()
        return ids, segment_ids, Spans(offsets, max(lengths), lengths)

    def _recall_held(self, tokens: Ragged) -> Tensor:
        """Each row runs once, and alone, so that its rounding does not depend on when."""
        outputs = []
        for index in range(len(tokens)):
            key = tokens[index].tobytes()
            if (output := self._held_outputs.get(key)) is None:
                output = self._run_held(*self._on_device(tokens.rows(index, index + 1)))
                self._held_outputs.put(key, output, output.nbytes)
            outputs.append(output)
        return torch.cat(outputs)

    def _run_held(self, ids: Tensor, segments: Tensor, spans: Spans) -> Tensor:
        hidden = self._embed(ids, segments, spans.offsets)
        for layer in self.layers[: self._held]:
            hidden = layer(hidden, spans, False)
        return hidden

    def _pool(self, ids: Tensor, segments: Tensor, spans: Spans, pooling: Pooling) -> Tensor:
        hidden = self._embed(ids, segments, spans.offsets)
        return self._finish(dropout(hidden, self.shape.dropout, self.training), spans, pooling)

    def _finish(self, hidden: Tensor, spans: Spans, pooling: Pooling) -> Tensor:
        for layer in self.layers[self._held :]:
            hidden = layer(hidden, spans, pooling == "first" and layer is self.layers[-1])
        return hidden.float() if pooling == "first" else span_means(hidden, spans.offsets)

    def _embed(self, ids: Tensor, segments: Tensor, offsets: Tensor) -> Tensor:
        places = torch.arange(len(ids), dtype=torch.int32, device=ids.device)
        starts = offsets.index_select(0, torch.bucketize(places, offsets[1:], right=True))
        positions = (places - starts).clamp(max=self.max_tokens - 1)  # only padding is clamped
        hidden = embedding(positions, self.position_table) + embedding(segments, self.segment_table)
        return add_layer_norm(hidden, embedding(ids, self.words).to(hidden.dtype), self.norm)


def _assign(module: nn.Module, weights: dict[str, Tensor], *names: str) -> None:
    """Give `module` the weight and bias stored under `names`, stacked if there are several."""
    state = {}
    for kind in ("weight", "bias"):
        parts = [weights[f"{name}.{kind}"].float() for name in names]
        state[kind] = torch.cat(parts) if len(parts) > 1 else parts[0]
    module.load_state_dict(state, assign=True)
