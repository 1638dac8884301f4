"""How a fit's tasks share the work. The choice changes the time, and never the model.

- By rows: each task has a shard, and they meet two or three times for each split. Best for long tables.
- By columns: each task repeats the work on rows but counts and scans only its own columns, and they meet once for
  each split. Best for short, wide tables.
- By classes: each task grows whole trees for its own classes, and they meet twice in a round.
"""

from typing import NamedTuple

BY_ROWS, BY_COLUMNS, BY_CLASSES = range(3)

# Nanoseconds for one tree, measured on two cores that share no cache, where meeting costs the most.
_PER_ROW = 13
_PER_VALUE = 1
_PER_SCANNED_BIN = 11
_PER_SPLIT = 1500
_SHARDED_SPLIT = 7000
_MEETING = 1000
_ROUND_IN_PYTHON = 30_000
# Above this, a copy of the rows for each task would cost memory and win little.
_MAX_ROWS_BY_CLASSES = 250_000


class Sharing(NamedTuple):
    kind: int
    tasks: int

    def split_by(self, kind: int) -> int:
        """Into how many parts the rows, columns or classes are divided."""
        return self.tasks if kind == self.kind else 1

    @property
    def scanners(self) -> int:
        """The tasks that share one node's columns."""
        return 1 if self.kind == BY_CLASSES else self.tasks


def choose_sharing(rows: int, columns: int, group_bins: list[int], leaves: int, outputs: int, threads: int) -> Sharing:
    on_rows = rows * _PER_ROW + leaves * _PER_SPLIT
    counting, scanning = rows * columns * _PER_VALUE, leaves * sum(group_bins) * _PER_SCANNED_BIN
    alone, groups = on_rows + counting + scanning, len(group_bins)
    times = {Sharing(BY_ROWS, 1): float(alone)}
    for tasks in range(2, threads + 1):
        times[Sharing(BY_ROWS, tasks)] = 1.1 * alone / tasks + leaves * (_SHARDED_SPLIT + tasks * _MEETING)
        if tasks <= groups:
            busiest = -(-groups // tasks) / groups
            on_columns = counting * busiest + scanning * max(busiest, max(group_bins) / sum(group_bins))
            times[Sharing(BY_COLUMNS, tasks)] = on_rows + on_columns + leaves * tasks * _MEETING
        if tasks <= outputs and rows <= _MAX_ROWS_BY_CLASSES:
            times[Sharing(BY_CLASSES, tasks)] = (alone * -(-outputs // tasks) + _ROUND_IN_PYTHON) / outputs
    return min(times, key=times.__getitem__)
