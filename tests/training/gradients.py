"""One step's gradients. Under torchrun, it saves those of two ranks and a whole run's weights."""

import sys
from pathlib import Path

import torch

from clstance_training import ranks
from clstance_training.batches import Pool, batch_of
from clstance_training.corpora import read_examples
from clstance_training.objectives import objective_for
from clstance_training.run import train
from clstance_training.starting import starting_model
from clstance_training.stepper import Stepper
from tests.training.small import EXAMPLES, small_recipe

CASES = [("reader", 0), ("memnet", 0), ("framing", 0), ("reader", 100), ("framing", 100)]


def stepper_and_batch(recipe, sets):
    torch.manual_seed(0)
    task = "framing" if len(sets) == 1 else "stance"
    model = starting_model(recipe, task, sets[0])
    pools = [Pool(model, examples, recipe, stream) for stream, examples in enumerate(sets)]
    for pool in pools:
        pool.prepare(1)
    stepper = Stepper(objective_for(model, recipe, len(sets) == 2))
    return stepper, batch_of([(pool, pool.rows(0)) for pool in pools])


def flat_gradient(stepper):
    return torch.cat([p.grad.flatten() for p in stepper.parameters if p.grad is not None])


def gradient(kind, encoder, sets, chunk_tokens=0, **changes):
    """Without dropout, which differs between ranks and between chunkings."""
    settings = {"batch_size": 8, "contrastive_weight": 0.5, "chunk_tokens": chunk_tokens}
    stepper, batch = stepper_and_batch(small_recipe(kind, encoder, **settings | changes), sets)
    stepper.objective.eval()
    stepper.backward(batch, 1, 2)
    return flat_gradient(stepper)


if __name__ == "__main__":
    encoder, folder = map(Path, sys.argv[1:])
    pairs = [read_examples([EXAMPLES / n], "stance") for n in ("stance-en.jsonl", "stance-es.csv")]
    articles = [read_examples([EXAMPLES / "framing.jsonl"], "framing")]
    with ranks.joined(torch.device("cpu")):
        saved = {
            (kind, tokens): gradient(
                kind, encoder, articles if kind == "framing" else pairs, tokens
            )
            for kind, tokens in CASES
        }
        recipe = small_recipe(
            "reader", encoder, eval_steps=2, chunk_tokens=200, checkpoint_seconds=0
        )
        saved["weights"] = train(recipe, *pairs, output=folder / "model").model.learnt_state()
        torch.save(saved, folder / f"rank-{ranks.rank()}.pt")
