"""The training loop, for both tasks and every regime."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from clstance_training import ranks
from clstance_training.batches import Pool, batch_of
from clstance_training.monitor import Monitor
from clstance_training.objectives import Losses, Objective
from clstance_training.stepper import Stepper
from clstance_training.validation import Validation, Validator, diverged
from clstance_training.workspace import replacing


@dataclass
class History:
    """How far a phase of training has come."""

    steps: int
    step: int = 0
    best_step: int = 0
    best_merit: float | None = None
    since_best: int = 0
    seconds: float = 0.0
    train: list[dict[str, float]] = field(default_factory=list)
    dev: list[dict[str, float]] = field(default_factory=list)


def _trained_state(module: nn.Module) -> dict[str, Tensor]:
    """Everything but the frozen parameters, which a resumed run loads again."""
    return {
        name: value.detach()
        for name, value in module.state_dict(keep_vars=True).items()
        if value.requires_grad or not isinstance(value, nn.Parameter)
    }


class Loop:
    """Trains on one pool or two, and leaves the model as it was at its best on dev."""

    def __init__(
        self,
        objective: Objective,
        pools: Sequence[Pool],
        steps: int,
        validator: Validator | None,
        monitor: Monitor,
        checkpoint: Path | None,
    ) -> None:
        self.objective, self.recipe = objective, objective.recipe
        self.pools, self.validator = pools, validator
        self.monitor, self.checkpoint = monitor, checkpoint
        self.stepper = Stepper(objective)
        self.history = History(steps)
        self.best: dict[str, Tensor] = {}
        epoch = math.ceil(len(pools[-1].examples) / self.recipe.batch_size)
        self.eval_steps = self.recipe.eval_steps or epoch

    def run(self) -> Validation | None:
        self._resume()
        for pool in self.pools:
            pool.prepare(self.history.steps)
        self.objective.train()
        with self.monitor.showing(self.history):
            # A model that training only makes worse on dev is left as it was.
            if self.recipe.init and not self.history.step:
                self._validate()
            self._train()
        if self.best:
            self.objective.load_state_dict(self.best, strict=False)
        return self.validator(self.stepper) if self.validator else None

    def _train(self) -> None:
        history, pending = self.history, []
        saved = last_log = time.monotonic()
        while not self._is_over():
            batch = batch_of([(pool, pool.rows(history.step)) for pool in self.pools])
            pending.append(self.stepper.step(batch, history.step, history.steps))
            history.step += 1
            self.monitor.stepped(history)
            is_due = history.step % self.eval_steps == 0
            if not (is_due or self._is_over() or history.step % self.recipe.log_steps == 0):
                continue
            self._log(pending)
            pending.clear()
            if is_due or self._is_over():
                self._validate()
            now = time.monotonic()
            history.seconds += now - last_log
            last_log = now
            self._keep_to_time_limit()
            if now - saved >= self.recipe.checkpoint_seconds:
                self._save()
                saved = time.monotonic()

    def _is_over(self) -> bool:
        out_of_patience = 0 < self.recipe.patience <= self.history.since_best
        return out_of_patience or self.history.step >= self.history.steps

    def _log(self, pending: list[Losses]) -> None:
        """The one place between evaluations where the host waits for the device."""
        names = list(pending[0])
        values = torch.stack([losses[name].float() for losses in pending for name in names])
        table = torch.stack(ranks.from_every_rank(values.cpu())).mean(0).view(-1, len(names))
        for row, column in (~table.isfinite()).nonzero()[:1].tolist():
            step = self.history.step - len(pending) + row + 1
            name = names[column].replace("total", "loss").replace("_", " ")
            raise diverged(f"at step {step} the {name}")
        means = dict(zip(names, table.mean(0).tolist(), strict=True))
        self.history.train.append({"step": self.history.step, **means})
        self.monitor.trained(self.history)

    def _validate(self) -> None:
        if self.validator is None:
            return
        history, validation = self.history, self.validator(self.stepper)
        calibration = validation.calibration
        merit = calibration.score if self.recipe.select_by == "score" else -calibration.loss
        history.since_best += 1
        if history.best_merit is None or merit > history.best_merit:
            history.best_merit, history.best_step, history.since_best = merit, history.step, 0
            self.best = {k: v.clone() for k, v in _trained_state(self.objective).items()}
        measured = {**validation.losses, **calibration.scores, "log_loss": calibration.loss}
        history.dev.append({"step": history.step, **measured})
        self.monitor.validated(history)

    def _keep_to_time_limit(self) -> None:
        """Shortens the schedule, so that the learning rate still falls to zero in time."""
        history, limit = self.history, self.recipe.max_seconds
        if limit is None or self._is_over() or history.seconds < limit / 3:
            return
        affordable = ranks.on_first_rank(lambda: int(history.step * limit / history.seconds))
        history.steps = min(history.steps, max(affordable, history.step + 1))

    def _save(self) -> None:
        if self.checkpoint is None or ranks.rank():
            return
        state: dict[str, Any] = {
            "history": asdict(self.history),
            "weights": _trained_state(self.objective),
            "optimizer": self.stepper.optimizer.state_dict(),
            "best": self.best,
        }
        with replacing(self.checkpoint) as file:
            torch.save(state, file)

    def _resume(self) -> None:
        path = self.checkpoint
        # Only the first rank's machine need have the file.
        state = ranks.on_first_rank(
            lambda: torch.load(path, "cpu", weights_only=True) if path and path.exists() else None
        )
        if state is not None:
            self.history, self.best = History(**state["history"]), state["best"]
            self.objective.load_state_dict(state["weights"], strict=False)
            self.stepper.optimizer.load_state_dict(state["optimizer"])
            self.monitor.say(f"resuming at step {self.history.step:,}")
