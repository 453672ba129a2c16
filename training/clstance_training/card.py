"""The model card that a run leaves beside its weights."""

import json
from pathlib import PurePath
from typing import Any

from clstance_training.recipe import Recipe
from clstance_training.tables import as_text, scores_text

_PURPOSE = {
    "stance": "tells what a document says about a claim. It does not tell whether a claim is true",
    "framing": "tells which frames a news article uses",
}


def _short(name: str) -> str:
    """A card travels with its model, so it does not spell out the trainer's folders."""
    return as_text(PurePath(name).name if PurePath(name).is_absolute() else name)


def _origin(summary: dict[str, Any]) -> str:
    recipe, config = summary["recipe"], summary["model"]
    if recipe["init"]:
        return f"the model {_short(recipe['init'])}"
    if config.get("vector_files"):
        return "word vectors"
    return f"the encoder {_short(config['encoder']['name'])}"


def changed_settings(summary: dict[str, Any]) -> dict[str, Any]:
    """The training settings that differ from the defaults."""
    defaults = Recipe().model_dump(mode="json")
    skipped = {"data", "description", "init", "teacher", "quiet"}
    return {
        name: value
        for name, value in summary["recipe"].items()
        if name not in skipped and value != defaults[name]
    }


def model_card(summary: dict[str, Any]) -> str:
    recipe, config, history = summary["recipe"], summary["model"], summary["history"]["training"]
    counts = ", ".join(f"{count:,} {name}" for name, count in summary["examples"].items() if count)
    files = [path for paths in recipe["data"].values() if isinstance(paths, list) for path in paths]
    facts = {
        "Labels": as_text(", ".join(config["labels"])),
        "Started from": _origin(summary),
        "Teacher": _short(recipe["teacher"] or ""),
        "Data": ", ".join(map(_short, files)),
        "Examples": counts,
        "Languages": as_text(", ".join(summary["languages"])),
        "Weights": f"from step {history['best_step' if history['dev'] else 'step']:,} of "
        f"{history['step']:,}",
        "Probabilities": "calibrated on dev" if history["dev"] else "not calibrated",
    }
    settings = (
        f"{name} = {json.dumps(value)}\n" for name, value in changed_settings(summary).items()
    )
    sections = [
        "---\nlibrary_name: clstance\npipeline_tag: text-classification\n---\n",
        f"# A clstance {config['kind']} model\n",
        f"It {_PURPOSE[summary['task']]}. Open it with `clstance.load(FOLDER)`.\n",
        *([as_text(recipe["description"]) + "\n"] if recipe["description"] else []),
        "".join(f"- {name}: {fact}\n" for name, fact in facts.items() if fact),
        f"## Settings\n\n```toml\n{''.join(settings)}```\n",
    ]
    if "test" in summary:
        sections.append(f"## Scores on test\n\n{scores_text(summary['test'])}")
    if "dev" in summary:
        caution = "Dev chose the weights and the decision rule, so these scores are optimistic."
        sections.append(f"## Scores on dev\n\n{caution} {scores_text(summary['dev'])}")
    return "\n".join(sections)
