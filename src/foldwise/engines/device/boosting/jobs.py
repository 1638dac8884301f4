"""Listing jobs, and dividing their rows between blocks."""

from typing import Any

from foldwise.engines.device import SIMULATED
from foldwise.engines.device.binning import count_below
from foldwise.engines.device.boosting.state import Jobs
from foldwise.engines.device.launching import device_function

# Fewer rows would not repay clearing and flushing a block's histogram.
_LEAST_SHARE = 8 if SIMULATED else 2048


@device_function
def add_job(jobs: Jobs, nodes: Any, ranges: Any, node: int, is_passenger: int) -> None:
    start, stop, count = ranges[0, node, 2 * is_passenger], ranges[0, node, 2 * is_passenger + 1], jobs.count[0]
    if start < stop:
        job = jobs.parts[count]
        job.node, job.is_passenger, job.side, job.start = node, is_passenger, nodes[node].depth & 1, start
        jobs.ends[count + 1] = jobs.ends[count] + stop - start
        jobs.count[0] = count + 1


@device_function
def share_of(jobs: Jobs, block: int, blocks: int) -> tuple[int, int, int, int]:
    """The first and the stop of a block's jobs, and of its rows among those of all the jobs."""
    ends, total = jobs.ends[: jobs.count[0] + 1], jobs.ends[jobs.count[0]]
    size = max((total + blocks - 1) // blocks, _LEAST_SHARE)
    low, high = min(block * size, total), min(block * size + size, total)
    return count_below(ends, low + 1) - 1, count_below(ends, high), low, high


@device_function
def piece_of(jobs: Jobs, index: int, low: int, high: int) -> tuple[int, int]:
    """Where in `order` a share's rows of one job are."""
    shift = jobs.parts[index].start - jobs.ends[index]
    return max(low, jobs.ends[index]) + shift, min(high, jobs.ends[index + 1]) + shift
