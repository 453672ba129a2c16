"""Measuring a model on the dev set while it trains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clstance.errors import InputError
from clstance.models import Features, Model
from clstance.token_budget import within_tokens
from clstance_training import ranks
from clstance_training.batches import Batch, Pool, featurize, is_settled
from clstance_training.calibration import Calibration, calibrate
from clstance_training.examples import Example
from clstance_training.labelling import gold_matrix
from clstance_training.stepper import Stepper

_SOURCE_PROBES = 128


@dataclass(frozen=True)
class Validation:
    calibration: Calibration
    losses: dict[str, float]
    representation: np.ndarray  # the source probes' rows, and then dev's


def diverged(what: str) -> InputError:
    return InputError(
        f"{what} is not finite, so training stopped and no model was written; lower "
        'learning_rate and encoder_learning_rate, or set precision = "float32"'
    )


class Validator:
    """Holds the dev set, and a few source examples against which its alignment is measured."""

    def __init__(self, model: Model[Any, Any], dev: Sequence[Example], source: Pool | None) -> None:
        self.dev = dev
        self.probes: list[Example] = []
        features = []
        if source is not None:
            batches = range(-(-_SOURCE_PROBES // source.sampler.batch_size))
            rows = np.concatenate([source.sampler.batch(step) for step in batches])
            self.probes = [source.examples[row] for row in np.unique(rows[:_SOURCE_PROBES])]
            features = featurize(model, self.probes)
        examples = [*self.probes, *dev]
        gold = gold_matrix(examples, model.config.labels)
        has_gold = np.array([example.has_gold for example in examples])
        features += featurize(model, dev)
        self.settled = np.array([is_settled(each) for each in features[len(self.probes) :]])
        self.batch = Batch(features, gold.astype(np.float32), gold, has_gold, len(self.probes))

    @torch.no_grad()
    def __call__(self, stepper: Stepper) -> Validation:
        objective, model = stepper.objective, stepper.objective.model
        objective.eval()
        networks = objective.networks(self.batch)
        representation = torch.cat([_represent(*each, stepper) for each in networks])
        logits = model.classify(representation[self.batch.sources :]).cpu().numpy()
        losses = objective.diagnose(representation, self.batch)
        objective.train()
        if not np.isfinite(logits).all():
            raise diverged("the model's output on dev")
        config, least = model.config, stepper.recipe.threshold_articles
        return Validation(
            calibrate(config.task, logits, self.dev, config.labels, least, self.settled),
            {name: float(value) for name, value in losses.items()},
            representation.cpu().numpy(),
        )


def _represent(network: Model[Any, Any], features: list[Features], stepper: Stepper) -> Tensor:
    """Every rank gets all the rows, and so comes to the same decisions."""
    on_gpu = stepper.device.type == "cuda"
    runs = within_tokens(features, stepper.recipe.chunk_tokens or (65_536 if on_gpu else 8_192))
    with stepper.autocast():
        own = [network.represent(run).float() for run in runs[ranks.rank() :: ranks.world_size()]]
    if ranks.world_size() == 1:
        return torch.cat(own)
    shares = ranks.from_every_rank([part.cpu() for part in own])
    turns = (divmod(index, len(shares)) for index in range(len(runs)))
    return torch.cat([shares[rank][turn] for turn, rank in turns]).to(stepper.device)
