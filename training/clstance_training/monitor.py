"""What a run shows as it goes: a progress bar, a line for each evaluation, and TensorBoard logs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

if TYPE_CHECKING:
    from clstance_training.loop import History

_SHOWN = ("weighted_accuracy", "micro_f1", "macro_f1", "log_loss")


def console(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)


class Monitor:
    def __init__(self, phase: str, quiet: bool, logs: Path | None) -> None:
        self._phase, self._logs = phase, logs
        self._console = console(quiet)
        self._bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[loss]}"),
            console=self._console,
            transient=True,
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task(phase, loss="")
        self._writer: Any = None

    def say(self, text: str) -> None:
        self._console.print(f"{self._phase}: {text}")

    @contextmanager
    def showing(self, history: "History") -> Iterator[None]:
        with ExitStack() as stack:
            if self._logs:
                from torch.utils.tensorboard import SummaryWriter

                # Drops what a killed run logged after its last checkpoint.
                first_new = history.step + 1 if history.step else 0
                writer = SummaryWriter(str(self._logs / self._phase), purge_step=first_new)
                self._writer = stack.enter_context(writer)
            if not self._bar.disable:
                stack.enter_context(self._bar)
            yield

    def stepped(self, history: "History") -> None:
        self._bar.update(self._task, completed=history.step, total=history.steps)

    def trained(self, history: "History") -> None:
        self._bar.update(self._task, loss=f"loss {history.train[-1]['total']:.4f}")
        self._write("train", history.train[-1])

    def validated(self, history: "History") -> None:
        latest = history.dev[-1]
        scores = ", ".join(f"{name} {latest[name]:.3f}" for name in _SHOWN if name in latest)
        loss = f"loss {history.train[-1]['total']:.3f}, " if history.train else ""
        mark = " (best)" if history.best_step == history.step else ""
        self.say(f"step {history.step:,}/{history.steps:,}: {loss}dev {scores}{mark}")
        self._write("dev", latest)

    def _write(self, split: str, values: dict[str, float]) -> None:
        if self._writer is not None:
            for name in values.keys() - {"step"}:
                self._writer.add_scalar(f"{split}/{name}", values[name], values["step"])
            self._writer.flush()
