"""One run over an input: check it, score what is not yet scored, then write the outputs."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

import clstance
from clstance.batch.inputs import Input
from clstance.batch.scorers import Scorer, Settings, open_scorer
from clstance.batch.workspace import Workspace, open_workspace, publish, recover
from clstance.errors import InputError
from clstance.records import Gauge, Record
from clstance.records.layout import Answer, Layout, error_answer, json_bytes, labels_of
from clstance.records.streams import STANDARD_INPUT
from clstance.records.writers import Writer, writer_for
from clstance.records.writers.base import About

# Progress is reported and answers are saved this often. A slow model answers in bursts, and time
# alone would leave the end of each burst waiting for the next.
_TICK, _TICK_ROWS = 0.25, 64

Progress = Callable[[str, int, int | None], None]  # stage, rows done, rows expected


@dataclass
class Tally:
    rows: int = 0
    resumed: int = 0
    errors: int = 0
    first_error: str = ""
    truncated: int = 0
    labels: Counter[str] = field(default_factory=Counter)

    def add(self, answer: Answer) -> None:
        self.rows += 1
        if "error" in answer:
            self.errors += 1
            self.first_error = self.first_error or answer["error"]["message"]
            return
        self.truncated += answer["truncated"]
        for label in labels_of(answer):
            self.labels[label] += 1


class _Pass:
    """One reading of the input. Making it reads the header, so a wrong file fails at once."""

    def __init__(self, job: "BatchJob", quiet: bool = True) -> None:
        self.gauge, self._read, self._ended = Gauge(), 0, False
        records = self._counted(job.source.records(self.gauge, quiet))
        self.records = chain([next(records)], records)
        self.layout = Layout(job.settings.task, self.gauge, job.drop_text)

    def _counted(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            self._read += 1
            yield record
        self._ended = True

    def expected(self) -> int | None:
        """An estimate from the share of the file read so far, since counting would cost a pass."""
        fraction = 1.0 if self._ended else self.gauge.fraction()
        return round(self._read / fraction) if fraction else None


@dataclass
class BatchJob:
    source: Input
    settings: Settings
    drop_text: bool = False
    progress: Progress = lambda stage, done, expected: None
    tally: Tally = field(default_factory=Tally)

    def answers(self) -> Iterator[tuple[Record, Answer]]:
        reading = _Pass(self, quiet=False)
        with open_scorer(self.settings) as scorer:
            yield from self._score(reading, scorer)

    def write_stream(self, stream: IO[bytes]) -> None:
        """Write JSON Lines as the answers come."""
        reading = _Pass(self, quiet=False)
        with open_scorer(self.settings) as scorer:
            self._append(reading, scorer, stream, reading.layout.json_line)

    def write_files(self, outputs: Sequence[Path], by: str | None = None) -> None:
        """Write each output whole or not at all. After an interruption, the same call resumes."""
        writers = [writer_for(path, by) for path in outputs]
        for path in outputs:
            _check_output(path, self.source)
        with open_workspace(outputs[0]) as workspace:
            self.source = self.source.rereadable(workspace.keep_copy)
            self._write_through(workspace, writers)

    def _write_through(self, workspace: Workspace, writers: list[Writer]) -> None:
        reading = _Pass(self, quiet=False)
        stamps = _stamps(self.source)
        for writer in writers:
            survey = _Pass(self)
            writer.survey(self._watched("Checking", survey.records, survey.expected), survey.layout)
        # A journal of whole rows is already the JSON Lines output, which saves a second pass.
        whole_rows = [writer.suffix for writer in writers] == [".jsonl"]
        with open_scorer(self.settings) as scorer:
            # Where the model runs may change: a server or cluster often has a new address.
            settings = replace(self.settings, server=None, ray=None)
            identity = clstance.__version__, scorer.version, settings, self.source, self.drop_text
            journal = workspace.journal(stamps, (*identity, whole_rows))
            self._resume(reading, journal, whole_rows)
            with open(journal, "ab", 1 << 18) as file:
                line = reading.layout.json_line if whole_rows else _answer_line
                self._append(reading, scorer, file, line)
        about = About(self.source.name, scorer.name, scorer.version, scorer.labels)
        for writer in writers:
            if not whole_rows:
                layout = Layout(self.settings.task, reading.gauge, self.drop_text)
                writer.write(workspace.draft, self._replay(journal), layout, about)
            _check_unchanged(self.source, stamps)
            publish(journal if whole_rows else workspace.draft, writer.path)

    def _resume(self, reading: _Pass, journal: Path, whole_rows: bool) -> None:
        others = [path for path in journal.parent.glob("*.answers") if path != journal]
        for row in self._watched("Resuming", recover(journal), lambda: None):
            self.tally.add(reading.layout.answer_in(row) if whole_rows else row)
        self.tally.resumed = done = self.tally.rows
        deque(self._watched("Resuming", islice(reading.records, done), lambda: done), maxlen=0)
        log = logging.getLogger("clstance")
        if done:
            log.warning(f"Resuming after row {done:,}")
        elif others:
            log.warning("Starting afresh: the unfinished job had another input, model or settings")

    def _score(
        self, reading: _Pass, scorer: Scorer
    ) -> Generator[tuple[Record, Answer], None, None]:
        for record, answer in scorer.score(self.source, reading.records, self.tally.rows):
            if record.error:
                answer = error_answer(record.error)
            if error := answer.get("error"):
                error["message"] = f"{record.where}: {error['message']}"
            self.tally.add(answer)
            yield record, answer

    def _append(
        self, reading: _Pass, scorer: Scorer, file: IO[bytes], line: Callable[..., bytes]
    ) -> None:
        self.progress("Scoring", self.tally.rows, reading.expected())
        with closing(self._score(reading, scorer)) as scored:
            for record, answer in self._watched(
                "Scoring", scored, reading.expected, self.tally.rows, file.flush
            ):
                file.write(line(record, answer))
        file.flush()

    def _replay(self, journal: Path) -> Iterator[tuple[Record, Answer]]:
        with open(journal, "rb", 1 << 18) as file:
            scored = zip(self.source.records(Gauge()), map(from_json, file), strict=False)
            yield from self._watched("Writing", scored, lambda: self.tally.rows)

    def _watched(
        self,
        stage: str,
        rows: Iterator[Any],
        expected: Callable[[], int | None],
        done: int = 0,
        each_tick: Callable[[], None] = lambda: None,
    ) -> Iterator[Any]:
        due = 0.0
        for row in rows:
            yield row
            done += 1
            if (now := time.monotonic()) >= due or not done % _TICK_ROWS:
                due = now + _TICK
                each_tick()
                self.progress(stage, done, expected())


def _answer_line(record: Record, answer: Answer) -> bytes:
    return json_bytes(answer) + b"\n"


def _check_output(output: Path, source: Input) -> None:
    if not output.parent.is_dir():
        raise InputError(f"--output {output}: the folder {output.parent} does not exist")
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"--output {output} is not a file: choose another name")
    for path in source.files():
        piped = str(path) == STANDARD_INPUT
        if (piped or path.exists()) and os.path.samestat(
            os.stat(0 if piped else path), output.stat()
        ):
            raise InputError(f"--output {output} is also an input: choose another name")


def _stamps(source: Input) -> dict[Path, tuple[int, int]]:
    statuses = {path: path.stat() for path in source.files()}
    return {path: (status.st_size, status.st_mtime_ns) for path, status in statuses.items()}


def _check_unchanged(source: Input, stamps: dict[Path, tuple[int, int]]) -> None:
    for path, _ in stamps.items() ^ _stamps(source).items():
        raise InputError(f"{path} changed while it was being scored: run the command again")
