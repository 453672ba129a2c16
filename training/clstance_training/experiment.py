"""A recipe from its files to its results: one run, or one for each variant, fold and seed."""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import active_children, get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

from clstance.devices import find_device
from clstance.errors import ClstanceError, InputError
from clstance.items import Task
from clstance.records import ReadOptions
from clstance_training import ranks
from clstance_training.corpora import Role, read_examples
from clstance_training.examples import Example
from clstance_training.monitor import console
from clstance_training.recipe import Recipe
from clstance_training.run import fingerprint, train
from clstance_training.splits import Sets, sample, split_fold
from clstance_training.starting import model_config
from clstance_training.tables import experiment_table, markdown, scores_in
from clstance_training.workspace import Workspace, check_output, read_summary, write_json

RESULTS = "results.json"

# A process reads each corpus once, however many of an experiment's runs it makes.
_read: dict[tuple[Any, ...], list[Example]] = {}


@dataclass(frozen=True)
class Job:
    variant: str
    recipe: Recipe
    task: Task
    options: ReadOptions
    fold: int
    output: Path
    overwrite: bool


def is_experiment(recipe: Recipe) -> bool:
    return bool(recipe.variants or recipe.folds or recipe.seeds > 1 or recipe.baseline)


def read_sets(recipe: Recipe, task: Task, options: ReadOptions, keep: bool = False) -> Sets:
    def read(paths: list[str], role: Role) -> list[Example]:
        cache, key = _read if keep else {}, (task, role, *paths)
        if key not in cache:
            cache[key] = read_examples(paths, task, role, options)
        return cache[key]

    data = recipe.data
    if task == "framing" and not data.train:
        raise InputError("there is no training data; give --train, or data.train in the recipe")
    if task == "stance" and not (data.source or data.target):
        raise InputError("there is no training data; give --source, --target or both")
    if (data.source or data.target) and data.train:
        raise InputError("data.train is for framing, and data.source and data.target for stance")
    source = sample(read(data.source, "train"), data.source_sample, recipe.seed)
    target = read(data.target + data.train, "train")
    return Sets(source, target, read(data.dev, "dev"), read(data.test, "test"))


def run_one(
    recipe: Recipe, task: Task, output: Path, options: ReadOptions, overwrite: bool
) -> dict[str, Any]:
    """The summary of a single run on the recipe's files."""
    _check_model(recipe, task)
    source, target, dev, test = read_sets(recipe, task, options)
    return train(recipe, source, target, dev, output, test=test, overwrite=overwrite).summary


def _check_model(recipe: Recipe, task: Task) -> None:
    """A misspelt setting should not wait for the data to be read."""
    if recipe.init is None:
        model_config(recipe.model, task)


def run_experiment(
    recipe: Recipe,
    task: Task,
    output: Path,
    options: ReadOptions,
    overwrite: bool = False,
    only: Sequence[str] = (),
    processes: int = 1,
) -> dict[str, Any]:
    """Each variant's scores over its folds and seeds. Finished runs are not made again."""
    variants = {name: recipe.variant(name) for name in recipe.variants} or {"runs": recipe}
    for name in set(only) - set(variants):
        raise InputError(f"--only {name}: the recipe's variants are {', '.join(variants)}")
    jobs: list[Job] = []
    for name in dict.fromkeys(only or variants):
        _check_model(variants[name], task)
        jobs += _jobs(name, variants[name], task, output, options, overwrite, processes > 1)
    with ranks.joined(find_device(recipe.device if processes == 1 else "cpu")):
        if processes > 1 and ranks.world_size() > 1:
            raise InputError("--jobs and torchrun both start processes; use one of them")
        rows = ranks.on_first_rank(lambda: _earlier_rows(output))
        done: dict[Path, dict[str, Any]] = {}
        for job, summary in _finished(jobs, processes):
            done[job.output] = summary
            console(recipe.quiet or ranks.rank() > 0).print(
                f"{len(done)}/{len(jobs)}: {job.output}"
            )
            runs = [done.get(each.output) for each in jobs if each.variant == job.variant]
            if all(runs) and ranks.rank() == 0:
                rows[job.variant] = _row(variants[job.variant], [run for run in runs if run])
                rows = {name: rows[name] for name in variants if name in rows}
                write_json(output / RESULTS, rows)
                (output / "results.md").write_text(markdown(experiment_table(rows)), "utf-8")
        if recipe.report and ranks.rank() == 0:
            from clstance_training.report import experiment_report

            (output / "report.html").write_text(experiment_report(rows), "utf-8")
        return rows if ranks.rank() == 0 else {}


def _jobs(
    name: str,
    recipe: Recipe,
    task: Task,
    output: Path,
    options: ReadOptions,
    overwrite: bool,
    quiet: bool,
) -> Iterator[Job]:
    if recipe.folds and recipe.data.test:
        raise InputError("with folds, each fold is the test set in turn; leave out the test data")
    for seed in range(recipe.seed, recipe.seed + recipe.seeds):
        own = recipe.changed({"seed": seed, "seeds": 1, "quiet": quiet or recipe.quiet})
        for fold in range(recipe.folds or 1):
            folder = f"fold-{fold + 1}-seed-{seed}" if recipe.folds else f"seed-{seed}"
            yield Job(name, own, task, options, fold, output / name / folder, overwrite)


def _earlier_rows(output: Path) -> dict[str, Any]:
    if (output / RESULTS).is_file():
        try:
            rows = json.loads((output / RESULTS).read_bytes())
            if all("runs" in row for row in rows.values()):
                return rows
        except (AttributeError, TypeError, ValueError):
            pass
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"the output {output} exists and is not an experiment's; choose another")
    output.mkdir(parents=True, exist_ok=True)
    write_json(output / RESULTS, {})
    return {}


def _finished(jobs: list[Job], processes: int) -> Iterator[tuple[Job, dict[str, Any]]]:
    if processes == 1:
        try:
            yield from ((job, _run(job)) for job in jobs)
        finally:
            _read.clear()
        return
    threads = max(1, min(torch.get_num_threads(), (os.cpu_count() or 1) // processes))
    # A forked child could not use CUDA.
    pool = ProcessPoolExecutor(processes, get_context("spawn"), torch.set_num_threads, (threads,))
    others = set(active_children())
    try:
        futures = {pool.submit(_run, job): job for job in jobs}
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    except BrokenProcessPool:
        raise ClstanceError(
            "a run's process was killed, perhaps for lack of memory; repeat the command with fewer "
            "--jobs to go on"
        ) from None
    finally:
        # After an error or Ctrl-C the other runs stop too, and their checkpoints stay.
        for worker in set(active_children()) - others:
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _run(job: Job) -> dict[str, Any]:
    recipe, sets = job.recipe, read_sets(job.recipe, job.task, job.options, keep=True)
    if recipe.folds:
        rest, test = split_fold(sets.target or sets.source, recipe.folds, job.fold)
        sets = (
            Sets(sets.source, rest, sets.dev, test)
            if sets.target
            else Sets(rest, (), sets.dev, test)
        )
    if not (sets.test or sets.dev or recipe.dev_share):
        raise InputError("an experiment needs something to score: folds, test data or a dev set")
    identity = fingerprint(recipe, sets)
    earlier = ranks.on_first_rank(lambda: read_summary(job.output))
    if earlier.get("fingerprint") == identity and not job.overwrite:
        return earlier
    if recipe.baseline:
        return ranks.on_first_rank(lambda: _run_baseline(job, sets, identity))
    return train(recipe, *sets[:3], job.output, test=sets.test, overwrite=job.overwrite).summary


def _run_baseline(job: Job, sets: Sets, identity: str) -> dict[str, Any]:
    from clstance_training.baselines import score_baseline

    check_output(job.output, job.overwrite)
    summary = {"fingerprint": identity, **score_baseline(job.recipe, sets)}
    with closing(Workspace(job.output)) as workspace:
        workspace.open(identity, job.overwrite)
        workspace.results.mkdir()
        workspace.publish(summary)
    return summary


def _spread(values: Sequence[float]) -> dict[str, Any]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "std": deviation, "values": list(values)}


def _row(recipe: Recipe, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """One variant's line of the table: means and standard deviations over its runs."""
    settings = runs[0]["recipe"]
    row: dict[str, Any] = {
        "description": recipe.description,
        "runs": len(runs),
        "contrastive_weight": settings["contrastive_weight"],
        "pretrained": bool(settings["pretrain_steps"]),
        "dev_curves": _mean_curves([run["history"].get("training", {}).get("dev") for run in runs]),
    }
    for split in {"dev", "test"} & runs[0].keys():
        figures = [scores_in(run[split]) for run in runs]
        names = dict.fromkeys(name for each in figures for name in each)
        row[split] = {name: _spread([f[name] for f in figures if name in f]) for name in names}
    return row


def _mean_curves(curves: list[list[dict[str, float]] | None]) -> list[dict[str, float]]:
    """Evaluation by evaluation, for as long as every run went on."""
    return [
        {name: float(np.mean([point[name] for point in points])) for name in points[0]}
        for points in zip(*(curve or [] for curve in curves), strict=False)
    ]
