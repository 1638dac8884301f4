"""Moved."""

from foldwise.table.sources import is_dask_frame as is_dask_frame  # forward
from foldwise.table.sources import is_folder as is_folder  # forward
