"""What an output row holds: the id, the input's own columns, and the model's answer."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from pydantic_core import to_json

from clstance.items import FramingResult, ItemError, StanceResult, Task
from clstance.records.types import Gauge, Record

Answer = dict[str, Any]
Scored = Iterable[tuple[Record, Answer]]

ANSWER_KEYS = {
    "stance": ("stance", "probabilities", "evidence", "truncated", "error"),
    "framing": ("frames", "probabilities", "truncated", "error"),
}


def as_answer(result: StanceResult | FramingResult) -> Answer:
    """A result as JSON values."""
    if result.error:
        return error_answer(result.error)
    if isinstance(result, FramingResult):
        answer: Answer = {"frames": result.frames, "probabilities": result.probabilities}
    else:
        evidence = [
            {"text": text, "score": score, "start": start, "end": end}
            for text, score, start, end in result.evidence
        ]
        answer = {
            "stance": result.stance,
            "probabilities": result.probabilities,
            "evidence": evidence,
        }
    return {**answer, "truncated": result.truncated}


def error_answer(error: ItemError) -> Answer:
    return {"error": error._asdict()}


def labels_of(answer: Answer) -> Sequence[str]:
    return [answer["stance"]] if "stance" in answer else answer.get("frames", ())


def json_bytes(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="null", bytes_mode="base64", fallback=str)


def as_text(value: Any) -> str:
    """Any cell's value, for a format that has only text."""
    if value is None or isinstance(value, str):
        return value or ""
    encoded = json_bytes(value).decode()
    return "" if encoded == "null" else encoded.strip('"')


def free_name(name: str, prefix: str, taken: Collection[str]) -> str:
    """`name`, with as many prefixes as set it apart from the `taken` names in any letter case."""
    while name.casefold() in map(str.casefold, taken):
        name = prefix + name
    return name


class Layout:
    """The output's columns, given the input's columns so far. No input column is overwritten."""

    def __init__(self, task: Task, gauge: Gauge, drop_text: bool = False) -> None:
        self.task = task
        self.gauge = gauge
        own_id = gauge.fields.get("id", "")
        self.id_column = own_id if own_id.casefold() == "id" else None
        text = gauge.fields.get("document" if task == "stance" else "body")
        self._left_out = {self.id_column, text if drop_text else None}
        self.names = {key: self.answer_name(key) for key in ANSWER_KEYS[task]}
        self._renames = any(key != name for key, name in self.names.items())
        self._reserved = {"id", *self.names.values()}
        self._kept: dict[str, str] = {}
        self._columns_seen = 0

    def answer_name(self, key: str) -> str:
        return free_name(key, "predicted_", self.gauge.columns)

    @property
    def kept(self) -> dict[str, str]:
        """The input's columns that go to the output, with their names there."""
        if self._columns_seen < len(self.gauge.columns):
            columns = list(self.gauge.columns)  # a copy, since another thread may be reading on
            for column in columns[self._columns_seen :]:
                if column in self._left_out:
                    continue
                self._kept[column] = column
                # A JSON object far down a file may bring a key that an answer already goes by.
                if column in self._reserved:
                    self._kept[column] = free_name(column, "input_", columns)
            self._columns_seen = len(columns)
        return self._kept

    def id_of(self, record: Record) -> Any:
        own = record.columns.get(self.id_column) if self.id_column else None
        return record.id if own is None else own

    def json_line(self, record: Record, answer: Answer) -> bytes:
        if self._renames:
            answer = {self.names[key]: value for key, value in answer.items()}
        row, kept = {"id": self.id_of(record), **answer}, self.kept
        for column, value in record.columns.items():
            if column in kept:
                row[kept[column]] = value
        return json_bytes(row) + b"\n"

    def answer_in(self, row: dict[str, Any]) -> Answer:
        """The answer that `json_line` put in a row."""
        return {key: row[name] for key, name in self.names.items() if name in row}

    def table(
        self, labels: Sequence[str]
    ) -> tuple[list[str], Callable[[Record, Answer], list[Any]]]:
        """A header, and what makes its rows, for formats whose cells hold one value each."""
        kept, has_evidence = self.kept, self.task == "stance"
        decision = ANSWER_KEYS[self.task][0]
        keys = [decision, *(f"probability_{label}" for label in labels)]
        keys += ["evidence"] * has_evidence + ["truncated", "error"]

        def cells(record: Record, answer: Answer) -> list[Any]:
            row = [self.id_of(record), *map(record.columns.get, kept)]
            if "error" in answer:
                return row + [None] * (len(keys) - 1) + [answer["error"]["message"]]
            row.append("; ".join(labels_of(answer)))
            row += [round(answer["probabilities"][label], 6) for label in labels]
            if has_evidence:
                row.append("\n\n".join(passage["text"] for passage in answer["evidence"]))
            return [*row, answer["truncated"], None]

        return ["id", *kept.values(), *map(self.answer_name, keys)], cells
