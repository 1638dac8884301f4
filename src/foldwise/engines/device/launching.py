"""The one import of `cuda`, and the decorators for code that knows about threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType

from numba import cuda

from foldwise.annotations import Kernel
from foldwise.engines.device import SIMULATED, require_device
from foldwise.engines.device.primitives import round_strictly

# The simulator starts a Python thread for each of these.
THREADS = 4 if SIMULATED else 256
# For kernels whose threads need so many registers that one block of THREADS would fill a processor.
FEW_THREADS = 4 if SIMULATED else 64
_SIMULATED_BLOCKS = 2
_BLOCKS_PER_PROCESSOR = 4
_turn = threading.RLock()


def device_function(function: Callable[..., object]) -> Kernel:
    return cuda.jit(function, device=True, **({} if SIMULATED else {"forceinline": True}))


class DeviceKernel:
    """A kernel that is compiled on first use. It rounds as the CPU does."""

    def __init__(self, function: Callable[..., None], threads: int = THREADS) -> None:
        body = device_function(function)

        # In one tuple, arrays reach a simulated kernel unwrapped, as the CPU's functions need them.
        def simulated(arguments: tuple[object, ...]) -> None:
            body(*arguments)

        def entry(arguments: tuple[object, ...]) -> None:
            round_strictly()
            body(*arguments)

        self.name = entry.__name__ = entry.__qualname__ = function.__name__
        self.threads = threads
        # It gets only as many registers as let all `resident_blocks` run at once.
        self.bounds = (threads, _BLOCKS_PER_PROCESSOR)
        if SIMULATED:
            # The simulator replaces `cuda` in the launched function's globals, for the whole launch.
            self.dispatcher = cuda.jit(
                FunctionType(simulated.__code__, function.__globals__, closure=simulated.__closure__)
            )
        else:
            # Optimising at link time would fuse products and sums after all.
            self.dispatcher = cuda.jit(entry, lto=False, launch_bounds=self.bounds)

    def bind(self, blocks: int, *arguments: object) -> Callable[[], None]:
        """A launch that can be repeated without working out the arguments' types again."""
        return partial(self.dispatcher.specialize(arguments)[blocks, self.threads], arguments)

    def over(self, count: int, *arguments: object) -> Callable[[], None]:
        """The same, for a kernel whose threads stride over `count` things."""
        return self.bind(max(1, min(-(-count // self.threads), 4 * resident_blocks())), *arguments)


@cache
def resident_blocks() -> int:
    """Enough blocks to fill the device."""
    return _SIMULATED_BLOCKS if SIMULATED else _BLOCKS_PER_PROCESSOR * cuda.get_current_device().MULTIPROCESSOR_COUNT


@contextmanager
def using_device() -> Iterator[None]:
    """Threads take turns at the first visible device, so that free memory stays free once it has been checked."""
    require_device()
    with _turn:
        if SIMULATED:
            yield
            return
        import cupy

        # Planning kernels have one block on purpose.
        warns, cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
        try:
            # Numba launches on the null stream, so CuPy must clear memory there too.
            with cupy.cuda.Device(0), cupy.cuda.Stream.null:
                yield
        finally:
            cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = warns
