"""X in blocks of rows, and how its cells are read. A dense block is converted, so any type meets one kernel."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.errors import InputError
from foldwise.runtime.csr import CsrRows, checked_rows, even_spans
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get
from foldwise.runtime.threads import checkpoint, spans

type RowBlock = np.ndarray | CsrRows

LARGEST = float(np.finfo(np.float64).max)
_BLOCK_CELLS = 1 << 17
_TASK_CELLS = 1 << 18
_MOST_TASKS = 16
CHECKED_CELLS = 2048  # are checked at a time, while they are in the cache
AMOUNT, FLAG, NORMAL = range(3)


class BlockedRows(NamedTuple):
    source: RowBlock
    rows: int
    columns: int

    @property
    def cells(self) -> int:
        """A sparse cell counts for more, since it is reached through an index."""
        return 4 * len(self.source.values) if isinstance(self.source, CsrRows) else self.source.size

    def tasks(self, work: int, overhead: int = 0) -> list[tuple[int, int]]:
        """Runs of rows to share among threads, whatever their number. Each run adds `overhead` cells of work."""
        count = min(1 << max(work // (_TASK_CELLS + 16 * overhead), 1).bit_length() - 1, _MOST_TASKS)
        if isinstance(self.source, CsrRows):
            return even_spans(self.source.starts, count)
        return spans(self.rows, -(-self.rows // count))

    def blocks(
        self, span: tuple[int, int], width: int = 1, dtype: type[np.number] = np.float64
    ) -> Iterator[tuple[slice, RowBlock]]:
        """Each block's rows, and the block. A row is taken to fill at least `width` cells."""
        is_sparse = isinstance(self.source, CsrRows)
        size = max(8, _BLOCK_CELLS // max(width, self.cells // self.rows // (16 if is_sparse else 1)))
        for first in range(*span, size):
            checkpoint()
            rows = slice(first, min(first + size, span[1]))
            if isinstance(self.source, CsrRows):
                yield rows, self.source._replace(starts=self.source.starts[first : rows.stop + 1])
                continue
            block = self.source[rows]
            if dtype is np.int64 and block.dtype.kind == "f":
                require_within(block, 0, 2.0**62)
            yield rows, as_input(block, dtype)


def blocked_rows(features: np.ndarray | SparseMatrix, threads: int) -> BlockedRows:
    return BlockedRows(
        features if isinstance(features, np.ndarray) else checked_rows(features, threads), *features.shape
    )


def require_within(block: RowBlock, least: float, most: float) -> None:
    values = block.values[block.starts[0] : block.starts[-1]] if isinstance(block, CsrRows) else block
    if not np.isfinite(values).all():
        raise InputError("X contains NaN or infinity. Impute those values, or leave their rows out.")
    if values.size and values.min() < least:
        raise InputError("Negative values in data: X must hold counts, flags or category numbers, from 0 up.")
    if values.size and float(values.max()) > most:
        raise InputError(f"X holds {values.max()}, and the most that this model takes is {most:g}. Recode it.")


class CellRule(NamedTuple):
    """How a cell enters the likelihood, and the range that it must lie in.

    An AMOUNT counts as it is, a FLAG as whether it exceeds `threshold`, and a NORMAL by its squared distance.
    """

    kind: int
    threshold: float = 0.0
    least: float = -LARGEST
    most: float = LARGEST


COUNTS = CellRule(AMOUNT, least=0.0)
ANY_AMOUNT = CellRule(AMOUNT)
MEASUREMENTS = CellRule(NORMAL)


def flags(threshold: float | None) -> CellRule:
    return CellRule(AMOUNT, least=0.0, most=1.0) if threshold is None else CellRule(FLAG, float(threshold))


@kernel(inline=True)
def is_in_range(rule: CellRule, values: np.ndarray, start: int, stop: int) -> bool:
    valid = 0
    for cell in range(start, stop):
        valid += (get(values, cell) >= rule.least) & (get(values, cell) <= rule.most)
    return valid == stop - start
