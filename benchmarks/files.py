"""What reading and writing files add to `clstance predict`, in time and in memory.

    python benchmarks/files.py [--model stance] [--device auto]

The model is timed on pairs held in memory. Each format's whole job is then timed with the model's
recorded answers played back, which leaves the cost of the files alone: as a difference of two
model runs, it would be lost in their noise. pandas, if installed, does the same job beside it.
"""

import argparse
import csv
import importlib.util
import json
import multiprocessing
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import clstance
from clstance.batch import BatchJob, FileInput, Settings
from clstance.records import read_records
from clstance.records.layout import as_answer

EXAMPLES = Path(__file__).parents[1] / "examples" / "stance-en.jsonl"
FORMATS = ("jsonl", "csv", "parquet")
ARTICLE_PARTS = 18  # about 2,200 characters, the mean length of an FNC-1 body


class Playback:
    """Stands where the predictor would, and repeats its results."""

    name = version = "playback"

    def __init__(self, results: list[clstance.StanceResult]) -> None:
        self.results, self.labels = results, tuple(results[0].probabilities)

    def stream(self, items: Iterable[Any], max_evidence: int) -> Iterator[clstance.StanceResult]:
        return (result for _, result in zip(items, cycle(self.results)))


def invent_rows(count: int, parts: int) -> Iterator[dict[str, str]]:
    pairs = [record.item for record in read_records(EXAMPLES, "stance")]
    generator = random.Random(0)
    for number in range(count):
        document = "\n\n".join(pair[1] for pair in generator.sample(pairs, parts))
        claim = generator.choice(pairs)[0]
        yield {"id": str(number), "outlet": f"o{number % 9}", "claim": claim, "document": document}


def write_input(path: Path, rows: Iterator[dict[str, str]]) -> Path:
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(list(rows)), path)
        return path
    with open(path, "w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerow(["id", "outlet", "claim", "document"])
            csv.writer(file).writerows(row.values() for row in rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def run_job(source: Path, playback: Playback) -> int:
    """Returns the most memory that the process held."""
    process, sizes = psutil.Process(), []
    job = BatchJob(FileInput(source, "stance"), Settings("stance"))
    job.progress = lambda stage, done, _: done % 1024 or sizes.append(process.memory_info().rss)
    with patch("clstance.batch.scorers.load_predictor", lambda _: playback):
        job.write_files([source.with_stem("output")])
    return max(*sizes, process.memory_info().rss)


def run_pandas(source: Path, playback: Playback) -> None:
    import pandas as pd

    kind, output = source.suffix[1:], source.with_stem("output")
    lines = {"lines": True, "orient": "records"} if kind == "jsonl" else {}
    table = getattr(pd, f"read_{kind.replace('jsonl', 'json')}")(source, **lines)
    results = playback.stream(zip(table["claim"], table["document"], strict=True), 3)
    table = table.join(pd.DataFrame(map(as_answer, results)))
    getattr(table, f"to_{kind.replace('jsonl', 'json')}")(output, **lines)


def best_seconds(run: Any, *arguments: Any) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def time_table(folder: Path, playback: Playback, model_seconds: float, rows: int) -> None:
    print(f"The model alone takes {model_seconds * 1e6:,.0f} µs a pair.\n")
    print("| In and out | Files, µs a row | Added to the model's time | pandas, µs a row |")
    print("|---|---|---|---|")
    for kind in FORMATS:
        source = write_input(folder / f"input.{kind}", invent_rows(rows, ARTICLE_PARTS))
        ours, peer = best_seconds(run_job, source, playback) / rows, "not installed"
        if importlib.util.find_spec("pandas"):
            peer = f"{best_seconds(run_pandas, source, playback) / rows * 1e6:.0f}"
        print(f"| {kind} | {ours * 1e6:.0f} | {ours / model_seconds:.1%} | {peer} |")


def memory_table(folder: Path, playback: Playback, sizes: list[int]) -> None:
    print("\n| Peak memory without the model |", *(f"{size:,} rows |" for size in sizes))
    print("|---" * (len(sizes) + 1) + "|")
    for kind in FORMATS:
        peaks = []
        for size in sizes:
            rows = islice(cycle(invent_rows(10_000, 1)), size)
            numbered = ({**row, "id": str(number)} for number, row in enumerate(rows))
            source = write_input(folder / f"input.{kind}", numbered)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peaks.append(fresh.submit(run_job, source, playback).result())
        print(f"| {kind} |", *(f"{peak / 1e6:.0f} MB |" for peak in peaks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="stance")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--pairs", type=int, default=512, help="for timing the model")
    parser.add_argument("--rows", type=int, default=20_000, help="for timing the files")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 1_000_000])
    arguments = parser.parse_args()
    predictor: Any = clstance.load(arguments.model, arguments.device)
    predictor.warm_up()
    pairs = [(row["claim"], row["document"]) for row in invent_rows(arguments.pairs, ARTICLE_PARTS)]
    start = time.perf_counter()
    playback = Playback(predictor.predict(pairs))
    model_seconds = (time.perf_counter() - start) / len(pairs)
    with tempfile.TemporaryDirectory() as folder:
        time_table(Path(folder), playback, model_seconds, arguments.rows)
        if arguments.sizes:
            memory_table(Path(folder), playback, arguments.sizes)


if __name__ == "__main__":
    main()
