"""Model folders: a JSON config, safetensors weights and a card. Nothing is pickled."""

import hashlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save

from clstance.config import MemnetConfig, ModelConfig
from clstance.encoders.source import Source
from clstance.errors import InputError, ModelError
from clstance.models import Model, build_model
from clstance.text.word_vectors import WordVectors

FORMAT_VERSION = 1
BUILT_IN = ("stance", "stance-memnet", "framing")
BUILT_IN_FOLDER = Path(__file__).with_name("builtin")

CONFIG, WEIGHTS, CARD = "config.json", "weights.safetensors", "README.md"
_ENCODER, _VECTORS = "./encoder", Path("vectors.safetensors")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def find_model(name: str | Path) -> Path:
    """The folder of a built-in model, a path, or a Hugging Face repository, in that order."""
    if name in BUILT_IN:
        return BUILT_IN_FOLDER / str(name)
    path = Path(name).expanduser()
    if path.is_dir():
        return path.resolve()
    unknown = f"unknown model {str(name)!r}: not one of {', '.join(BUILT_IN)}, and not a folder"
    if not isinstance(name, str) or not _REPOSITORY.fullmatch(name) or path.parent.is_dir():
        raise ModelError(unknown)
    from huggingface_hub import snapshot_download

    try:
        wanted = [CONFIG, WEIGHTS, CARD, str(_VECTORS), "encoder/*"]
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the hub's errors have no common base, and change with its client
        raise ModelError(f"{unknown} or a Hugging Face repository within reach") from error


def read_model(name: str | Path) -> Model[Any, Any]:
    """A model that can be trained further or frozen. Its `version` is a hash of its files."""
    folder = find_model(name)
    settings, weights = _read(folder / CONFIG), _read(folder / WEIGHTS)
    model = build_model(_parse_config(settings, folder))
    try:
        model.load_learnt_state(load(weights))
    except (SafetensorError, ValueError) as error:
        raise ModelError(f"{folder / WEIGHTS} is damaged or another model's: {error}") from error
    model.version = hashlib.sha256(settings + weights).hexdigest()[:12]
    return model


def read_config(name: str | Path) -> ModelConfig:
    folder = find_model(name)
    return _parse_config(_read(folder / CONFIG), folder)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        cause = f"cannot read {path.name}: {error.strerror}"
        raise ModelError(f"{path.parent} is not a clstance model: {cause}") from error


def _parse_config(settings: bytes, folder: Path) -> ModelConfig:
    path = folder / CONFIG
    try:
        fields = dict(json.loads(settings))
        version = fields.pop("format_version", None)
        if version != FORMAT_VERSION:
            raise ModelError(
                f"{path} has format_version {version}, and this clstance reads {FORMAT_VERSION}; "
                "it is not a clstance model, or needs a newer clstance"
            )
        config: ModelConfig = TypeAdapter(ModelConfig).validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (TypeError, ValueError) as error:
        raise ModelError(f"{path} is not a JSON object: {error}") from error
    if config.encoder.name == _ENCODER:
        config.encoder = Source(name=str(folder / _ENCODER))
    if isinstance(config, MemnetConfig) and config.vector_files:
        config.vector_files = [folder / _VECTORS]
    return config


def write_model(
    model: Model[Any, Any],
    folder: Path,
    card: str = "",
    *,
    dtype: torch.dtype = torch.float32,
    self_contained: bool = False,
) -> None:
    """Writes a new folder, whole or not at all. A local encoder is copied into it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists; choose another folder, or remove it")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        config = model.config.model_copy()
        if isinstance(vectors := getattr(model, "tokenizer", None), WordVectors):
            vectors.save(draft / _VECTORS)
            config.vector_files = [_VECTORS]
        elif self_contained or Path(config.encoder.name).is_absolute():
            config.encoder.copy_to(draft / _ENCODER)
            config.encoder = Source(name=_ENCODER)
        fields = {"format_version": FORMAT_VERSION, **config.model_dump(mode="json")}
        state = {
            name: value.to(
                "cpu", dtype if value.is_floating_point() else None, copy=True
            ).contiguous()
            for name, value in model.learnt_state().items()
        }
        (draft / CONFIG).write_text(json.dumps(fields, indent=2) + "\n", "utf-8")
        (draft / WEIGHTS).write_bytes(save(state))
        (draft / CARD).write_text(card, "utf-8")
        draft.replace(folder)


def export_model(name: str | Path, folder: Path) -> None:
    """Writes a model with its encoder, so that it opens without a network."""
    card = find_model(name) / CARD
    text = card.read_text("utf-8") if card.is_file() else ""
    write_model(read_model(name), folder, text, self_contained=True)
