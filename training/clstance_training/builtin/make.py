"""The stages that make a built-in model. Each keeps its result, so a stopped build goes on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from clstance.folder import write_model
from clstance.items import Pair, Task
from clstance.models import Reader, build_model
from clstance.models.stance import StanceModel
from clstance.predictors import load
from clstance_training.builtin.framing_data import framing_sets
from clstance_training.builtin.stance_data import memnet_sets, ranker_examples, stance_sets
from clstance_training.distillation import blend, teacher_probabilities
from clstance_training.examples import Example
from clstance_training.ranker import fit_ranker
from clstance_training.recipe import Recipe, read_recipe
from clstance_training.run import train
from clstance_training.splits import Sets
from clstance_training.starting import model_config

_FUNCTION_WORD_IDF = 3.0  # in one passage of twenty
_MIN_PASSAGES = 50


def recipe_of(name: str) -> Recipe:
    return read_recipe(Path(__file__).with_name("recipes") / f"{name}.toml")


@dataclass
class Workshop:
    """Makes one task's models from the corpora in `data`, keeping every stage under `work`."""

    task: Task
    data: Path
    work: Path

    @cached_property
    def sets(self) -> Sets:
        return stance_sets(self.data) if self.task == "stance" else framing_sets(self.data)

    def teacher(self) -> Path:
        folder = self.work / f"{self.task}-teacher"
        if not folder.exists():
            source, target = ([e for e in each if e.has_gold] for each in self.sets[:2])
            train(recipe_of(folder.name), source, target, self.sets.dev, folder)
        return folder

    def soft_labels(self) -> np.ndarray:
        """The teacher's probabilities for every training example."""
        path = self.work / f"{self.task}-soft-labels.npy"
        if not path.exists():
            np.save(path, self.label(self.sets.training))
        return np.load(path)

    def label(self, examples: Sequence[Example]) -> np.ndarray:
        # mDeBERTa overflows in float16.
        precision = "bfloat16" if torch.cuda.is_available() else "float32"
        teacher = load(self.teacher(), precision=precision)
        if isinstance(teacher.model, Reader):
            teacher.model.configure(settle_threshold=None)
        return teacher_probabilities(examples, teacher)

    def start(self, name: str) -> Path:
        """The untrained network, with its word frequencies and ranker."""
        folder = self.work / f"{name}-start"
        if not folder.exists():
            recipe = recipe_of(name)
            model = build_model(model_config(recipe.model, self.task))
            if isinstance(model, StanceModel):
                _count_words_by_language(model, self.sets.training)
            if isinstance(model, Reader):
                examples = ranker_examples(self.sets, self.data)
                fit_ranker(model, examples, self.sets.dev, 0, recipe.ranker_steps)
                # The claims of opennews avoid the lead on purpose, which real claims do not.
                model.ranker.passage_weights[-1] = 0
            write_model(model, folder)
        return folder

    def student(self, name: str, **changes: object) -> Path:
        folder = self.work / name
        if not folder.exists():
            start = {"init": str(self.start(name)), "ranker_steps": 0, "saved_dtype": "float16"}
            recipe = recipe_of(name).changed(start | changes)
            labels = model_config(recipe.model, self.task).labels
            taught = blend(self.sets.training, self.soft_labels(), labels, recipe.teacher_weight)
            sources = len(self.sets.source)
            sets = Sets(taught[:sources], taught[sources:], self.sets.dev)
            if recipe.model["kind"] == "memnet":
                sets = memnet_sets(sets)
            train(recipe, *sets[:3], folder)
        return folder


def _count_words_by_language(model: StanceModel, examples: Sequence[Example]) -> None:
    """A rare language's function words are rare in the corpus too, and would pass for names."""
    natural = [e for e in examples if e.columns["part"] in ("fnc", "arc", "ans", "titles")]
    by_language = defaultdict(list)
    for example in natural:
        by_language[example.language].append(Pair(*example.item[:2]))
    within = []
    for items in by_language.values():
        model.count_words(items)
        if model.idf.max() > np.log(_MIN_PASSAGES):
            within.append(np.where(model.idf < _FUNCTION_WORD_IDF, model.idf, np.inf))
    model.count_words(item for items in by_language.values() for item in items)
    model.idf = np.minimum.reduce([model.idf, *within]).astype(np.float32)
