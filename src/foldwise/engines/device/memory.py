"""Arrays on the device. CuPy owns the bytes, and Numba's view of them adds the record types that CuPy lacks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

from foldwise.engines.device import SIMULATED
from foldwise.engines.device.launching import cuda
from foldwise.errors import InputError
from foldwise.models.trees.search import Matrix, as_matrix
from foldwise.runtime.threads import checkpoint, spans

# Features pass through the device in pieces of this size, so they never have to fit.
PIECE_BYTES = 128 << 20
# For the kernels' code and stacks.
_RESERVE_BYTES = 128 << 20


class Zeros:
    """An array that is yet to be made."""

    def __init__(self, shape: int | tuple[int, ...], dtype: Any) -> None:
        self.shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        self.dtype = np.dtype(dtype)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize


def free_bytes() -> int:
    if SIMULATED:
        return psutil.virtual_memory().available
    import cupy

    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes() - _RESERVE_BYTES
    return max(0, min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def place(plan: Any, job: str) -> Any:
    """Put host arrays and `Zeros`, alone or in nested tuples, on the device, if there is room for them all."""
    needed, free = _bytes(plan), free_bytes()
    if needed > free:
        raise InputError(
            f"{job} needs {needed / 1e6:,.1f} MB more of device memory, and {free / 1e6:,.1f} MB are free. "
            "Use fewer rows or columns, or set device to 'cpu'."
        )
    return _place(plan)


def _bytes(plan: Any) -> int:
    if isinstance(plan, tuple):
        return sum(map(_bytes, plan))
    return plan.nbytes if isinstance(plan, Zeros | np.ndarray) else 0


def _place(plan: Any) -> Any:
    if isinstance(plan, tuple):
        return getattr(plan, "_make", tuple)(map(_place, plan))
    if not isinstance(plan, Zeros | np.ndarray):
        return plan
    array = _zeros(plan.shape, plan.dtype)
    if isinstance(plan, np.ndarray):
        write(array, plan)
    return array


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if SIMULATED:
        return np.zeros(shape, dtype).view(np.recarray if dtype.names else np.ndarray)
    import cupy

    owner = cupy.zeros(max(1, math.prod(shape) * dtype.itemsize), np.uint8)
    interface = {"version": 3, "shape": shape, "typestr": dtype, "data": (owner.data.ptr, False)}
    return cuda.from_cuda_array_interface(interface, owner)


def write(array: Any, values: np.ndarray) -> None:
    if SIMULATED:
        array[...] = values
    elif values.size:
        array.copy_to_device(np.ascontiguousarray(values))


def read(array: Any) -> np.ndarray:
    """A copy on the host, once every earlier launch has finished."""
    return np.array(array) if SIMULATED else array.copy_to_host()


def pieces(features: np.ndarray) -> Iterator[tuple[int, int, Matrix]]:
    """The start, the stop and the values on the host of one run of rows after another."""
    for start, stop in spans(len(features), max(1, PIECE_BYTES // (features.shape[1] * features.itemsize))):
        piece = features[start:stop]
        yield start, stop, as_matrix(piece if piece.flags.forc else piece.copy("K"))
        checkpoint()
