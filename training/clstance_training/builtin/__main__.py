"""`python -m clstance_training.builtin NAME`: makes a built-in model from its recipe."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from clstance.folder import BUILT_IN, BUILT_IN_FOLDER, CARD, CONFIG, WEIGHTS, read_config
from clstance_training.builtin.card import model_card
from clstance_training.builtin.make import Workshop
from clstance_training.builtin.scores import all_scores


def main(
    name: Annotated[str, typer.Argument(help=" or ".join(BUILT_IN))],
    data: Annotated[Path, typer.Option(help="The folder of corpora.")] = Path("data"),
    work: Annotated[Path, typer.Option(help="Keeps each finished stage.")] = Path("runs/builtin"),
) -> None:
    """Train a built-in model, score it, and put it in the package with its card."""
    if name not in BUILT_IN:
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(BUILT_IN)}")
    folder = Workshop("framing" if name == "framing" else "stance", data, work).student(name)
    scores = folder / "scores.json"
    if not scores.exists():
        scores.write_text(json.dumps(all_scores(folder, data)))
    shipped = BUILT_IN_FOLDER / name
    shipped.mkdir(parents=True, exist_ok=True)
    for file in CONFIG, WEIGHTS:
        shutil.copyfile(folder / file, shipped / file)
    card = model_card(name, read_config(folder), json.loads(scores.read_bytes()))
    (shipped / CARD).write_text(card, "utf-8")


typer.run(main)
