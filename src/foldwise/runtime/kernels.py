"""The one decorator for compiled code."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numba
import numpy as np
from numba.core import event
from numpy.typing import ArrayLike, DTypeLike

from foldwise.annotations import Kernel
from foldwise.runtime.cache import KernelCache
from foldwise.runtime.linking import LinkOnlyCompiler


def kernel(function: Callable[..., object] | None = None, *, inner: bool = False, inline: bool = False) -> Kernel:
    """Compile `function` on first use.

    A plain kernel is called from Python, releases the GIL and is cached on disk. An `inner` one is called only by
    other kernels, which spares it the wrappers that take most of a small function's compile time; `inline` also merges
    it into its callers.

    Kernels cannot allocate, and so count no references, which threads would fight over. They check no bounds unless
    NUMBA_BOUNDSCHECK is set, and use strict floating point, so NaN tests hold and results repeat.
    """
    if function is None:
        return partial(kernel, inner=inner, inline=inline)
    options = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    if inner or inline:
        return numba.njit(
            function, no_cpython_wrapper=True, forceinline=inline, pipeline_class=LinkOnlyCompiler, **options
        )
    dispatcher = numba.njit(function, nogil=True, **options)
    if function.__module__.startswith(("foldwise.engines.", "foldwise.models.", "foldwise.runtime.")):
        dispatcher._cache = KernelCache(function.__module__.split(".", 1)[1], function.__name__)
    return dispatcher


def as_input(array: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """A read-only, aligned, C-ordered view (or copy), so that a kernel sees one signature whatever it is given."""
    view = np.asarray(array, dtype=dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


class _FirstCompile(event.Listener):
    def __init__(self, callback: Callable[[], object]) -> None:
        self._pending = [callback]

    def on_start(self, _: event.Event) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def on_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Call back once if a kernel has to be compiled inside the block."""
    with event.install_listener("numba:compile", _FirstCompile(callback)):
        yield
