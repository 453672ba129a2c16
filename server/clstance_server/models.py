"""The models being served: loading them, finding them by name, and replacing them."""

import asyncio
import gc
import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import clstance
from clstance.errors import ClstanceError, InputError, ModelError
from clstance.items import Limits, Task
from clstance_server import metrics
from clstance_server.logs import log, log_exception
from clstance_server.replica import Replica, Stages
from clstance_server.settings import Settings
from clstance_server.stage import Stage
from clstance_server.work import Piece

if TYPE_CHECKING:
    from clstance.predictor import Predictor

DEFAULT_MODELS = ("stance", "framing", "stance-memnet")


@dataclass(eq=False)
class Served:
    """One version of a model, with a replica on each device. Work keeps the version it began on."""

    name: str
    task: Task
    version: str
    labels: tuple[str, ...]
    replicas: list[Replica]
    loads: dict[Stage, int]  # estimated tokens on each device, shared by all models

    @property
    def batch_tokens(self) -> int:
        return self.replicas[0].budget

    def submit(self, piece: Piece, max_evidence: int) -> None:
        replica = self.replicas[0]
        if len(self.replicas) > 1:
            replica = min(self.replicas, key=lambda each: self.loads[each.device])
            self._add_load(replica.device, piece.cost.tokens)
            piece.answer.add_done_callback(
                lambda _: self._add_load(replica.device, -piece.cost.tokens)
            )
        replica.submit(piece, max_evidence)

    def _add_load(self, device: Stage, tokens: int) -> None:
        self.loads[device] += tokens


class Models:
    def __init__(self, settings: Settings, on_death: Callable[[BaseException], None]) -> None:
        self.served: dict[str, Served] = {}
        self.stages: list[Stage] = []
        self._settings = settings
        self._sources = _sources(settings)
        self._routes: list[Stages] = []  # one for each device
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._loads: dict[Stage, int] = {}

    def find(self, name: str, task: Task) -> Served:
        """The model of that name, or with none the first of its task. A name is never a path."""
        model = self.served.get(name) if name else self.default(task)
        if model is None:
            wanted = f"model named {name[:80]!r}" if name else f"{task} model"
            raise ModelError(f"the server has no {wanted}; it serves {', '.join(self.served)}")
        if model.task != task:
            raise InputError(f"model {name!r} is for {model.task}, not {task}")
        return model

    def default(self, task: Task) -> Served | None:
        return next((model for model in self.served.values() if model.task == task), None)

    async def load(self) -> int:
        """Loads and warms up every model. Returns the number of threads that they compute on."""
        threads = await asyncio.to_thread(self._start_threads)
        for name in self._sources:
            self._install(await asyncio.to_thread(self._open, name))
        return threads

    def _start_threads(self) -> int:
        import torch  # not before now, so that the port and its health service open at once

        from clstance.devices import find_device, limit_threads

        threads = limit_threads()
        helpers = min(max(1, threads // 4), 4)
        prepare = Stage("prepare", max(2, helpers), self._on_death)
        prepare_long = Stage("prepare-long", helpers, self._on_death)
        for name in self._settings.device.split(","):
            device = find_device(name.strip())
            if device.type == "cuda":
                # One thread packs a batch or reads its results while the other's batch computes.
                stage = Stage(
                    str(device), 2, self._on_death, partial(torch.cuda.set_device, device)
                )
                # They give up the interpreter at every launch, and would wait 5 ms to get it back.
                sys.setswitchinterval(0.0005)
            else:
                stage = Stage(str(device), 1, self._on_death)
            self._routes.append(Stages(prepare, prepare_long, stage))
            self._loads[stage] = 0
        self.stages = [prepare, prepare_long, *self._loads]
        return threads

    async def reload(self) -> None:
        """Reads every model again. One that cannot be opened keeps its old version."""
        for name in self._sources:
            outcome = await self._reload(name)
            metrics.RELOADS.labels(name, outcome).inc()
        gc.collect()

    async def _reload(self, name: str) -> str:
        old = self.served[name]
        failed = f"Kept version {old.version} of {name}"
        try:
            new = await asyncio.to_thread(self._open, name, old)
        except ClstanceError as error:
            log("reload_failed", f"{failed}: {error}", logging.ERROR, model=name)
            return "failed"
        except Exception as error:
            log_exception("reload_failed", failed, error)
            return "failed"
        if new is old:
            return "unchanged"
        metrics.MODELS.remove(name, old.version)
        self._install(new)
        return "replaced"

    def _install(self, model: Served) -> None:
        self.served[model.name] = model
        metrics.MODELS.labels(model.name, model.version).set(1)
        devices = [str(replica.predictor.device) for replica in model.replicas]
        message = f"Loaded {model.name}, version {model.version}, on {', '.join(devices)}"
        log("model_loaded", message, model=model.name, version=model.version, devices=devices)

    def _open(self, name: str, old: Served | None = None) -> Served:
        settings, source = self._settings, self._sources[name]
        limits = Limits(settings.claim_chars, settings.document_chars)
        replicas: list[Replica] = []
        for stages in self._routes:
            predictor = clstance.load(
                source, stages.device.name, settings.precision, limits, settings.cache_bytes
            )
            if old and predictor.task != old.task:
                raise ModelError(f"{source} now holds a {predictor.task} model")
            if replicas and predictor.version != replicas[0].predictor.version:
                raise ModelError(f"{source} changed while it was being read")
            if old and predictor.version == old.version:
                return old
            _warm_up(predictor, stages.device)
            replicas.append(Replica(name, predictor, settings.batch_tokens, stages, self._loop))
        return Served(
            name, predictor.task, predictor.version, predictor.labels, replicas, self._loads
        )


def _sources(settings: Settings) -> dict[str, str]:
    """Each model's name, and what to load for it."""
    sources: dict[str, str] = {}
    for argument in settings.model or DEFAULT_MODELS:
        name, named, source = argument.partition("=")
        if not named or "/" in name:
            name, source = Path(argument).resolve().name, argument
        if not (name and source):
            raise InputError(f"--model {argument!r} must be NAME=PATH, or a path alone")
        if name in sources:
            raise InputError(f"two models are named {name!r}; name them with --model NAME=PATH")
        sources[name] = str(Path(source).expanduser()) if source.startswith("~") else source
    return sources


def _warm_up(predictor: "Predictor", device: Stage) -> None:
    """Warms up on a thread that will run the model, as thread pools and handles are its own."""
    done: Future[None] = Future()

    def chore() -> None:
        try:
            predictor.warm_up()
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    device.put_chore(chore)
    done.result()
