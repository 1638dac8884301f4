"""Timing and memory, by one method for every engine."""

import multiprocessing
import re
import threading
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import psutil

OURS = "foldwise"
MAX_REPEATS = 9
# Lets the last runner's threads stop spinning before the next is timed.
PAUSE_SECONDS = 0.03


def entrants(runners: dict[str, Any], options: Namespace) -> dict[str, Any]:
    return {name: runner for name, runner in runners.items() if name == OURS or re.search(options.peers or "", name)}


def race(runners: dict[str, Callable[[], Any]], seconds: float) -> tuple[dict[str, float], dict[str, Any]]:
    """Run all in turn, again and again until `seconds` have passed; give median times and last results."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    results = {}
    began = time.perf_counter()
    for _ in range(MAX_REPEATS):
        for name, runner in runners.items():
            results.pop(name, None)
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            results[name] = runner()
            times[name].append(time.perf_counter() - start)
        if time.perf_counter() - began > seconds:
            break
    return {name: median(taken) for name, taken in times.items()}, results


def fastest_peer(times: dict[str, float]) -> tuple[str, float]:
    """Its name, and its time over ours."""
    name = min((name for name in times if name != OURS), key=times.__getitem__)
    return name, times[name] / times[OURS]


def peak_megabytes(prepare: Callable[[], Callable[[], Any]]) -> float:
    """How far resident memory rises while the function that `prepare` gives runs, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watch_memory, prepare).result()


def _watch_memory(prepare: Callable[[], Callable[[], Any]]) -> float:
    runner, process = prepare(), psutil.Process()
    before = peak = process.memory_info().rss
    thread = threading.Thread(target=runner)
    thread.start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    return (peak - before) / 1e6
