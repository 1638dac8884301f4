"""How a fit's tasks share the work. The choice changes the time, and never the model.

- By rows (data-parallel): each task has a shard, with two or three barriers for each split. Best for long tables.
- By columns (feature-parallel): each task repeats the work on rows but builds and scans only its own columns'
  histograms, with one barrier for each split. Best for short, wide tables.
- By classes: each task grows whole trees for its own classes, with two barriers in a round.
"""

from typing import NamedTuple

from foldwise.engines.trees.boosting.state import Phase, phase_set

BY_ROWS, BY_COLUMNS, BY_CLASSES = range(3)
# The phases whose results other tasks read, or whose input they overwrite.
_BARRIERS = {
    BY_ROWS: phase_set(Phase.GRADIENTS, Phase.START_TREE, Phase.SUM_LEAVES, Phase.UPDATE_SCORES)
    | phase_set(Phase.BUILD_HISTOGRAMS, Phase.FIND_SPLITS, Phase.PARTITION),
    BY_COLUMNS: phase_set(Phase.FIND_SPLITS),
    BY_CLASSES: phase_set(Phase.GRADIENTS),
}

# Nanoseconds for one tree, measured on two cores that share no cache, where a barrier costs the most.
_PER_ROW = 13
_PER_VALUE = 1
_PER_SCANNED_BIN = 11
_PER_SPLIT = 1500
_SHARDED_SPLIT = 7000
_PER_BARRIER = 1000
_ROUND_IN_PYTHON = 30_000
# Above this, a copy of the rows for each task would cost memory and win little.
_MAX_ROWS_BY_CLASSES = 250_000


class Parallelism(NamedTuple):
    kind: int
    tasks: int

    def split_by(self, kind: int) -> int:
        """Into how many parts the rows, columns or classes are divided."""
        return self.tasks if kind == self.kind else 1

    @property
    def scanners(self) -> int:
        """The tasks that share one node's columns."""
        return 1 if self.kind == BY_CLASSES else self.tasks

    @property
    def barriers(self) -> int:
        return _BARRIERS[self.kind] if self.tasks > 1 else 0


def choose_parallelism(
    rows: int, columns: int, group_bins: list[int], leaves: int, outputs: int, threads: int
) -> Parallelism:
    on_rows = rows * _PER_ROW + leaves * _PER_SPLIT
    counting, scanning = rows * columns * _PER_VALUE, leaves * sum(group_bins) * _PER_SCANNED_BIN
    alone, groups = on_rows + counting + scanning, len(group_bins)
    times = {Parallelism(BY_ROWS, 1): float(alone)}
    for tasks in range(2, threads + 1):
        times[Parallelism(BY_ROWS, tasks)] = 1.1 * alone / tasks + leaves * (_SHARDED_SPLIT + tasks * _PER_BARRIER)
        if tasks <= groups:
            busiest = -(-groups // tasks) / groups
            on_columns = counting * busiest + scanning * max(busiest, max(group_bins) / sum(group_bins))
            times[Parallelism(BY_COLUMNS, tasks)] = on_rows + on_columns + leaves * tasks * _PER_BARRIER
        if tasks <= outputs and rows <= _MAX_ROWS_BY_CLASSES:
            times[Parallelism(BY_CLASSES, tasks)] = (alone * -(-outputs // tasks) + _ROUND_IN_PYTHON) / outputs
    return min(times, key=times.__getitem__)
