"""Opening a file or standard input as bytes and as text."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clstance.errors import InputError
from clstance.records.types import Gauge, ReadOptions

STANDARD_INPUT = "-"


def display_name(path: str | Path) -> str:
    """A path as valid text, which a name from an old archive may not be."""
    name = os.fsencode(path).decode(errors="backslashreplace")
    return "standard input" if name == STANDARD_INPUT else name


def is_pipe(path: Path) -> bool:
    """Whether the content is gone once it has been read."""
    return str(path) in (STANDARD_INPUT, "/dev/stdin") or path.is_fifo()


@contextmanager
def open_bytes(path: str | Path, gauge: Gauge) -> Iterator[io.BufferedReader]:
    """The file's content, unzipped. Faults met while reading it become `InputError`s."""
    piped = str(path) == STANDARD_INPUT
    try:
        raw: Any = io.FileIO(sys.stdin.fileno() if piped else path, closefd=not piped)
        with io.BufferedReader(raw, 1 << 18) as file:
            if size := os.fstat(file.fileno()).st_size:
                gauge.fraction = lambda: 1.0 if file.closed else file.tell() / size
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            yield io.BufferedReader(gzip.GzipFile(fileobj=file)) if zipped else file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {display_name(path)}: {cause}") from error


@contextmanager
def decoded(file: io.BufferedReader, name: str, options: ReadOptions) -> Iterator[io.TextIOWrapper]:
    """Unicode in the form that the byte-order mark names, with line ends left as they are."""
    encoding = options.encoding or json.detect_encoding(file.peek(4))
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown: try cp1252 or shift_jis") from None
    try:
        yield text
    except UnicodeDecodeError as error:
        before = error.object[: error.start][-30:].decode(error.encoding, "ignore")
        raise InputError(
            f"{name} is not {error.encoding} text (byte {error.object[error.start]:#04x} after "
            f"{before!r}): save it as UTF-8, or name its encoding, as in --encoding cp1252"
        ) from None
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text: {error}") from None
