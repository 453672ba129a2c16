"""Users' files as records, streamed. Nothing here imports torch.

`read_rows` turns any supported file into rows of named cells, `to_records` finds the texts and
labels in such rows, and `read_records` does both.
"""

from clstance.records.reader import read_records, to_records
from clstance.records.sources import read_rows
from clstance.records.types import Gauge, ReadOptions, Record, Row

__all__ = ["Gauge", "ReadOptions", "Record", "Row", "read_records", "read_rows", "to_records"]
