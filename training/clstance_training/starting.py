"""The model that a run starts from: a new one, or `init` with the data's labels."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from clstance.config import FramingConfig, MemnetConfig, ModelConfig, ReaderConfig
from clstance.encoders.bert import BertEncoder
from clstance.errors import InputError
from clstance.folder import read_model
from clstance.items import Task
from clstance.labels import FRAMES, STANCES
from clstance.models import Model, Reader, build_model
from clstance_training.examples import Example
from clstance_training.labelling import label_set
from clstance_training.recipe import Recipe, setting_error

_FEW_EXAMPLES = 1000
_SETTINGS = {*ReaderConfig.model_fields, *MemnetConfig.model_fields, *FramingConfig.model_fields}


def model_config(table: dict[str, Any], task: Task) -> ModelConfig:
    """A recipe's `[model]` table, checked."""
    table = {"kind": "reader" if task == "stance" else "framing", **table}
    try:
        config: ModelConfig = TypeAdapter(ModelConfig).validate_python(table)
    except ValidationError as error:
        raise setting_error(error, _SETTINGS, "model") from None
    if config.task != task:
        raise InputError(f"a {config.kind} model is for {config.task}, not for {task}")
    return config


def starting_model(recipe: Recipe, task: Task, examples: Sequence[Example]) -> Model[Any, Any]:
    if recipe.init is None:
        config = model_config(recipe.model, task)
        labels = _labels(recipe, task, examples, STANCES if task == "stance" else FRAMES)
        return build_model(config.model_copy(update={"labels": labels}))

    model = read_model(recipe.init)
    if model.config.task != task:
        raise InputError(f"init {recipe.init} is a model for {model.config.task}, not for {task}")
    if recipe.model.get("kind", model.config.kind) != model.config.kind:
        raise InputError(
            f"model.kind is {recipe.model['kind']}, but init {recipe.init} is a {model.config.kind}"
        )
    model.configure(tolerates_int8=False)  # It was measured on weights that are about to change.
    model.relabel(_labels(recipe, task, examples, model.config.labels))
    wanted = model_config(model.config.model_dump() | recipe.model, task)
    model.use_lora(wanted.lora_rank)
    return model if wanted == model.config else _reconfigured(model, wanted)


def frozen_layers(recipe: Recipe, model: Model[Any, Any], examples: int) -> int:
    """A whole reader learns a few hundred pairs by heart, and loses some of what it knew."""
    if recipe.frozen_layers is not None:
        return recipe.frozen_layers
    is_adapted = recipe.init is not None and examples < _FEW_EXAMPLES
    if is_adapted and isinstance(model, Reader) and isinstance(model.encoder, BertEncoder):
        return model.encoder.shape.layers * 2 // 3
    return 0


def _reconfigured(model: Model[Any, Any], config: ModelConfig) -> Model[Any, Any]:
    changed = build_model(config)
    settings = [name for name, value in changed.config if value != getattr(model.config, name)]
    fault = InputError(
        f"the weights of init do not fit another {' and '.join(settings)}; remove that from "
        "[model], or train without init"
    )
    if {"encoder", "vector_files"} & set(settings):
        raise fault
    try:
        changed.load_learnt_state(model.learnt_state())
    except ValueError:
        raise fault from None
    return changed


def _labels(
    recipe: Recipe, task: Task, examples: Sequence[Example], known: Sequence[str]
) -> tuple[str, ...]:
    if "labels" in recipe.model:
        return model_config({"labels": recipe.model["labels"]}, task).labels
    labels = label_set(examples, known)
    if len(labels) < (2 if task == "stance" else 1):
        found = f"only the label {labels[0]}" if labels else "no labels"
        raise InputError(f"the data has {found}, which leaves nothing to learn")
    return tuple(labels)
