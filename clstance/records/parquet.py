"""Parquet, a few rows at a time."""

import io
from collections.abc import Iterator
from typing import Any

from clstance.errors import InputError
from clstance.records.types import Gauge, Row


def parquet_rows(file: io.BufferedIOBase, name: str, gauge: Gauge) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        # Without a buffer size, a whole row group is held in memory.
        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        gauge.fraction = lambda: number / max(table.metadata.num_rows, 1)
        gauge.arrow_types = {column.name: column.type for column in table.schema_arrow}
        gauge.typed = True
        names = table.schema_arrow.names
        for batch in table.iter_batches(1024, use_threads=False):
            for values in zip(*map(_values, batch.columns), strict=True):
                number += 1
                yield Row(f"{name}, row {number}", dict(zip(names, values, strict=True)))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from None


def _values(column: Any) -> list[Any]:
    """Python's times stop at microseconds, so finer ones travel as text."""
    import pyarrow as pa

    if not (pa.types.is_timestamp(column.type) and column.type.unit == "ns"):
        return column.to_pylist()
    try:
        return column.cast(pa.timestamp("us", column.type.tz)).to_pylist()
    except pa.ArrowInvalid:
        return column.cast(pa.string()).to_pylist()
