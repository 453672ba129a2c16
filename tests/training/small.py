"""Recipes that train a tiny model in a fraction of a second."""

from pathlib import Path

import torch

from clstance_training.recipe import Recipe
from tests.tiny import SETTINGS

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
KINDS = ("reader", "memnet", "framing")
QUICK = {"steps": 4, "batch_size": 4, "ranker_steps": 1, "report": False, "device": "cpu"}


def small_recipe(kind, encoder, **changes):
    model = {"kind": kind, "encoder": str(encoder), **SETTINGS[kind][1]}
    return Recipe(model=model, **QUICK).changed(changes)


def same_weights(one, other):
    state, other_state = one.learnt_state(), other.learnt_state()
    return all(torch.equal(value, other_state[name]) for name, value in state.items())
