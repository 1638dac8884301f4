"""A table as bytes on the device. Its edges come from the CPU's code, which reads only a sample of the rows."""

import numpy as np

from foldwise.engines.device.launching import DeviceKernel, cuda, using_device
from foldwise.engines.device.memory import pieces, read, to_device, zeros
from foldwise.engines.device.porting import portable
from foldwise.engines.trees import binning
from foldwise.engines.trees.binning import BinnedTable
from foldwise.models.trees import nodes
from foldwise.models.trees.search import BINS, BLOCK, Matrix, as_matrix

count_below = portable(nodes.count_below)


def bin_table(
    features: np.ndarray,
    categorical: np.ndarray,
    *,
    is_validation: np.ndarray | None = None,
    max_bins: int = BINS - 1,
    seed: int = 0,
    threads: int = 1,
    levels: np.ndarray | None = None,
) -> BinnedTable:
    """As the CPU's `bin_table`, with the result's `columns` on the device."""
    rows, columns = features.shape
    is_validation = np.zeros(rows, bool) if is_validation is None else is_validation
    training = np.flatnonzero(~is_validation)
    sample = binning.sample_rows(training, seed)
    bins = binning.bin_table(features[sample], categorical, max_bins=max_bins, threads=threads, levels=levels).bins
    with using_device():
        table = BinnedTable(
            bins, to_device(zeros((columns, -(-rows // BLOCK) * BLOCK), np.uint8), "Binning"), is_validation
        )
        has_unseen = _fill(features, np.arange(columns), table)
        missed = np.flatnonzero(has_unseen & ~(bins.categorical & (levels is not None)))
        if len(missed) and len(sample) < len(training):
            binning.find_bins(as_matrix(features), training, missed, max_bins, bins, threads)
            _fill(features[:, missed], missed, table)
    return table


def _fill(features: np.ndarray, columns: np.ndarray, table: BinnedTable) -> np.ndarray:
    """Bin `features` into these columns. Say which have levels, and a training value that is none of them."""
    bins = table.bins
    description = to_device((columns, bins.categorical, bins.edges, bins.levels), "Binning")
    has_unseen = to_device(zeros(len(bins.counts), bool), "Binning")
    for start, stop, matrix in pieces(features):
        piece = to_device((matrix, table.is_validation[start:stop]), "Binning")
        _bin_rows.over(stop - start, *piece, *description, table.columns, start, has_unseen)()
    return read(has_unseen)


@DeviceKernel
def _bin_rows(
    matrix: Matrix,
    is_validation: np.ndarray,
    columns: np.ndarray,
    categorical: np.ndarray,
    edges: np.ndarray,
    levels: np.ndarray,
    binned: np.ndarray,
    start: int,
    has_unseen: np.ndarray,
) -> None:
    for row in range(cuda.grid(1), len(is_validation), cuda.gridsize(1)):
        for index in range(len(columns)):
            column, value = (
                columns[index],
                np.float64(matrix.values[row * matrix.row_step + index * matrix.column_step]),
            )
            found = count_below(levels[column] if categorical[column] else edges[column], value)
            is_unseen = value == value and levels[column, found] != value
            binned[column, start + row] = 0 if value != value or (is_unseen and categorical[column]) else found + 1
            # A numeric column with many values has no levels, and a category may have shown none in the sample.
            if is_unseen and not is_validation[row] and (categorical[column] or levels[column, 0] == levels[column, 0]):
                has_unseen[column] = True
