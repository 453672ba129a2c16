"""The stock stack: a clstance model's weights in transformers, with its tokenizer and batches
sorted by length, in float16 on a GPU and float32 on a CPU."""

import math
import sys
from collections.abc import Iterator

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from clstance.config import RERANKER
from clstance.encoders.bert import LAYER_NAMES
from clstance.folder import read_model
from clstance.models.lora import merge_adapters
from clstance.text.spelling import fold_in_python

BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}


def merged_weights(encoder) -> dict[str, torch.Tensor]:
    """A clstance encoder's layers and norm under transformers' names."""
    merge_adapters(encoder)
    state = {f"embeddings.LayerNorm.{k}": v for k, v in encoder.norm.state_dict().items()}
    for index, layer in enumerate(encoder.layers):
        for kind in "weight", "bias":
            thirds = getattr(layer.qkv, kind).chunk(3)
            for name, third in zip(("query", "key", "value"), thirds, strict=True):
                state[f"encoder.layer.{index}.attention.self.{name}.{kind}"] = third
            for ours, theirs in LAYER_NAMES.items():
                state[f"encoder.layer.{index}.{theirs}.{kind}"] = getattr(
                    getattr(layer, ours), kind
                )
    return state


class Stock:
    def __init__(self, name: str, device: str, dtype: torch.dtype | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device, self.model = torch.device(device), read_model(name).eval()
        self.config = self.model.config
        self.batch_tokens = BATCH_TOKENS[self.device.type]
        # Every encoder that is measured has XLM-R's vocabulary.
        vocabulary = hf_hub_download(RERANKER.name, "tokenizer.json", revision=RERANKER.revision)
        self.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=vocabulary)
        dtype = dtype or (torch.float16 if self.device.type == "cuda" else torch.float32)
        folder = self.config.encoder.folder()
        self.encoder = transformers.AutoModel.from_pretrained(folder, dtype=dtype).to(device)
        self.encoder.load_state_dict(merged_weights(self.model.encoder), strict=False)
        del self.model.encoder
        self.model.to(device)

    def hidden_states(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state

    def vectors(self, rows: list, pooling: str) -> torch.Tensor:
        pooled = torch.empty(len(rows), self.encoder.config.hidden_size, device=self.device)
        for batch in self._batches(rows):
            padded = np.ones((len(batch), len(rows[batch[0]])), np.int64)
            for line, row in zip(padded, batch, strict=True):
                line[: len(rows[row])] = rows[row]
            ids = torch.from_numpy(padded).to(self.device)
            mask = (ids != 1).long()
            hidden = self.hidden_states(ids, mask)
            if pooling == "first":
                pooled[batch] = hidden[:, 0].float()
            else:
                pooled[batch] = (hidden * mask[..., None]).sum(1).float() / mask.sum(
                    1, keepdim=True
                )
        return pooled

    def _batches(self, rows: list) -> Iterator[list[int]]:
        order, start = sorted(range(len(rows)), key=lambda row: -len(rows[row])), 0
        while start < len(order):
            size = max(1, self.batch_tokens // len(rows[order[start]]))
            yield order[start : start + size]
            start += size

    def probabilities(self, representations: torch.Tensor) -> np.ndarray:
        return self.model.calibrated(self.model.classify(representations)).cpu().numpy()

    def spelt(self, texts) -> list[str]:
        return [text.lower() if text.isascii() else fold_in_python(text) for text in texts]


class StockFraming(Stock):
    @torch.inference_mode()
    def predict(self, articles) -> np.ndarray:
        """Reads the same windows of title and body as the `framing` model does."""
        texts = self.spelt(text for article in articles for text in article[:2])
        room, rows, owners = self.config.max_tokens - 2, [], []
        for part, ids in enumerate(self.tokenizer(texts, add_special_tokens=False).input_ids):
            ids = ids[: room * (self.config.max_windows if part % 2 else 1)]
            count = math.ceil(len(ids) / room)
            for window in range(count):
                rows.append(
                    [0, *ids[len(ids) * window // count : len(ids) * (window + 1) // count], 2]
                )
                owners.append(part)
        vectors, owner = (
            self.vectors(rows, self.config.pooling),
            torch.tensor(owners).to(self.device),
        )
        sums = vectors.new_zeros(len(texts), vectors.shape[1]).index_add(0, owner, vectors)
        return self.probabilities((sums / owner.bincount()[:, None]).view(len(articles), -1))


class OpenVinoFraming(StockFraming):
    """The same, with the encoder compiled by OpenVINO, which uses bfloat16 where a CPU has it."""

    def __init__(self, name: str) -> None:
        sys.modules["openvino_telemetry"] = None  # makes OpenVINO send no usage reports
        import openvino

        super().__init__(name, "cpu")
        example = torch.full((2, 16), 5), torch.tensor([[1] * 16, [1] * 9 + [0] * 7])
        converted = openvino.convert_model(_Traceable(self.encoder), example_input=example)
        threads = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
        self.compiled = openvino.compile_model(converted, "CPU", threads)

    def hidden_states(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.compiled([ids.numpy(), mask.numpy()])[0])


class _Traceable(torch.nn.Module):
    """transformers' own mask builder cannot be traced."""

    def __init__(self, model) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        hidden = self.model.embeddings(input_ids=ids, token_type_ids=torch.zeros_like(ids))
        bias = (mask[:, None, None].float() - 1) * 1e4
        for layer in self.model.encoder.layer:
            hidden = layer(hidden, bias)
        return hidden


class StockStance(Stock):
    @torch.inference_mode()
    def predict(self, pairs) -> np.ndarray:
        """Reads each claim with the start of its document, as many tokens as `stance` reads."""
        claims, documents = map(self.spelt, zip(*pairs, strict=True))
        rows = self.tokenizer(claims, documents, truncation=True, max_length=self.config.max_tokens)
        return self.probabilities(self.vectors(rows.input_ids, "first"))

    @torch.inference_mode()
    def reference(self, pairs) -> np.ndarray:
        """What `stance` should answer: transformers reads the passages that the ranker picks."""
        features = self.model.featurize(pairs)
        read = [pair for pair in features if pair.settled is None]
        table = np.zeros((len(pairs), len(self.config.labels)), np.float32)
        if read:
            signals = torch.from_numpy(np.stack([pair.signals for pair in read])).to(self.device)
            vectors = self.vectors([pair.ids for pair in read], "first")
            rows = iter(self.probabilities(vectors + self.model.from_signals(signals)))
        for line, pair in zip(table, features, strict=True):
            if pair.settled is None:
                line[:] = next(rows)
            else:
                line[:] = (1 - pair.settled) / (len(line) - 1)
                line[self.config.labels.index("unrelated")] = pair.settled
        return table
