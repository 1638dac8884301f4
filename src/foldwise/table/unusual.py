"""Moved."""

from foldwise.table.schema import RowReader

unusual_values = RowReader.unusual_values  # SHIM: call `reader.unusual_values(cells, reading)`, and delete this file
