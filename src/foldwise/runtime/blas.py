"""Keeping BLAS to one thread, so that it neither fights the pool for cores nor rounds by its own thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import LibController


@cache
def _libraries() -> list["LibController"]:
    import scipy.linalg  # noqa: F401  (SciPy brings its own BLAS, which must be loaded to be found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: "LibController", count: int) -> None:
    """threadpoolctl ignores all threads but the first that sets OpenBLAS's count, and any of ours may be the holder."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


class _Limit:
    """The setting belongs to the process: the first holder makes it and the last one undoes it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._before: list[tuple[LibController, int]] = []

    def take(self) -> None:
        with self._lock:
            if not self._holders:
                self._before = [(library, library.num_threads) for library in _libraries()]
                for library, _ in self._before:
                    _set_threads(library, 1)
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for library, count in self._before:
                    _set_threads(library, count)


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forget)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A block or a decorator. Blocks may nest, and overlap on several threads."""
    _limit.take()
    try:
        yield
    finally:
        _limit.release()
