"""Scoring on a Ray cluster: this machine reads and writes, and every node runs the predictor."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic_core import from_json

from clstance.batch.inputs import Input
from clstance.batch.scorers import Scorer, Settings, load_predictor
from clstance.errors import ClstanceError, InputError, ModelError
from clstance.records import Gauge, Record
from clstance.records.layout import Answer, as_answer, json_bytes
from clstance.records.streams import is_pipe

_CORES_A_WORKER = 4  # fewer would hold more copies of the model, and more would scale less well
_BLOCK_ROWS = {"cpu": 256, "cuda": 4096}  # the unit of work, and of work lost with a worker
_BLOCK_CHARS = 1 << 24


class Worker:
    """One predictor in one Ray actor. Items and answers travel as a column of JSON."""

    def __init__(self, settings: Settings, version: str, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._max_evidence = settings.max_evidence
        self._predictor = load_predictor(settings)
        if self._predictor.version != version:
            raise ModelError(f"a worker has another version of the model {self._predictor.name}")

    def __call__(self, block: Any) -> Any:
        items = map(from_json, block["json"].to_pylist())
        results = self._predictor.stream(items, self._max_evidence)
        return _block([json_bytes(as_answer(result)) for result in results])


class RayScorer(Scorer):
    def __init__(self, settings: Settings) -> None:
        import ray

        from clstance.folder import BUILT_IN

        if settings.model and settings.model not in BUILT_IN and os.path.isdir(settings.model):
            settings = replace(settings, model=os.path.abspath(settings.model))
        here = load_predictor(replace(settings, device="cpu", precision="auto"))
        self.name, self.version, self.labels = here.name, here.version, here.labels
        has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
        if settings.device not in ("auto", "cpu") and not has_gpus:
            raise InputError(f"--device {settings.device}: the cluster has no GPU")
        on_gpus = has_gpus and settings.device != "cpu"
        self._settings = replace(settings, device="cuda" if on_gpus else "cpu")

    def score(
        self, source: Input, records: Iterator[Record], done: int
    ) -> Iterator[tuple[Record, Answer]]:
        import ray

        if any(map(is_pipe, source.files())):
            raise InputError("--ray reads its input twice: name a file, or add --output")
        lines = (
            line
            for block in self._dataset(source, done).iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            )
            for line in block["json"].to_pylist()
        )
        try:
            for record in records:
                yield record, from_json(next(lines))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ClstanceError(f"the Ray job failed: {cause}") from error

    def _dataset(self, source: Input, done: int) -> Any:
        import ray

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = None  # the reader's blocks are neither joined nor split
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        gpus = int(self._settings.device == "cuda")
        threads = _cores_a_worker(bool(gpus))
        rows = _BLOCK_ROWS[self._settings.device]
        items = ray.data.read_datasource(
            _datasource(source, done, rows),
            override_num_blocks=1,
            num_cpus=0,
            # The input is on this machine, and need not be on any other.
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
        )
        return items.map_batches(
            Worker,
            fn_constructor_args=(self._settings, self.version, threads),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1),
            num_cpus=threads,
            num_gpus=gpus,
        )


def _cores_a_worker(on_gpus: bool) -> int:
    """So many that a worker fits on the smallest node, or beside each of its GPUs."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if on_gpus:
        cores = [node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")]
    else:
        cores = [node["CPU"] for node in nodes if node.get("CPU")]
    return max(1, int(min([_CORES_A_WORKER, *cores])))


def _datasource(source: Input, done: int, rows: int) -> Any:
    from ray.data import Datasource, ReadTask
    from ray.data.block import BlockMetadata

    folder = os.getcwd()

    def blocks() -> Iterator[Any]:
        os.chdir(folder)  # the input's path may be relative
        items, size = [], 0
        try:
            for record in islice(source.records(Gauge()), done, None):
                items.append(json_bytes(record.item))
                size += len(items[-1])
                if len(items) == rows or size >= _BLOCK_CHARS:
                    yield _block(items)
                    items, size = [], 0
        except InputError:
            pass  # the driver's own reader meets the same fault, and reports it
        if items:
            yield _block(items)

    class Items(Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
            unknown = BlockMetadata(
                num_rows=None, size_bytes=None, exec_stats=None, input_files=None
            )
            return [ReadTask(blocks, unknown)]

    return Items()


def _block(lines: list[bytes]) -> Any:
    import pyarrow as pa

    return pa.table({"json": pa.array(lines, pa.binary())})


@contextmanager
def open_cluster(settings: Settings) -> Iterator[Scorer]:
    """Joins a running cluster from one of its nodes. It never starts one."""
    # Ray's core otherwise prints an error about the arguments of Ray Data's own actors.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    try:
        import ray
        import ray.data
    except ImportError:
        raise InputError("--ray needs Ray: pip install 'clstance[ray]'") from None
    if settings.ray == "local" or "://" in str(settings.ray):
        raise InputError(f"--ray {settings.ray}: on a node of the cluster, pass auto or HOST:PORT")
    try:
        ray.init(settings.ray, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(
            f"--ray {settings.ray}: no cluster answers; `ray start` starts one"
        ) from error
    try:
        yield RayScorer(settings)
    finally:
        ray.shutdown()
