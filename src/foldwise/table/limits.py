"""What a table may hold. `docs/limits.md` lists the same figures."""

import math
import os
from pathlib import Path

from foldwise.errors import InputError

MEGABYTE, GIGABYTE = 10**6, 10**9

MAX_COLUMNS = 100_000
MAX_CELL_BYTES = 10 * MEGABYTE
MAX_ROW_BYTES = 64 * MEGABYTE
# Compressed input is refused if it passes both. Real tables expand 3 to 50 times.
MAX_EXPANSION, SUSPECT_BYTES = 300, 500 * MEGABYTE
# What a cell costs at the peak of a fit, besides its text: as read, as typed, and in the encodings of running folds.
BYTES_PER_CELL = 48
MEMORY_VARIABLE = "FOLDWISE_MEMORY_GB"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_columns(count: int, origin: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{origin} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Give fewer.")


def require_expansion(packed: int, unpacked: int, origin: str) -> None:
    if unpacked > max(SUSPECT_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{origin} expands to over {SUSPECT_BYTES // MEGABYTE} MB and {MAX_EXPANSION} times its size, which is "
            "the limit. If it is a real table, decompress it or save it as CSV."
        )


def require_memory(needed: float, what: str, cure: str = "Give fewer rows or columns") -> None:
    if needed > (allowed := _memory()):
        raise InputError(
            f"{what} would need about {needed / GIGABYTE:,.1f} GB of memory, and the limit is "
            f"{allowed / GIGABYTE:,.1f} GB. {cure}, or set {MEMORY_VARIABLE} to a higher limit."
        )


def _memory() -> float:
    """The user's limit, or else the machine's or the container's memory."""
    if given := os.environ.get(MEMORY_VARIABLE):
        if not given.replace(".", "", 1).isdecimal():
            raise InputError(f"{MEMORY_VARIABLE} is {given!r}. Give a number of gigabytes, such as 16.")
        return float(given) * GIGABYTE
    import psutil

    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if os.access(path, os.R_OK)]
    return min([psutil.virtual_memory().total, *(int(limit) if limit.isdecimal() else math.inf for limit in limits)])
