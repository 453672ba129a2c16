"""A run's output folder. Work goes on in a folder inside it, whose results move up at the end, so
an earlier model stays whole until its replacement is."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

from clstance.errors import InputError

SUMMARY = "run.json"
_UNFINISHED = "unfinished"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")


def read_summary(folder: Path) -> dict[str, Any]:
    """A finished run's summary, or nothing."""
    try:
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def check_output(folder: Path, overwrite: bool) -> None:
    """Refuses a folder that holds anything but an unfinished run."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output {folder} is a file; name a folder")
    if not folder.exists() or all(entry.name == _UNFINISHED for entry in folder.iterdir()):
        return
    if "fingerprint" not in read_summary(folder) and not (folder / _UNFINISHED / "lock").exists():
        raise InputError(f"the output {folder} holds files that are not a run's; choose another")
    if not overwrite:
        raise InputError(f"the output {folder} already holds a run; choose another, or --overwrite")


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / _UNFINISHED
        self.logs = self.scratch / "tensorboard"
        self.results = self.scratch / "results"
        self._lock: IO[str] | None = None

    def open(self, fingerprint: str, overwrite: bool) -> None:
        """Takes the folder for this run. Checkpoints of the same settings and data are kept."""
        check_output(self.folder, overwrite)
        try:
            self.scratch.mkdir(parents=True, exist_ok=True)
            self._lock = lock = (self.scratch / "lock").open("a+")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {self.folder}") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from None
        lock.seek(0)
        if lock.read() != fingerprint:
            if any(self.scratch.glob("*.pt")) and not overwrite:
                raise InputError(
                    f"{self.folder} holds an unfinished run with other settings or data; repeat "
                    "its command to resume it, or pass --overwrite to start again"
                )
            _remove(*self.scratch.glob("*.pt"), self.logs)
            lock.truncate(0)
            lock.write(fingerprint)
            lock.flush()
        _remove(self.results)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def publish(self, summary: dict[str, Any]) -> None:
        """Replaces an earlier run's files, and leaves any others alone."""
        if self.logs.exists():
            self.logs.rename(self.results / self.logs.name)
        # The config comes last and goes first, so that a model never opens with mixed files.
        names = sorted(os.listdir(self.results), key=lambda name: (name == "config.json", name))
        earlier = {*read_summary(self.folder).get("files", []), *names}
        old = sorted(earlier & {*os.listdir(self.folder)}, key=lambda name: name != "config.json")
        _remove(*(self.folder / name for name in old))
        for name in names:
            (self.results / name).rename(self.folder / name)
        write_json(self.folder / SUMMARY, {**summary, "files": names})
        shutil.rmtree(self.scratch)


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
