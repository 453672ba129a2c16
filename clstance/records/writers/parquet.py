"""Parquet, with the input's types kept and the answers nested."""

import datetime
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clstance.records.layout import Answer, Layout, Scored, as_text
from clstance.records.types import Record
from clstance.records.writers.base import About, Writer

_GROUP_ROWS, _GROUP_CHARS = 8192, 1 << 24
_PLAIN_TYPES = {
    frozenset([bool]): "bool",
    frozenset([int]): "int64",
    frozenset([float]): "double",
    frozenset([int, float]): "double",
    frozenset([datetime.date]): "date32",
    frozenset([datetime.datetime]): "timestamp[us]",
}


class ParquetWriter(Writer):
    _kinds: dict[str, set[Any]]

    def survey(self, records: Iterator[Record], layout: Layout) -> None:
        """JSON and Excel may mix types in a column, and Parquet needs one before the first row."""
        self._kinds = defaultdict(set)
        if not layout.gauge.typed:
            for record in records:
                for column, value in record.columns.items():
                    if value is not None:
                        self._kinds[column].add(_kind(value))

    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        inputs = {"id": layout.id_column or "", **{new: old for old, new in layout.kept.items()}}
        answer_types = _answer_types(about.labels)
        schema = pa.schema(
            [(name, self._type_of(column, layout)) for name, column in inputs.items()]
            + [(name, answer_types[key]) for key, name in layout.names.items()]
        )
        with pq.ParquetWriter(draft, schema) as file:
            for records, answers in _groups(scored):
                columns = [[r.columns.get(column) for r in records] for column in inputs.values()]
                if schema.types[0] == pa.string():
                    columns[0] = [record.id for record in records]
                for values, kind in zip(columns, schema.types, strict=False):
                    if kind == pa.string():
                        values[:] = (v if v is None else as_text(v) for v in values)
                    elif pa.types.is_timestamp(kind):  # nanoseconds come as text
                        values[:] = (
                            pa.scalar(v).cast(kind) if type(v) is str else v for v in values
                        )
                columns += [[answer.get(key) for answer in answers] for key in layout.names]
                file.write_table(pa.table(columns, schema=schema))

    def _type_of(self, column: str, layout: Layout) -> Any:
        import pyarrow as pa

        kinds = frozenset(self._kinds[column])
        if column in layout.gauge.arrow_types:
            return layout.gauge.arrow_types[column]
        if kinds == {list}:
            return pa.list_(pa.string())
        if "long" in kinds and kinds <= {int, "long"}:
            return pa.int64()
        return pa.type_for_alias(_PLAIN_TYPES.get(kinds, "string"))


def _kind(value: Any) -> Any:
    """A value's type; `str` for one that only text can hold exactly."""
    kind = type(value)
    if kind is int and abs(value) >= 2**53:  # too long to share a column with floats
        return "long" if abs(value) < 2**63 else str
    if kind is list and not all(isinstance(part, str) for part in value):
        return str
    return kind


def _answer_types(labels: tuple[str, ...]) -> dict[str, Any]:
    import pyarrow as pa

    text, number, offset = pa.string(), pa.float64(), pa.int32()
    return {
        "stance": text,
        "frames": pa.list_(text),
        "probabilities": pa.struct([(label, number) for label in labels]),
        "evidence": pa.list_(
            pa.struct([("text", text), ("score", number), ("start", offset), ("end", offset)])
        ),
        "truncated": pa.bool_(),
        "error": pa.struct([("code", text), ("message", text)]),
    }


def _groups(scored: Scored) -> Iterator[tuple[list[Record], list[Answer]]]:
    records, answers, characters = [], [], 0
    for record, answer in scored:
        records.append(record)
        answers.append(answer)
        characters += len(record.item[1])
        if len(records) == _GROUP_ROWS or characters >= _GROUP_CHARS:
            yield records, answers
            records, answers, characters = [], [], 0
    if records:
        yield records, answers
