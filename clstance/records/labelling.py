"""Gold labels, however they are written: in a cell or in 0/1 columns."""

import ast
import difflib
import re
import unicodedata
from typing import Any

from clstance.errors import InputError
from clstance.items import Task
from clstance.labels import FRAMES, STANCES, label_key
from clstance.records.fields import cell_text, find_column, missing_column
from clstance.records.types import Gauge, ReadOptions, is_blank, name_key

LABEL_FIELD = {"stance": "stance", "framing": "frames"}
# Other published corpora word two of the frames differently.
_OTHER_WORDINGS = {
    "Legality, constitutionality, jurisdiction": FRAMES[4],
    "Legality, constitutionality and jurisdiction": FRAMES[4],
    "Legality, constitutionality, jurisprudence": FRAMES[4],
    "Public sentiment": FRAMES[11],
}
_MOST_COMMAS = 3  # in one label's name
_YES = {"1", "1.0", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "false", "no", "n", ""}

Labels = tuple[str, ...]


def _key(label: str) -> str:
    label = unicodedata.normalize("NFKC", label).replace("&", " and ").strip().rstrip(".")
    return label_key(re.sub(r"^([+-]?\d+)\.0+$", r"\1", label))


class Spellings:
    """Gives each label one spelling: the built-in one, or else the first that the file uses."""

    def __init__(self, task: Task, options: ReadOptions) -> None:
        self.task = task
        built_in = STANCES if task == "stance" else FRAMES
        self._built_in = {_key(label): label for label in built_in}
        self._known = dict(self._built_in)
        wordings = _OTHER_WORDINGS if task == "framing" else {}
        for written, meant in (wordings | options.labels).items():
            self._known[_key(written)] = self._built_in.get(_key(meant), meant.strip())
        for meant in list(self._known.values()):
            self._known.setdefault(_key(meant), meant)
        self._used: set[str] = set()
        self._suspects: dict[str, str] = {}  # a built-in label -> one that is nearly the same

    def parse(self, value: Any) -> Labels:
        """The labels in one cell."""
        if self.task == "stance":
            if is_blank(value):
                raise InputError("the stance is empty")
            return (self.spell(cell_text(value, "stance")),)
        if value is None:
            raise InputError("the frames are missing: write [] for an article that has none")
        names = value if isinstance(value, list) else self._split(cell_text(value, "frames"))
        texts = (cell_text(name, "frame") for name in names if not is_blank(name))
        return tuple(dict.fromkeys(map(self.spell, texts)))

    def spell(self, label: str) -> str:
        key = _key(label)
        if key not in self._known:
            self._known[key] = self._admit(label.strip(), key)
        label = self._known[key]
        self._used.add(label)
        for built_in, suspect in self._suspects.items():
            if built_in in self._used:
                raise InputError(
                    f"the labels include both {built_in!r} and {suspect!r}: pass --label "
                    f"'{suspect}={built_in}' if they are one, or '{suspect}={suspect}' if not"
                )
        return label

    def _admit(self, label: str, key: str) -> str:
        if re.fullmatch(r"[+-]?\d+(\.\d+)?", key):
            example = next(iter(self._built_in.values()))
            raise InputError(
                f"the label {label} is a number, and data sets number their labels differently: "
                f"say what each means, as in --label {label}={example}"
            )
        for near in difflib.get_close_matches(key, self._built_in, 1, cutoff=0.8):
            self._suspects[self._built_in[near]] = label
        return unicodedata.normalize("NFC", label)

    def _split(self, text: str) -> list[Any]:
        text = text.strip()
        if text.startswith(("[", "(", "{")) and text.endswith(("]", ")", "}")):
            # numpy prints lists without commas, and Python would join their strings.
            try:
                value = ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1,\2", text))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                text = text[1:-1]
            else:
                if isinstance(value, dict) and value:
                    raise InputError("the frames must be a list of names, not a mapping")
                return list(value) if isinstance(value, list | tuple | set | dict) else [value]
        names: list[str] = []
        for part in filter(str.strip, re.split(r"[,;|\t\n，；、،]", text)):
            names.append(part)
            # "Legality, constitutionality and jurisprudence" is one frame.
            for count in range(2, min(len(names), _MOST_COMMAS + 1) + 1):
                if _key(joined := ",".join(names[-count:])) in self._known:
                    names[-count:] = [joined]
                    break
        return names


class ColumnLabels:
    """Labels that stand in a file's own rows."""

    def __init__(self, spellings: Spellings, name: str, options: ReadOptions, gauge: Gauge) -> None:
        field = LABEL_FIELD[spellings.task]
        self._spellings = spellings
        self._column = gauge.fields.get(field)
        self._flags: list[str] = []
        if self._column is None and field == "frames":
            self._flags = _flag_columns(name, options, gauge)
        if self._column is None and not self._flags:
            raise missing_column(name, field, gauge, ", or give the labels with --label-file FILE")

    def of(self, cells: dict[str, Any]) -> Labels:
        if self._column is not None:
            return self._spellings.parse(cells.get(self._column))
        return self._spellings.parse([flag for flag in self._flags if _is_set(flag, cells)])


def _flag_columns(name: str, options: ReadOptions, gauge: Gauge) -> list[str]:
    if listed := options.columns.get("frames"):
        wanted = filter(None, listed.split(","))
        return [find_column(column, gauge.columns, name, "--column frames=") for column in wanted]
    frames = set(map(name_key, [*FRAMES, *_OTHER_WORDINGS, *options.labels]))
    columns = [column for column in gauge.columns if column not in gauge.fields.values()]
    flags = [column for column in columns if name_key(column) in frames]
    if flags:
        for column in columns[columns.index(flags[0]) : columns.index(flags[-1])]:
            if column not in flags and name_key(column) not in ("other", "none"):
                raise InputError(
                    f"{name}: {column!r} stands among the frames' columns: say which frame it is "
                    f"with --label '{column}=FRAME', or list them with --column frames=A,B,C"
                )
        options.notify(
            f"{name}: the frames are the columns {', '.join(flags)}; "
            "--column frames=A,B,C names others"
        )
    return flags


def _is_set(column: str, cells: dict[str, Any]) -> bool:
    value = cell_text(cells.get(column), column).strip().lower()
    if value not in _YES and value not in _NO:
        raise InputError(f"the column {column!r} must hold 0 or 1, not {value[:40]!r}")
    return value in _YES
