"""One training run, from lists of examples to a model folder."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from clstance.devices import find_device
from clstance.errors import InputError
from clstance.folder import WEIGHTS, find_model, write_model
from clstance.models import Model, Reader
from clstance.predictors import load, predictor_for
from clstance_training import ranks
from clstance_training.batches import Pool
from clstance_training.card import model_card
from clstance_training.distillation import check_teacher, distil
from clstance_training.evaluation import Result, evaluate, evidence_needed, scored_labels, task_of
from clstance_training.examples import Example
from clstance_training.labelling import label_set
from clstance_training.loop import History, Loop
from clstance_training.monitor import Monitor, console
from clstance_training.objectives import objective_for
from clstance_training.ranker import fit_ranker
from clstance_training.recipe import Recipe
from clstance_training.splits import Sets
from clstance_training.starting import frozen_layers, starting_model
from clstance_training.validation import Validation, Validator
from clstance_training.workspace import Workspace, check_output

# Settings that may change between a killed run and its resumption.
_INCIDENTAL = {"checkpoints", "checkpoint_seconds", "data", "description", "device", "quiet"}


@dataclass
class Run:
    """A trained and calibrated model on the CPU, and what `run.json` says about it."""

    model: Model[Any, Any]
    summary: dict[str, Any] = field(default_factory=dict)


def train(
    recipe: Recipe,
    source: Sequence[Example] = (),
    target: Sequence[Example] = (),
    dev: Sequence[Example] = (),
    output: Path | str | None = None,
    *,
    test: Sequence[Example] = (),
    overwrite: bool = False,
) -> Run:
    """Trains on `source`, `target` or both; framing treats them as one set. Without `dev`, a part
    of the target, or else of the source, is held out. Without `output`, nothing is written."""
    sets = Sets(source, target, dev, test)
    with ranks.joined(find_device(recipe.device)) as device:
        if output is None:
            return _Training(recipe, sets, device, None).run()
        ranks.on_first_rank(lambda: check_output(Path(output), overwrite))
        with closing(Workspace(Path(output))) as workspace:
            training = _Training(recipe, sets, device, workspace)
            ranks.on_first_rank(lambda: workspace.open(training.fingerprint, overwrite))
            return training.run()


def fingerprint(recipe: Recipe, sets: Sets) -> str:
    """Equal for two runs that would give the same model."""
    digest = hashlib.sha256(recipe.model_dump_json(exclude=_INCIDENTAL).encode())
    digest.update(repr((ranks.world_size(), [len(examples) for examples in sets])).encode())
    for name in filter(None, (recipe.init, recipe.teacher)):
        # The same name may hold other weights by now. Opening the model reports a missing file.
        for weights in find_model(name).glob(WEIGHTS):
            digest.update(weights.read_bytes())
    texts: dict[str, int] = {}
    for example in (example for examples in sets for example in examples):
        numbers = [texts.setdefault(text, len(texts)) for text in example.item[:2]]
        facts = example.labels, example.language, example.group, example.weight, example.soft
        digest.update(ascii((numbers, facts)).encode())
    for text in texts:
        digest.update(text.encode(errors="surrogatepass") + b"\0")
    return digest.hexdigest()[:16]


class _Training:
    def __init__(
        self, recipe: Recipe, given: Sets, device: torch.device, workspace: Workspace | None
    ) -> None:
        self.device, self.workspace = device, workspace
        self.sets = given.for_training(recipe)
        self.task = task_of(self.sets.training)
        self.fingerprint = fingerprint(recipe, given)
        torch.manual_seed(recipe.seed)
        # A fold may hold a rare label's only examples.
        labelled = [*given.training, *(given.test if recipe.folds else ())]
        self.model = starting_model(recipe, self.task, [*labelled, *given.dev])
        if held_out := [*given.dev, *given.test]:
            # A label that training never sees is likelier a mistake, best reported now.
            scored_labels(held_out, recipe.model.get("labels") or label_set(labelled, ()))
        self.recipe = recipe.with_defaults_for(self.model.config.kind, self.model.config.lora_rank)
        if self.recipe.batch_size % ranks.world_size():
            raise InputError(
                f"batch_size = {self.recipe.batch_size} is the whole batch, so it must be a "
                f"multiple of the {ranks.world_size()} processes"
            )
        frozen = frozen_layers(recipe, self.model, len(self.sets.training))
        self.recipe = self.recipe.model_copy(update={"frozen_layers": frozen})
        self.model.hold_layers(frozen)
        self.quiet = recipe.quiet or ranks.rank() > 0
        self.histories: dict[str, History] = {}

    def run(self) -> Run:
        sizes = {name: len(examples) for name, examples in self.sets._asdict().items()}
        if self.task == "framing":
            sizes = {"train": sizes.pop("source") + sizes.pop("target"), **sizes}
        counts = ", ".join(f"{count:,} {name}" for name, count in sizes.items() if count)
        console(self.quiet).print(f"{self.model.config.kind} on {self.device}: {counts} examples")
        self._fit_lexicon()
        validator, validation = self._fit()
        self.model.hold_layers(0)
        self.model.cpu().eval()
        self.model.configure(**self._calibration(validation))
        summary = {
            "task": self.task,
            "fingerprint": self.fingerprint,
            "recipe": self.recipe.model_dump(mode="json", exclude={"model", "variants"}),
            "model": self.model.config.model_dump(mode="json"),
            "examples": sizes,
            "languages": sorted({example.language for example in self.sets.training} - {""}),
            "history": {phase: asdict(history) for phase, history in self.histories.items()},
        }
        if ranks.rank() == 0:
            self._finish(summary, validator, validation)
        return Run(self.model, summary)

    def _fit_lexicon(self) -> None:
        """What is learnt before the network is: word frequencies, and a reader's ranker."""
        if self.recipe.init is None:
            self.model.count_words([example.item for example in self.sets.training])
        if isinstance(self.model, Reader) and (steps := self.recipe.ranker_steps):
            fit_ranker(self.model, self.sets.training, self.sets.dev, self.recipe.seed, steps)

    def _pools(self) -> list[Pool]:
        """The source's and the target's, or the only one that has examples."""
        sets = [examples for examples in self.sets[:2] if examples]
        if self.recipe.teacher:
            teacher = load(self.recipe.teacher, self.device)
            check_teacher(teacher, self.model.config.labels)
            sets = [distil(examples, teacher, self.recipe.teacher_weight) for examples in sets]
        return [Pool(self.model, each, self.recipe, stream) for stream, each in enumerate(sets)]

    def _fit(self) -> tuple[Validator | None, Validation | None]:
        recipe, pools = self.recipe, self._pools()
        self.model.to(self.device)
        if recipe.pretrain_steps:
            self._phase("pretraining", pools[:1], recipe.pretrain_steps, None)
        if recipe.regime == "target":
            pools = pools[-1:]
        source = pools[0] if len(pools) == 2 else None
        validator = Validator(self.model, self.sets.dev, source) if self.sets.dev else None
        steps = recipe.steps or math.ceil(
            recipe.epochs * len(pools[-1].examples) / recipe.batch_size
        )
        return validator, self._phase("training", pools, steps, validator)

    def _phase(
        self, name: str, pools: list[Pool], steps: int, validator: Validator | None
    ) -> Validation | None:
        torch.manual_seed(self.recipe.seed + 1)
        objective = objective_for(self.model, self.recipe, len(pools) == 2).to(self.device)
        logs = checkpoint = None
        if self.workspace:
            logs = self.workspace.logs if self.recipe.report and ranks.rank() == 0 else None
            checkpoint = self.workspace.scratch / f"{name}.pt" if self.recipe.checkpoints else None
        loop = Loop(objective, pools, steps, validator, Monitor(name, self.quiet, logs), checkpoint)
        validation = loop.run()
        self.histories[name] = loop.history
        return validation

    def _calibration(self, validation: Validation | None) -> dict[str, Any]:
        if validation is not None:
            return validation.calibration.settings
        # What `init` was calibrated to no longer holds, unless the recipe repeats it.
        defaults = type(self.model.config)()
        stale = {"temperature", "offsets", "decision_weights"} - self.recipe.model.keys()
        return {name: value for name, value in defaults if name in stale}

    def _finish(
        self, summary: dict[str, Any], validator: Validator | None, validation: Validation | None
    ) -> None:
        results = self._score(summary)
        if self.workspace is None:
            return
        folder = self.workspace.results
        if self.recipe.keep_model:
            dtype = getattr(torch, self.recipe.saved_dtype)
            write_model(self.model, folder, model_card(summary), dtype=dtype)
        folder.mkdir(exist_ok=True)
        if self.recipe.report:
            from clstance_training.report import Space, run_report

            space = None
            if validator and validation:
                space = Space([*validator.probes, *validator.dev], validation.representation)
            page = run_report(summary, self.sets.test or self.sets.dev, results, space)
            (folder / "report.html").write_text(page, "utf-8")
        self.workspace.publish(summary)

    def _score(self, summary: dict[str, Any]) -> list[Result]:
        """Scores dev and test by the route that users take, and returns the last one's results."""
        results: list[Result] = []
        held_out = {name: getattr(self.sets, name) for name in ("dev", "test")}
        predictor = predictor_for(self.model, self.device) if any(held_out.values()) else None
        for name, examples in held_out.items():
            if examples and predictor:
                items = [example.item for example in examples]
                results = [*predictor.stream(items, max_evidence=evidence_needed(examples))]
                summary[name] = evaluate(
                    examples, results, predictor.labels, (), self.sets.training
                )
        return results
