"""Moved."""

from foldwise.table.schema import Lines as Lines  # forward
