"""Run the CPU's functions on the device, so that loss, gain, splitting and distance are each written once.

A vector's lanes become one thread's registers, with the same arithmetic.
"""

from collections.abc import Sequence
from functools import cache
from types import FunctionType, ModuleType

import numba
from numba.core.registry import CPUDispatcher

from foldwise.annotations import Kernel
from foldwise.engines.device import SIMULATED
from foldwise.engines.device.launching import device_function
from foldwise.engines.device.primitives import REPLACEMENTS
from foldwise.runtime.kernels import kernel


@cache
def portable(function: Kernel) -> Kernel:
    """A CPU kernel, or a new function in their style, as a device's thread can call it.

    In the simulator it is CPU code that Python can call.
    """
    if isinstance(function, CPUDispatcher):
        return kernel(function.py_func) if SIMULATED else portable(function.py_func)
    if SIMULATED:
        # Not on disk: the cache would miss a change in the other engine's functions that it calls.
        return numba.njit(function, error_model="numpy")
    scope = function.__globals__ | _ported_names(function.__globals__, function.__code__.co_names)
    return device_function(FunctionType(function.__code__, scope))


def _ported_names(scope: dict[str, object], names: Sequence[str]) -> dict[str, object]:
    return {name: _ported(scope[name], names) for name in names if name in scope}


def _ported(value: object, names: Sequence[str]) -> object:
    if isinstance(value, CPUDispatcher):
        return portable(value)
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in ("foldwise", "math", "numpy"):
        module = ModuleType(value.__name__)
        vars(module).update(_ported_names(vars(value), names))
        return module
    return REPLACEMENTS.get(value, value) if callable(value) else value
