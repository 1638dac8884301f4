"""The time and peak memory of one call, or of one command in a process of its own."""

import ctypes
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from foldwise import InputError

REPEAT_SECONDS, MOST_REPEATS, WATCH_SECONDS = 0.05, 100, 0.005
_REFUSED = 2  # the exit code

Operation = Callable[[], Any]


@dataclass(frozen=True)
class Measure:
    seconds: float
    megabytes: float
    loss: float | None


@dataclass(frozen=True)
class Finished:
    peak: int  # of a whole process


@dataclass(frozen=True)
class Tested:
    loss: float
    spared: float = 0.0  # seconds of work that was left out, because it would repeat what was done


def measure(operation: Operation) -> Measure:
    """A quick operation is repeated, unwatched, for its median time."""
    process, over, peaks = psutil.Process(), threading.Event(), list[int]()
    if sys.platform == "linux":  # what the allocator kept from earlier calls would hide this one's needs
        ctypes.CDLL(None).malloc_trim(0)
    before = process.memory_info().rss
    (watch := threading.Thread(target=lambda: peaks.append(_peak_until(process, over.is_set)))).start()
    try:
        first, result = _timed(operation)
    finally:
        over.set()
        watch.join()
    times = [first]
    while sum(times) < REPEAT_SECONDS and len(times) < MOST_REPEATS:
        times.append(_timed(operation)[0])
    peak = result.peak if isinstance(result, Finished) else max(peaks[0] - before, 0)
    return Measure(median(times), peak / 1e6, result.loss if isinstance(result, Tested) else None)


def command(folder: Path, line: str, is_ready: Callable[[], bool] = lambda: False) -> Finished:
    """Run `foldwise` until it ends or `is_ready`."""
    with (folder / "log").open("w") as log:
        process = psutil.Popen([sys.executable, "-m", "foldwise", *line.split()], cwd=folder, stdout=log, stderr=log)
        try:
            peak, code = _peak_until(process, lambda: process.poll() is not None or is_ready()), process.poll()
        finally:
            if process.poll() is None:
                process.kill()
                process.wait()
    if code:
        raise (InputError if code == _REFUSED else subprocess.SubprocessError)((folder / "log").read_text("utf-8"))
    return Finished(peak)


def serve_until_healthy(folder: Path, line: str) -> Finished:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]

    def is_healthy() -> bool:
        with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    return command(folder, f"{line} --port {port}", is_healthy)


def _timed(operation: Operation) -> tuple[float, Any]:
    began = time.perf_counter()
    result = operation()
    return time.perf_counter() - began + (result.spared if isinstance(result, Tested) else 0), result


def _peak_until(process: psutil.Process, is_over: Callable[[], bool]) -> int:
    peak = 0
    while not is_over():
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(WATCH_SECONDS)
    return peak
