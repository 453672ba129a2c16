"""What `clstance predict` shows to a person: progress, one answer, and the closing summary."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clstance.batch.job import BatchJob, Progress, Tally
from clstance.records import Record
from clstance.records.layout import Answer, labels_of

_COLOURS = {"agree": "green", "disagree": "red", "discuss": "yellow"}
_BAR_WIDTH = 24


@contextmanager
def progress_bar(hidden: bool = False) -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.completed:,} rows"),
        progress.TimeRemainingColumn(),
    )
    hidden = hidden or not console.is_terminal
    bar = progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=hidden
    )

    def update(stage: str, done: int, expected: int | None) -> None:
        if not bar.tasks or bar.tasks[0].description != stage:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(stage, completed=done, total=expected)
            bar.start()  # not sooner, or it would draw over the messages of a starting job
        bar.update(bar.task_ids[0], completed=done, total=expected)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def resume_hint(job: BatchJob) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if job.tally.rows:
            typer.echo(
                f"Stopped after {job.tally.rows:,} rows; the same command resumes.", err=True
            )
        raise


def show_answer(record: Record, answer: Answer) -> None:
    if "error" in answer:
        return  # the summary names it
    console, chosen = Console(highlight=False), labels_of(answer)
    verdict = Text(
        _plain(", ".join(chosen)) or "no frame",
        f"bold {_COLOURS.get(answer.get('stance', ''), '')}",
    )
    console.print(Text.assemble(verdict, "  ", _plain(record.item[0])), end="\n\n")
    table = Table.grid(padding=(0, 2))
    for label, probability in sorted(answer["probabilities"].items(), key=lambda pair: -pair[1]):
        cells = _plain(label), f"{probability:6.1%}", "█" * round(probability * _BAR_WIDTH)
        table.add_row(*map(Text, cells), style="" if label in chosen else "dim")
    console.print(table)
    if evidence := answer.get("evidence"):
        console.print("\nEvidence", style="bold")
        table = Table.grid(padding=(0, 2))
        for passage in evidence:
            place = Text(f"{passage['start']}–{passage['end']}", "dim")
            table.add_row(place, Text(_plain(passage["text"])))
        console.print(table)
    if answer["truncated"]:
        console.print("\nThe text was too long to be read in full.", style="dim")
    console.print()


def show_tally(tally: Tally, outputs: list[Path]) -> None:
    counts = ", ".join(f"{label} {count:,}" for label, count in tally.labels.most_common(4))
    more = ", ..." if len(tally.labels) > 4 else ""
    lines = [f"Scored {tally.rows - tally.errors:,} of {tally.rows:,} rows"]
    lines[0] += f": {counts}{more}" if counts else ""
    if tally.truncated:
        lines.append(f"Too long to be read in full (see `truncated`): {tally.truncated:,}")
    if tally.errors:
        lines.append(f"Rows with errors: {tally.errors:,}. The first: {tally.first_error}")
    if tally.errors == tally.rows == 1:
        lines = [f"error: {tally.first_error}"]
    lines += [f"Wrote {path}" for path in outputs]
    typer.echo("\n".join(map(_plain, lines)), err=True)


def _plain(text: str) -> str:
    """One line without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x20\x7f-\x9f]+", " ", text)
