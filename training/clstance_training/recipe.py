"""Recipes: every setting of a training run, read from TOML and checked."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from clstance.errors import InputError

Paths = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
FolderName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]

# Where a kind of model needs another default than the one in Recipe.
_KIND_DEFAULTS: dict[str, dict[str, Any]] = {
    "reader": {},
    "memnet": {"batch_size": 32, "epochs": 10, "contrastive_weight": 0.7, "precision": "float32"},
    "framing": {"epochs": 6, "contrastive_weight": 0.05, "class_balance": 0.0},
}
_LORA_LEARNING_RATE = 3e-4


def _as_table(model: Any) -> Any:
    if isinstance(model, BaseModel):
        return {"kind": dict(model)["kind"], **model.model_dump(exclude_unset=True)}
    return model


def _merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in changes.items():
        is_table = isinstance(value, Mapping) and isinstance(merged.get(key), dict)
        merged[key] = {**merged[key], **value} if is_table else value
    return merged


class Data(BaseModel):
    """The files or corpora of a run. Framing's training data is `train`."""

    model_config = ConfigDict(extra="forbid")

    source: Paths = []
    target: Paths = []
    train: Paths = []
    dev: Paths = []
    test: Paths = []
    source_sample: Count = 0


class Recipe(BaseModel):
    """docs/training.md describes each setting."""

    model_config = ConfigDict(extra="forbid")

    init: str | None = None
    # Checked against the model's config, which with `init` is known only once that is open.
    model: Annotated[dict[str, Any], BeforeValidator(_as_table)] = {}
    data: Data = Data()
    description: str = ""

    regime: Literal["contrastive", "adversarial", "joint", "target", "source"] = "contrastive"
    pretrain_steps: Count = 0
    share_networks: bool = True
    share_classifier: bool = True
    baseline: str | None = None

    contrastive_weight: Annotated[float, Field(ge=0, lt=1)] = 0.1
    margin: Amount = 1.0
    normalize: bool = True
    paired: bool = False
    adversarial_weight: Amount = 1.0
    contrastive_temperature: Annotated[float, Field(gt=0)] = 0.07
    hard_negatives: bool = True
    positives: Literal["labels", "views"] = "labels"
    teacher: str | None = None
    teacher_weight: Share = 0.5

    batch_size: Size = 16
    chunk_tokens: Count = 0
    frozen_layers: Count | None = None  # None: decided by the amount of data
    class_balance: Share = 0.5
    group_balance: Share = 0.0
    ranker_steps: Count = 200
    settled_weight: Annotated[float, Field(gt=0, le=1)] = 0.1

    epochs: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 4
    steps: Size | None = None
    max_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    learning_rate: Amount = 1e-3
    encoder_learning_rate: Amount = 4e-5
    warmup: Share = 0.06
    decay: bool = True
    weight_decay: Amount = 0.01
    clip_norm: Annotated[float, Field(gt=0)] = 1.0

    dev_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    eval_steps: Size | None = None
    select_by: Literal["score", "loss"] = "score"
    patience: Count = 5
    threshold_articles: Size = 40

    seed: Count = 0
    seeds: Size = 1
    folds: Count = 0
    variants: dict[FolderName, dict[str, Any]] = {}

    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    log_steps: Size = 10
    checkpoints: bool = True
    checkpoint_seconds: Amount = 120
    report: bool = True
    keep_model: bool = True
    saved_dtype: Literal["float32", "float16"] = "float32"
    quiet: bool = False

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """This recipe with `changes` laid over it; a table changes only the keys that it names."""
        return checked_recipe(_merged(self.model_dump(exclude_unset=True), changes))

    def overridden(self, changes: Mapping[str, Any]) -> "Recipe":
        """As `changed`, but winning over the variants too, as the command line does."""
        variants = {name: _merged(own, changes) for name, own in self.variants.items()}
        return self.model_copy(update={"variants": variants}).changed(changes)

    def with_defaults_for(self, kind: str, lora_rank: int) -> "Recipe":
        defaults = dict(_KIND_DEFAULTS[kind])
        if kind == "memnet":
            defaults["encoder_learning_rate"] = self.learning_rate
        elif lora_rank:
            defaults["encoder_learning_rate"] = _LORA_LEARNING_RATE
        unset = {key: value for key, value in defaults.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset)

    def variant(self, name: str) -> "Recipe":
        return self.model_copy(update={"variants": {}}).changed(self.variants[name])


def checked_recipe(settings: Mapping[str, Any]) -> Recipe:
    try:
        recipe = Recipe.model_validate(settings)
    except ValidationError as error:
        raise setting_error(error, [*Recipe.model_fields, *Data.model_fields]) from None
    if recipe.folds == 1:
        raise InputError("folds = 1 leaves nothing to train on; use 2 or more, or 0 for none")
    for name in recipe.variants:
        recipe.variant(name)
    return recipe


def setting_error(error: ValidationError, known: Iterable[str], table: str = "") -> InputError:
    """One line about the first fault that pydantic found."""
    fault = error.errors()[0]
    # A model's faults are placed under its kind, which a recipe does not write there.
    path = [str(part) for part in fault["loc"][bool(table) :]]
    name = ".".join(filter(None, [table, *path]))
    if fault["type"] == "missing":
        return InputError(f"the recipe needs the setting {name}")
    if fault["type"] != "extra_forbidden":
        value = f" = {fault['input']!r}" if path else ""
        return InputError(f"the setting {name}{value} is not valid: {fault['msg']}")
    close = difflib.get_close_matches(path[-1], set(known) - {path[-1]}, n=1)
    cure = f"did you mean {close[0]}?" if close else "docs/training.md lists the settings"
    return InputError(f"there is no setting {name}; {cure}")


def read_recipe(path: Path | str) -> Recipe:
    try:
        return checked_recipe(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read the recipe {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def parse_setting(text: str) -> dict[str, Any]:
    """`model.lora_rank=8` as a change to a recipe. A value that is not TOML is a string."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value; write KEY=VALUE")
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        parsed = value.strip()
    table, _, name = key.strip().rpartition(".")
    return {table: {name: parsed}} if table else {name: parsed}
