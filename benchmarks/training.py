"""Times clstance's training steps beside a plain padded PyTorch loop, on the same batches, model
sizes and precision, and prints a Markdown table. Texts are tokenized beforehand for both."""

import argparse
import time

import torch
from padded_training import plain_step

from clstance.devices import find_device
from clstance_training.batches import Pool, batch_of
from clstance_training.corpora import read_examples
from clstance_training.objectives import objective_for
from clstance_training.recipe import Recipe
from clstance_training.splits import sample
from clstance_training.starting import starting_model
from clstance_training.stepper import Stepper

MODELS = {
    "memnet": {"kind": "memnet", "max_passages": 9},
    "reader": {"kind": "reader"},
    "framing": {"kind": "framing", "max_tokens": 512, "max_windows": 1},
}


def seconds(step, batches, device):
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    for index, batch in enumerate(batches):
        step(batch, index)
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def compare(kind, sets, device, arguments):
    encoder = {"encoder": arguments.encoder} if arguments.encoder else {}
    recipe = Recipe(model=MODELS[kind] | encoder, batch_size=arguments.batch_size)
    recipe = recipe.with_defaults_for(kind, lora_rank=0)
    examples = [example for each in sets for example in each]
    model = starting_model(recipe, "framing" if kind == "framing" else "stance", examples)
    pools = [Pool(model, each, recipe, stream) for stream, each in enumerate(sets)]
    for pool in pools:
        pool.prepare(arguments.steps)
    steps = range(arguments.steps)
    batches = [batch_of([(pool, pool.rows(step)) for pool in pools]) for step in steps]

    objective = objective_for(model, recipe, len(pools) == 2).to(device).train()
    stepper, plain = Stepper(objective), plain_step(model, objective, device)
    contenders = (
        lambda batch, index: stepper.step(batch, index, len(batches)),
        lambda batch, _: plain(batch, stepper.autocast()),
    )
    # On a GPU the first pass over each new shape picks kernels and grows the memory pool.
    for step in contenders:
        seconds(step, batches if device.type == "cuda" else batches[:1], device)
    ours, theirs = (seconds(step, batches, device) / len(batches) for step in contenders)
    with stepper.autocast():
        precision = "bfloat16" if torch.is_autocast_enabled(device.type) else "float32"
    print(
        f"| {kind} | {len(batches[0].features)} | {precision} | {1000 * theirs:,.1f} "
        f"| {1000 * ours:,.1f} | {theirs / ours:.2f}× |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*MODELS], help=", ".join(MODELS))
    parser.add_argument("--source", default="data/fnc1")
    parser.add_argument("--target", default="data/baly2018")
    parser.add_argument("--articles", default="data/opennews")
    parser.add_argument("--encoder", help="by default each kind's own MiniLM")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, help="default: 24 on a GPU, 3 on the CPU")
    parser.add_argument("--batch-size", type=int, help="of each set; default: 32, or 4 on the CPU")
    arguments = parser.parse_args()
    device = find_device(arguments.device)
    on_gpu = device.type == "cuda"
    arguments.steps = arguments.steps or (24 if on_gpu else 3)
    arguments.batch_size = arguments.batch_size or (32 if on_gpu else 4)

    name = (
        torch.cuda.get_device_name(device) if on_gpu else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"{name}, torch {torch.__version__}, {arguments.steps} steps\n")
    print("| Model | Rows a step | Precision | Plain, ms a step | clstance, ms a step | Speed-up |")
    print("|---|---:|---|---:|---:|---:|")
    pairs = None
    for kind in arguments.kinds:
        if kind == "framing":
            sets = [read_examples([arguments.articles], "framing")]
        else:
            paths = arguments.source, arguments.target
            sets = pairs = pairs or [sample(read_examples([p], "stance"), 8000, 0) for p in paths]
        compare(kind, sets, device, arguments)


if __name__ == "__main__":
    main()
