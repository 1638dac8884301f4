"""Arrays on the device. CuPy owns the bytes, and Numba's view of them adds the record types that CuPy lacks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike

from foldwise.engines.device import SIMULATED
from foldwise.engines.device.launching import cuda
from foldwise.errors import InputError
from foldwise.models.trees.search import Matrix, as_matrix
from foldwise.runtime.threads import checkpoint, spans

type DeviceArray = Any  # Numba's view of device memory; in the simulator, a NumPy array

# Features pass through the device in pieces of this size, so they never have to fit.
PIECE_BYTES = 128 << 20
# For the kernels' code and stacks.
_RESERVE_BYTES = 128 << 20


class _Zeros(np.ndarray):
    pass


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that takes no memory until `to_device` makes it there."""
    return np.broadcast_to(np.zeros((), dtype), shape).view(_Zeros)


def free_bytes() -> int:
    if SIMULATED:
        return psutil.virtual_memory().available
    import cupy

    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes() - _RESERVE_BYTES
    return max(0, min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def to_device[Plan](plan: Plan, job: str) -> Plan:
    """Put host arrays and `zeros`, alone or in nested tuples, on the device, if there is room for them all."""
    needed, free = _bytes(plan), free_bytes()
    if needed > free:
        raise InputError(
            f"{job} needs {needed / 1e6:,.1f} MB more of device memory, and {free / 1e6:,.1f} MB are free. "
            "Use fewer rows or columns, or set device to 'cpu'."
        )
    return _send(plan)


def _bytes(plan: object) -> int:
    if isinstance(plan, tuple):
        return sum(map(_bytes, plan))
    return plan.nbytes if isinstance(plan, np.ndarray) else 0


def _send(plan: Any) -> Any:
    if isinstance(plan, tuple):
        return getattr(plan, "_make", tuple)(map(_send, plan))
    if not isinstance(plan, np.ndarray):
        return plan
    array = _allocate(plan.shape, plan.dtype)
    if not isinstance(plan, _Zeros):
        write(array, plan)
    return array


def _allocate(shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
    if SIMULATED:
        return np.zeros(shape, dtype).view(np.recarray if dtype.names else np.ndarray)
    import cupy

    owner = cupy.zeros(max(1, math.prod(shape) * dtype.itemsize), np.uint8)
    interface = {"version": 3, "shape": shape, "typestr": dtype, "data": (owner.data.ptr, False)}
    return cuda.from_cuda_array_interface(interface, owner)


def write(array: DeviceArray, values: np.ndarray) -> None:
    if SIMULATED:
        array[...] = values
    elif values.size:
        array.copy_to_device(np.ascontiguousarray(values))


def read(array: DeviceArray) -> np.ndarray:
    """A copy on the host, once every earlier launch has finished."""
    return np.array(array) if SIMULATED else array.copy_to_host()


def pieces(features: np.ndarray) -> Iterator[tuple[int, int, Matrix]]:
    """The start, the stop and the values on the host of one run of rows after another."""
    for start, stop in spans(len(features), max(1, PIECE_BYTES // (features.shape[1] * features.itemsize))):
        piece = features[start:stop]
        yield start, stop, as_matrix(piece if piece.flags.forc else piece.copy("K"))
        checkpoint()
