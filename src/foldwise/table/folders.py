"""Tables that come in pieces: a folder of Parquet files, or a Dask data frame."""

import glob
import os
import sys
from pathlib import Path
from typing import Any

from foldwise.errors import InputError

_OTHER_SUFFIXES = (".pq", ".parq")


def is_folder(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and os.path.isdir(os.path.expanduser(data))  # noqa: PTH111, PTH112


def is_dask_frame(data: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame)


def files_pattern(given: str | os.PathLike[str]) -> str:
    """A glob for a folder's Parquet files. Writers keep their own records under names that start with _ or a dot."""
    folder, shown = Path(given).expanduser(), os.fspath(given)
    entries = sorted(folder.glob("[!_.]*"))
    for entry in entries:
        if entry.is_dir() and any(entry.rglob("*.parquet")):
            raise InputError(
                f"{shown!r} has Parquet files in a subfolder, {entry.name!r}, whose name may stand for a column. "
                "Give one flat folder, a glob, or the data frame that dask.dataframe.read_parquet makes of it."
            )
        if entry.suffix.lower() in (".parquet", *_OTHER_SUFFIXES) and entry.suffix != ".parquet":
            raise InputError(f"{entry.name!r} in {shown!r} would be left out. End its name with .parquet, or move it.")
    if not any(entry.suffix == ".parquet" for entry in entries):
        raise InputError(f"Cannot read {shown!r}: it is a directory with no .parquet file. Name a file, or a glob.")
    return str(Path(glob.escape(str(folder))) / "[!_]*.parquet")
