"""Any other Hugging Face encoder, through transformers' own forward pass on padded rows."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clstance.encoders.base import (
    FLOAT_TYPES,
    Encoder,
    Pooling,
    float_type,
    segment_separator,
    to_device,
)
from clstance.errors import ModelError
from clstance.text.ragged import Ragged
from clstance.text.tokenizer import Controls


class PaddedEncoder(Encoder):
    def __init__(self, folder: Path, controls: Controls) -> None:
        model = _load_model(folder)
        config = model.config
        # Models that number positions from after the padding id have that many fewer to use.
        positions = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        padding = getattr(positions, "padding_idx", None)
        super().__init__(
            config.hidden_size,
            getattr(config, "max_position_embeddings", 512)
            - (0 if padding is None else padding + 1),
            segment_separator(controls, getattr(config, "type_vocab_size", 0)),
        )
        self.model = model
        self._padding_id = getattr(config, "pad_token_id", None) or 0
        words = model.get_input_embeddings()
        table = words.weight.detach()
        del words.weight
        words.register_buffer("weight", table, persistent=False)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def freeze(self, precision: str, tolerates_int8: bool = False) -> None:
        self.precision = float_type(precision, self.device)
        self.eval().requires_grad_(False).to(FLOAT_TYPES[self.precision])

    def _encode(self, tokens: Ragged, pooling: Pooling) -> Tensor:
        real = np.arange(tokens.lengths.max()) < tokens.lengths[:, None]
        grids = np.zeros((3, *real.shape), np.int64)
        grids[0] = self._padding_id
        grids[:, real] = tokens.values, self.segments(tokens), np.ones_like(tokens.values)
        ids, segments, mask = to_device(grids, self.device)
        extra = {} if self.separator is None else {"token_type_ids": segments}
        hidden = self.model(input_ids=ids, attention_mask=mask, **extra).last_hidden_state
        if pooling == "first":
            return hidden[:, 0].float()
        return (hidden.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _load_model(folder: Path) -> Any:
    from transformers import AutoModel
    from transformers.utils import logging

    # A checkpoint's unused task head is expected, and not worth a report on every load.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model, report = AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"cannot load the encoder in {folder}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise ModelError(f"the encoder in {folder} has no weights for {missing[0]}")
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model
