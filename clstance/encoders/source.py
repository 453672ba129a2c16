"""Where an encoder's files come from: a folder, or a Hugging Face repository."""

import json
import re
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from clstance.errors import ModelError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
XLMR_PIECES = "sentencepiece.bpe.model"
JSON_TOKENIZER = "tokenizer.json"

# Other families, such as CamemBERT, use the same file name but number the pieces otherwise.
_XLMR_NUMBERING = ("bert", "xlm-roberta", "xlm-roberta-xl")
_COMMIT = re.compile(r"[0-9a-f]{40}")


class Source(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    revision: str | None = None

    def folder(self) -> Path:
        """The folder that holds the encoder, downloaded if this is its first use."""
        if Path(self.name).is_dir():
            folder = Path(self.name).resolve()
        else:
            folder = _hub_folder(self.name, self.revision)
        if missing := _missing_files(folder):
            raise ModelError(f"encoder {self.name!r} has no {missing[0]}")
        return folder

    def pinned(self) -> "Source":
        """The same encoder, under a name that will always mean these files."""
        folder = self.folder()
        if Path(self.name).is_dir():
            return Source(name=str(folder))
        return Source(name=self.name, revision=folder.name)

    def copy_to(self, folder: Path) -> None:
        """Copy all that the encoder needs, so that `folder` serves as its source."""
        files = _needed_files(self.folder())
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            if not (folder / file.name).exists() or not file.samefile(folder / file.name):
                shutil.copyfile(file, folder / file.name)


def read_config(folder: Path) -> dict[str, Any]:
    return _read_json(folder / CONFIG)


def vocabulary_file(folder: Path) -> Path:
    if (folder / XLMR_PIECES).exists() and read_config(folder).get("model_type") in _XLMR_NUMBERING:
        return folder / XLMR_PIECES
    return folder / JSON_TOKENIZER


def weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists() or not (folder / WEIGHTS_INDEX).exists():
        return [folder / WEIGHTS]
    shards = _read_json(folder / WEIGHTS_INDEX)["weight_map"].values()
    return [folder / name for name in sorted({Path(shard).name for shard in shards})]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error


def _needed_files(folder: Path) -> list[Path]:
    weights = weight_files(folder)
    index = [] if weights == [folder / WEIGHTS] else [folder / WEIGHTS_INDEX]
    return [folder / CONFIG, *weights, *index, vocabulary_file(folder)]


def _missing_files(folder: Path) -> list[str]:
    if not (folder / CONFIG).exists():
        return [CONFIG]
    return [file.name for file in _needed_files(folder) if not file.exists()]


@cache
def _hub_folder(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    try:
        if revision and _COMMIT.fullmatch(revision):
            config = hub.try_to_load_from_cache(name, CONFIG, revision=revision)
            if isinstance(config, str) and not _missing_files(Path(config).parent):
                return Path(config).parent
        files = [CONFIG, WEIGHTS, WEIGHTS_INDEX, XLMR_PIECES]
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
        # The first files say whether shards or a JSON tokenizer are needed too.
        if missing := _missing_files(folder):
            hub.snapshot_download(name, revision=folder.name, allow_patterns=missing)
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"encoder {name!r} is not a folder, and could not be downloaded from Hugging Face: "
            f"{cause}"
        ) from error
    return folder
