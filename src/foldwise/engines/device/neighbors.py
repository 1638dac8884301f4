"""A neighbour index whose searches run on the device."""

import math

import numpy as np

from foldwise.engines.device import scan
from foldwise.engines.device.launching import resident_blocks, using_device
from foldwise.engines.device.memory import read, to_device, zeros
from foldwise.engines.device.scan import PANEL, QUERIES_PER_BLOCK, STAGE, DevicePoints, Shortlists
from foldwise.errors import InputError
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.runtime.threads import checkpoint, spans

_JOB = "The neighbour search"
_CENTRE_FROM_ROWS = 1000
_LIST_CELLS = 1 << 24
# Each part finds its own k nearest, which pays only among many more rows than that.
_PART_ROWS_PER_NEIGHBOR = 64
_GOLDEN = (5**0.5 - 1) / 2


def check_searchable(power: float, recall: float | None) -> None:
    if power not in (1, 2, np.inf):
        raise InputError(f"device='cuda' has no Minkowski distance with p={power}. Use 1, 2 or inf, or device='cpu'.")
    if recall is not None and recall < 1:
        raise InputError(f"device='cuda' searches exactly, and has no recall={recall}. Leave it out, or use 'cpu'.")


def on_device(index: NeighborIndex) -> "DeviceIndex":
    """The same rows. They are sent at the first search, and stay for as long as the result lives."""
    check_searchable(index.power, None)
    if index.clusters is not None:
        raise InputError("device='cuda' searches exactly, and this index was built for a recall. Use device='cpu'.")
    return DeviceIndex(index.rows, index.power, index.is_cosine)


class DeviceIndex(NeighborIndex):
    def _nearest(self, queries: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        reduced, rows = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
        with using_device():
            for start, stop in spans(len(queries), max(1, _LIST_CELLS // count)):
                reduced[start:stop], rows[start:stop] = self._search(queries[start:stop], count)
                checkpoint()
        return reduced, rows

    def _search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = self.points.shape
        centre = self._once("centre", lambda: _centre(self.points))
        points = self._once("sent", lambda: _send(self.points, rows, _scattering_step(rows), centre))
        blocks, cells = -(-len(queries) // QUERIES_PER_BLOCK), len(queries) * count
        parts = min(resident_blocks() // blocks, rows // (_PART_ROWS_PER_NEIGHBOR * count), _LIST_CELLS // cells) or 1
        asked = _send(queries, blocks * QUERIES_PER_BLOCK, 1, centre)
        bars = zeros((parts, blocks * QUERIES_PER_BLOCK), np.float32)
        lists = to_device(
            Shortlists(zeros(parts * cells, np.float64), zeros(parts * cells, np.int64), bars, count), _JOB
        )
        scan.open_lists.over(parts * cells, lists, len(queries))()
        scan.scanner(float(self.power), columns * PANEL <= STAGE).bind(blocks * parts, points, asked, lists)()
        scan.merge_lists.over(len(queries), lists, len(queries))()
        return read(lists.reduced[:cells]).reshape(-1, count), read(lists.rows[:cells]).reshape(-1, count)


def _centre(rows: np.ndarray) -> np.ndarray:
    """Near most rows, where float32 is finest. It changes the time, and never the answer."""
    sample = np.sort(rows[:: max(1, len(rows) // _CENTRE_FROM_ROWS)], axis=0)
    return sample[len(sample) // 2].astype(np.float64)


def _scattering_step(rows: int) -> int:
    """Visits every row once, far from the last. In a sorted table's own order, most rows would beat the k-th so far."""
    step = int(rows * _GOLDEN) or 1
    while math.gcd(step, rows) > 1:
        step += 1
    return step


def _send(rows: np.ndarray, padded_rows: int, step: int, centre: np.ndarray) -> DevicePoints:
    rough = zeros(-(-padded_rows // PANEL) * PANEL * rows.shape[1], np.float32)
    points, sent_centre = to_device((DevicePoints(rows, rough, step), centre), _JOB)
    scan.fill_rough.over(len(rows), points, sent_centre)()
    return points
