"""The built-in models' cards."""

from pathlib import Path
from typing import Any

import jinja2

from clstance.config import ModelConfig
from clstance_training.tables import percent


def model_card(name: str, config: ModelConfig, scores: dict[str, Any]) -> str:
    """`scores` has each data set's figures under its name, and the rates under `behaviour`."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["percent"] = percent
    sets = {title: figures for title, figures in scores.items() if title != "behaviour"}
    card = templates.get_template("card.md.jinja")
    return card.render(name=name, config=config, sets=sets, behaviour=scores["behaviour"])
