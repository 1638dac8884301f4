"""Threads that stay inside one kernel and share many short phases.

A phase has one task for each member. The leader (member 0) posts it with a new ticket, each helper claims its own
task, and the leader takes every task still unclaimed. So a helper that the pool never started, or that the system is
not running, delays nothing: the leader waits only for tasks that have begun.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import element_address
from foldwise.runtime.threads import helpers

# The sync state is int64: the leader's slots, then each task's, 128 bytes apart since CPUs fetch lines in pairs.
_STRIDE = 48
_TICKET, _CLOSED = 0, 1
_CLAIMED, _FINISHED, _TAKEN_OVER = 0, 16, 32
_SPINS_BEFORE_YIELD = 4000
_SPINS_BEFORE_NAP = _SPINS_BEFORE_YIELD + 3000
_NAP_SECONDS = 0.0005

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("foldwise_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)


@intrinsic
def _yield_core(_: Any) -> Any:
    def lower(_: Any, builder: Any, *__: Any) -> None:
        signature = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, signature, "foldwise_yield"), [])

    return types.void(), lower


@intrinsic
def _read(_: Any, sync: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(element_address(context, builder, sync, values[0], values[1], 1), "acquire", 8)

    return types.int64(sync, types.intp), lower


@intrinsic
def _raise_to(_: Any, sync: Any, offset: Any, value: Any) -> Any:
    """Atomically raise a slot to at least `value`, and give what it held."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.atomic_rmw(
            "max", element_address(context, builder, sync, values[0], values[1], 1), values[2], "acq_rel"
        )

    return types.int64(sync, types.intp, types.int64), lower


@intrinsic
def _write(_: Any, sync: Any, offset: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store_atomic(values[2], element_address(context, builder, sync, values[0], values[1], 1), "release", 8)

    return types.void(sync, types.intp, types.int64), lower


@kernel(inline=True)
def post(sync: np.ndarray) -> int:
    """Open the next phase, and give its ticket."""
    ticket = _read(sync, _TICKET) + 1
    _write(sync, _TICKET, ticket)
    return ticket


@kernel(inline=True)
def await_post(sync: np.ndarray, seen: int) -> int:
    """The ticket after `seen`, or 0 if the helper should leave the kernel."""
    for spins in range(_SPINS_BEFORE_NAP):
        ticket = _read(sync, _TICKET)
        if ticket > seen:
            return ticket
        if _read(sync, _CLOSED):
            break
        if spins > _SPINS_BEFORE_YIELD:
            _yield_core()
    return 0


@kernel(inline=True)
def claim(sync: np.ndarray, task: int, ticket: int, member: int) -> bool:
    slots = (task + 1) * _STRIDE
    if task != member:
        # Even looking at a claim pulls its cache line from the helper, so one that is keeping up gets time to finish.
        for _ in range(0 if _read(sync, slots + _TAKEN_OVER) else _SPINS_BEFORE_YIELD):
            if _read(sync, slots + _FINISHED) == ticket:
                return False
    won = _raise_to(sync, slots + _CLAIMED, ticket) < ticket
    if task != member:
        _write(sync, slots + _TAKEN_OVER, won)
    return won


@kernel(inline=True)
def finish(sync: np.ndarray, task: int, ticket: int) -> None:
    _write(sync, (task + 1) * _STRIDE + _FINISHED, ticket)


@kernel(inline=True)
def await_tasks(sync: np.ndarray, tasks: int, ticket: int) -> bool:
    """Wait for the phase to end. False if a helper failed instead."""
    spins = 0
    for task in range(tasks):
        while _read(sync, (task + 1) * _STRIDE + _FINISHED) < ticket:
            spins += 1
            if spins > _SPINS_BEFORE_YIELD:
                if _read(sync, _CLOSED):
                    return False
                _yield_core()
    return True


@contextmanager
def team(work: Callable[[np.ndarray, int], object], members: int) -> Iterator[np.ndarray]:
    """Keep helpers in `work(sync, member)` while the block runs, and give the sync state, to lead with."""
    sync = aligned_zeros((members + 1) * _STRIDE, np.int64)
    closed = threading.Event()

    def close() -> None:
        sync[_CLOSED] = 1
        closed.set()

    def serve(member: int) -> None:
        try:
            while not closed.is_set():
                work(sync, member)
                closed.wait(_NAP_SECONDS)
        except BaseException:
            close()
            raise

    with helpers(serve, members - 1):
        try:
            yield sync
        finally:
            close()
