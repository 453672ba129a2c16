"""`clstance train stance` and `clstance train framing`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from clstance.errors import InputError
from clstance.items import Task
from clstance_cli import reading

app = typer.Typer(help="Train a model, or adapt one to your labels.", no_args_is_help=True)


def _data(text: str) -> Any:
    return typer.Option(metavar="DATA", help=f"{text} A file or a corpus; may be repeated.")


Output = Annotated[Path, typer.Option(metavar="FOLDER", help="Where the model and report go.")]
Dev = Annotated[list[str] | None, _data("For stopping and calibration; by default a split.")]
Test = Annotated[list[str] | None, _data("Scored once, at the end.")]
Init = Annotated[str | None, typer.Option(metavar="MODEL", help="A model to start from.")]
RecipeFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in TOML.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting, as in model.lora_rank=16."),
]
Folds = Annotated[int | None, typer.Option(help="Cross-validate over this many folds.")]
Seeds = Annotated[int | None, typer.Option(help="Repeat with this many seeds.")]
Only = Annotated[list[str] | None, typer.Option(metavar="VARIANT", help="Skip the other variants.")]
Jobs = Annotated[int, typer.Option(min=1, help="Folds, seeds and variants to run at a time.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run's output.")]


@app.command()
def stance(
    output: Output,
    source: Annotated[list[str] | None, _data("Pairs in the language with many labels.")] = None,
    target: Annotated[list[str] | None, _data("Pairs in the language to adapt to.")] = None,
    dev: Dev = None,
    test: Test = None,
    init: Init = None,
    recipe: RecipeFile = None,
    settings: Settings = None,
    folds: Folds = None,
    seeds: Seeds = None,
    only: Only = None,
    jobs: Jobs = 1,
    device: Device = None,
    overwrite: Overwrite = False,
    columns: reading.Columns = None,
    labels: reading.Labels = None,
    label_file: reading.LabelFile = None,
    sheet: reading.Sheet = None,
    split: reading.Split = None,
    encoding: reading.Encoding = None,
    no_quotes: reading.NoQuotes = False,
) -> None:
    """Train a stance model. Repeat the command to resume a run that was cut short."""
    _train("stance", locals())


@app.command()
def framing(
    output: Output,
    train: Annotated[list[str] | None, _data("Articles with their frames.")] = None,
    dev: Dev = None,
    test: Test = None,
    init: Init = None,
    recipe: RecipeFile = None,
    settings: Settings = None,
    folds: Folds = None,
    seeds: Seeds = None,
    only: Only = None,
    jobs: Jobs = 1,
    device: Device = None,
    overwrite: Overwrite = False,
    columns: reading.Columns = None,
    labels: reading.Labels = None,
    label_file: reading.LabelFile = None,
    sheet: reading.Sheet = None,
    split: reading.Split = None,
    encoding: reading.Encoding = None,
    no_quotes: reading.NoQuotes = False,
) -> None:
    """Train a framing model. Repeat the command to resume a run that was cut short."""
    _train("framing", locals())


def _train(task: Task, given: dict[str, Any]) -> None:
    """`given` holds either command's arguments, by name."""
    from clstance_training.recipe import Recipe, parse_setting, read_recipe

    def chosen(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if given.get(name) not in (None, [])}

    recipe = read_recipe(given["recipe"]) if given["recipe"] else Recipe()
    data = chosen("source", "target", "train", "dev", "test")
    changes = [{"data": data, **chosen("init", "folds", "seeds", "device")}]
    for change in [*changes, *map(parse_setting, given["settings"] or ())]:
        recipe = recipe.overridden(change)
    options = reading.read_options(
        **chosen("columns", "labels", "label_file", "sheet", "split", "encoding", "no_quotes")
    )

    from clstance_training import experiment, tables

    output, overwrite, only = given["output"], given["overwrite"], given["only"] or ()
    if experiment.is_experiment(recipe):
        rows = experiment.run_experiment(
            recipe, task, output, options, overwrite, only, given["jobs"]
        )
        text = tables.markdown(tables.experiment_table(rows))
    elif only:
        raise InputError(f"--only {only[0]}: the recipe has no variants")
    else:
        summary = experiment.run_one(recipe, task, output, options, overwrite)
        split = tables.held_out(summary)
        text = f"On {split}: {tables.scores_text(summary[split])}" if split in summary else ""
    if os.environ.get("RANK", "0") == "0":  # Under torchrun, only the first process has results.
        typer.echo(f"{text}\nWrote {output}")
