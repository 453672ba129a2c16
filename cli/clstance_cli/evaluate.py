"""`clstance evaluate`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from clstance.errors import InputError, ModelError
from clstance.items import Task
from clstance_cli import reading

if TYPE_CHECKING:
    from clstance.records import ReadOptions


class _Scorer(NamedTuple):
    """A model here or on a server."""

    name: str
    version: str
    labels: Sequence[str]
    stream: Callable[[Sequence[Any], int], Iterator[Any]]

    def results(self, items: Sequence[Any], max_evidence: int = 0) -> list[Any]:
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        stream = self.stream(items, max_evidence)
        if console.is_terminal:
            return [*track(stream, "Scoring", len(items), console=console, transient=True)]
        return [*stream]


def evaluate(
    task: Annotated[Task, typer.Argument(metavar="stance|framing")],
    data: Annotated[list[str], typer.Argument(help="Labelled files, or corpora.")],
    model: Annotated[str | None, typer.Option(help="By default the task's built-in model.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Also score each of its values.")
    ] = None,
    sample: Annotated[int, typer.Option(min=0, help="Score only this many, drawn at random.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="For --sample.")] = 0,
    trained_on: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="Count the texts that occur here too.")
    ] = None,
    submission: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write SemEval submission files instead of scoring."),
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Score through a running server.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    precision: Annotated[str, typer.Option(help="As in `clstance predict`.")] = "auto",
    columns: reading.Columns = None,
    labels: reading.Labels = None,
    label_file: reading.LabelFile = None,
    sheet: reading.Sheet = None,
    split: reading.Split = None,
    encoding: reading.Encoding = None,
    no_quotes: reading.NoQuotes = False,
) -> None:
    """Score a model against gold labels."""
    from clstance_training import evaluation, splits
    from clstance_training.corpora import read_examples
    from clstance_training.tables import scores_text

    options = reading.read_options(columns, labels, label_file, sheet, split, encoding, no_quotes)
    opened = _remote(task, model, server) if server else _local(task, model, device, precision)
    if submission:
        _submit(task, data, options, opened, submission)
        return
    examples = splits.sample(read_examples(data, task, "test", options), sample, seed)
    training = read_examples(trained_on or (), task, "train", options)
    for column in by or ():
        evaluation.column_values(examples, column)
    with opened as scorer:
        evaluation.scored_labels(examples, scorer.labels)
        items = [example.item for example in examples]
        results = scorer.results(items, evaluation.evidence_needed(examples))
    scores = evaluation.evaluate(examples, results, scorer.labels, by or (), training)
    about = {"task": task, "model": scorer.name, "version": scorer.version}
    typer.echo(json.dumps(about | scores) if as_json else scores_text(scores).rstrip())


@contextmanager
def _local(task: Task, name: str | None, device: str, precision: str) -> Iterator[_Scorer]:
    from clstance.predictors import load

    predictor = load(name or task, device, precision)
    if predictor.task != task:
        raise ModelError(f"{name} is a model for {predictor.task}, not for {task}")
    yield _Scorer(predictor.name, predictor.version, predictor.labels, predictor.stream)


@contextmanager
def _remote(task: Task, name: str | None, address: str) -> Iterator[_Scorer]:
    from clstance import Client

    with Client(address) as client:
        offered = [info for info in client.list_models() if info.task == task]
        info = next((i for i in offered if (i.name == name if name else i.is_default)), None)
        if info is None:
            names = ", ".join(info.name for info in offered) or "none"
            raise ModelError(f"{address} has no {task} model {name or ''!r}; it has {names}")

        def stream(items: Sequence[Any], max_evidence: int) -> Iterator[Any]:
            if task == "stance":
                return client.stream_stance(items, name, max_evidence)
            return client.stream_framing(items, name)

        yield _Scorer(info.name, info.version, info.labels, stream)


def _submit(task: Task, data: list[str], options: "ReadOptions", opened: Any, folder: Path) -> None:
    from clstance.records import read_records
    from clstance_training.submission import check_submission, write_submission

    if task != "framing":
        raise InputError("--submission is for framing")
    records = [record for path in data for record in read_records(path, task, options)]
    check_submission(folder, records)
    with opened as scorer:
        results = scorer.results([record.item for record in records])
    for path in write_submission(folder, records, results):
        typer.echo(f"Wrote {path}")
