"""The folder beside an unfinished output, which holds its answers so far."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from clstance.errors import InputError
from clstance.records.streams import STANDARD_INPUT, display_name


class Workspace:
    """Each job has its own journal here, so a run with a mistyped option discards nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.draft = folder / "draft"

    def journal(self, files: Iterable[Path], settings: object) -> Path:
        """The journal of the job with exactly this input and these settings."""
        digest = hashlib.sha256(repr(settings).encode())
        for path in files:
            with open(path, "rb") as file:
                digest.update(os.fsencode(path) + hashlib.file_digest(file, "sha256").digest())
        return self.folder / f"{digest.hexdigest()[:20]}.answers"

    def keep_copy(self, path: Path) -> Path:
        """A pipe can be read only once, and a job reads its input again."""
        copy = self.folder / Path(display_name(path)).name
        piped = str(path) == STANDARD_INPUT
        with open(0 if piped else path, "rb", closefd=not piped) as pipe, open(copy, "wb") as file:
            shutil.copyfileobj(pipe, file)
        return copy


@contextmanager
def open_workspace(output: Path) -> Iterator[Workspace]:
    """It is removed when the job ends, unless the job fails and has answers worth keeping."""
    folder = output.with_name(f"{output.name}.clstance-partial")
    folder.mkdir(mode=0o700, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another job is writing {output}: wait, or choose another name"
            ) from None
        try:
            yield Workspace(folder)
        except BaseException:
            for path in folder.iterdir():
                if path.suffix != ".answers" or not path.stat().st_size:
                    path.unlink()
            with suppress(OSError):
                folder.rmdir()
            raise
        shutil.rmtree(folder, ignore_errors=True)


def recover(journal: Path) -> Iterator[dict[str, Any]]:
    """The journal's whole lines. What a crash left after them is cut off."""
    with open(journal, "a+b") as file:
        file.seek(0)
        size = 0
        with suppress(ValueError):
            for line in file:
                if line.endswith(b"\n"):
                    yield from_json(line)
                    size += len(line)
        file.truncate(size)


def publish(draft: Path, output: Path) -> None:
    """Give a finished file its name in one step, once it is safely on disk."""
    with open(draft, "rb") as file:
        os.fsync(file.fileno())
    output = output.resolve()
    if draft.stat().st_dev != output.parent.stat().st_dev:
        draft = Path(shutil.move(draft, output.with_name(f"{output.name}.clstance-draft")))
    if output.exists():
        shutil.copymode(output, draft)
    draft.replace(output)
