"""Scoring on a Ray cluster: this machine reads and writes, and every node runs the predictor."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from pydantic_core import from_json

from clstance.batch.inputs import Input
from clstance.batch.scorers import Scorer, Settings, load_predictor
from clstance.errors import ClstanceError, InputError, ModelError
from clstance.records import Gauge, Record
from clstance.records.layout import Answer, as_answer, json_bytes

_CORES_A_WORKER = 4  # fewer would hold more copies of the model, and more would scale less well
_BLOCK_ROWS = {"cpu": 256, "cuda": 4096}  # the unit of work, and of work lost with a worker
_BLOCK_CHARS = 1 << 24
_CONNECT_SECONDS = 10


class Worker:
    """One predictor in one Ray actor."""

    def __init__(self, settings: Settings, version: str, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._max_evidence = settings.max_evidence
        self._predictor = load_predictor(settings)
        if self._predictor.version != version:
            raise ModelError(f"a worker has another version of the model {self._predictor.name}")

    def __call__(self, block: Any) -> Any:
        results = self._predictor.stream(_unpack(block), self._max_evidence)
        return _pack(list(map(as_answer, results)))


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

        blocks = self._dataset(source, done).iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        )
        answers = chain.from_iterable(map(_unpack, blocks))
        try:
            for record in records:
                if (answer := next(answers, None)) is None:
                    raise InputError(f"{record.where} was not there when the cluster read the file")
                yield record, answer
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ClstanceError(f"the Ray job failed: {cause}") from error

    def _dataset(self, source: Input, done: int) -> Any:
        import ray

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        # Ray joins blocks up to this size, and cannot split one that has a single row.
        context.target_max_block_size = 1
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        gpus = int(self._settings.device == "cuda")
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        workers, threads = plan_workers(nodes, bool(gpus))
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
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers),
            num_cpus=threads,
            num_gpus=gpus,
        )


def plan_workers(nodes: list[dict[str, float]], on_gpus: bool) -> tuple[int, int]:
    """How many workers fill nodes with these resources, and the cores that each takes."""
    places = [
        (node.get("CPU", 0), node.get("GPU", 0) if on_gpus else node.get("CPU", 0))
        for node in nodes
    ]
    places = [(cores, most) for cores, most in places if cores >= 1 and most >= 1]
    if not places:
        raise InputError("the Ray cluster has no node with a core to run the model on")
    room = [cores // gpus if on_gpus else cores for cores, gpus in places]
    threads = max(1, int(min(_CORES_A_WORKER, *room)))
    return int(sum(min(cores // threads, most) for cores, most in places)), threads


def _datasource(source: Input, done: int, rows: int) -> Any:
    from ray.data import Datasource, ReadTask
    from ray.data.block import BlockMetadata

    folder = os.getcwd()

    def blocks() -> Iterator[Any]:
        os.chdir(folder)  # the input's path may be relative
        items, size = [], 0
        try:
            for record in islice(source.records(Gauge()), done, None):
                items.append(record.item)
                size += len(record.item[1])
                if len(items) == rows or size >= _BLOCK_CHARS:
                    yield _pack(items)
                    items, size = [], 0
        except InputError:
            pass  # the driver's own reader meets the same fault, and reports it
        if items:
            yield _pack(items)

    class Items(Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
            unknown = BlockMetadata(
                num_rows=None, size_bytes=None, exec_stats=None, input_files=None
            )
            return [ReadTask(blocks, unknown)]

    return Items()


def _pack(values: list[Any]) -> Any:
    """Items or answers as a block of one row."""
    import pyarrow as pa

    return pa.table({"json": [json_bytes(values)]})


def _unpack(block: Any) -> Iterator[Any]:
    return chain.from_iterable(map(from_json, block["json"].to_pylist()))


@contextmanager
def open_cluster(settings: Settings) -> Iterator[Scorer]:
    """Joins a running cluster from one of its nodes. It never starts one."""
    address = str(settings.ray)
    no_cluster = InputError(f"--ray {address}: no cluster answers; `ray start` starts one")
    if address != "auto":
        host, _, port = address.rpartition(":")
        if "/" in host or not (host and port.isdigit()):
            raise InputError(f"--ray {address}: on a node of the cluster, pass auto or HOST:PORT")
        try:  # Ray itself would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, OverflowError):
            raise no_cluster from None
    # Ray's core otherwise prints an error about the arguments of Ray Data's own actors.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    try:
        import ray
        import ray.data
    except ImportError:
        raise InputError("--ray needs Ray: pip install 'clstance[ray]'") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError:
        raise no_cluster from None
    except (ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"--ray {address}: {str(error).strip().splitlines()[0]}") from error
    try:
        yield RayScorer(settings)
    finally:
        ray.shutdown()
