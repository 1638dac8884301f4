"""The one thread pool. Callers work too and never wait for a free thread, so calls can nest and overlap."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from numbers import Integral
from typing import Protocol

from foldwise.errors import InputError

MAX_THREADS = 256


class Signal(Protocol):
    def is_set(self) -> bool: ...


# One signal for each enclosing `stopping` block; any of them being set stops the task.
_stops: ContextVar[tuple[Signal, ...]] = ContextVar("stops", default=())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="foldwise")


@cache
def _allowed_cores() -> int:
    from joblib import cpu_count

    # joblib counts the affinity mask and a container's quota, and gives its workers their share in OMP_NUM_THREADS.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), int(share)) if share.isdecimal() and int(share) > 0 else cpu_count()


def _forget_parent() -> None:
    _pool.cache_clear()
    _allowed_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def thread_count(requested: int | None) -> int:
    """None or -1 is every core that we are allowed, -2 all but one, and so on."""
    if requested is None:
        requested = -1
    if not isinstance(requested, Integral) or requested == 0:
        raise InputError(f"The thread count is {requested!r}. Give a positive whole number, or -1 for every core.")
    return min(int(requested) if requested > 0 else max(1, _allowed_cores() + 1 + int(requested)), MAX_THREADS)


def checkpoint() -> None:
    """Leave a task whose siblings failed or were interrupted. Engines call this between kernels."""
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError


@contextmanager
def stopping(signal: Signal) -> Iterator[None]:
    """Once the signal is set, checkpoints in the block and in its tasks raise `CancelledError`."""
    token = _stops.set((*_stops.get(), signal))
    try:
        yield
    finally:
        _stops.reset(token)


@contextmanager
def helpers(function: Callable[[int], object], count: int) -> Iterator[None]:
    """Offer `function(1)` to `function(count)` to the pool while the block runs; those not begun by its end never run.

    The first error, the block's or a helper's, stops the others at their next checkpoint and is raised here.
    """
    stop = threading.Event()
    errors: list[BaseException] = []

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop.set()

    def assist(member: int) -> None:
        try:
            function(member)
        except BaseException as error:
            fail(error)

    futures = []
    try:
        with stopping(stop):
            for member in range(1, count + 1):
                futures.append(_pool().submit(copy_context().run, assist, member))
            yield
    except BaseException as error:
        fail(error)
    for future in futures:
        while not future.cancel() and not future.done():
            try:
                future.result(timeout=0.1)  # Windows delivers Ctrl-C only between waits.
            except TimeoutError:
                continue
            except BaseException as error:
                fail(error)
                raise
    if errors:
        raise errors[0]


def map_tasks[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """`function` of each item, in order, on up to `threads` threads."""
    tasks = list(items)
    results: dict[int, Result] = {}
    pending = iter(range(len(tasks)))
    lock = threading.Lock()

    def drain(_: int) -> None:
        while True:
            with lock:
                index = next(pending, None)
            if index is None:
                return
            checkpoint()
            results[index] = function(tasks[index])

    if min(threads, len(tasks)) <= 1:
        drain(0)
    else:
        with helpers(drain, min(threads, len(tasks)) - 1):
            drain(0)
    return [results[index] for index in range(len(tasks))]


def share_threads[Item, Result](
    function: Callable[[Item, int], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function(item, its threads)` for each item. Items of a last, partial wave share the threads left idle."""
    last_wave = len(items) % threads
    shares = [1] * (len(items) - last_wave) + [threads // max(last_wave, 1)] * last_wave
    return map_tasks(lambda task: function(*task), zip(items, shares, strict=True), threads)


def spans(count: int, size: int) -> list[tuple[int, int]]:
    """Consecutive (start, stop) pairs that cover `count` things, `size` at a time."""
    return [(start, min(start + size, count)) for start in range(0, count, size)]
