"""Time under a limit. Compiling kernels is not counted: it happens once on a machine, and cannot be cut short."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from numba.core import event

from foldwise.runtime.threads import stopping

logger = logging.getLogger(__name__)


class Clock(event.Listener):
    def __init__(self, limit: float | None) -> None:
        self.limit = math.inf if limit is None else float(limit)
        self.interrupted = False
        self._began = time.monotonic()
        self._lock, self._compiling, self._paused_at = threading.Lock(), 0, 0.0

    @property
    def is_limited(self) -> bool:
        return self.limit < math.inf

    def elapsed(self) -> float:
        with self._lock:
            return (self._paused_at if self._compiling else time.monotonic()) - self._began

    def left(self) -> float:
        return self.limit - self.elapsed()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """The first Ctrl-C ends the block, and leaves no time for anything else that can be left out."""
        try:
            yield
        except KeyboardInterrupt:
            if self.interrupted:
                raise
            logger.warning("Interrupted: finishing with the best model so far. Press Ctrl-C again to give that up.")
            self.interrupted, self.limit = True, 0.0

    def overtime(self, share: float) -> "Deadline":
        """This share of the limit after it."""
        return Deadline(self, -share * self.limit if self.is_limited else 0.0)

    @contextmanager
    def running(self) -> Iterator[Self]:
        with event.install_listener("numba:compile", self):
            yield self

    def on_start(self, _: event.Event) -> None:
        with self._lock:
            if not self._compiling:
                self._paused_at = time.monotonic()
            self._compiling += 1

    def on_end(self, _: event.Event) -> None:
        with self._lock:
            if self._compiling == 1:
                self._began += time.monotonic() - self._paused_at
            self._compiling = max(0, self._compiling - 1)


@dataclass(frozen=True)
class Deadline:
    """A signal for `stopping`, which is set once only `spare` seconds are left."""

    clock: Clock
    spare: float

    def is_set(self) -> bool:
        return self.clock.left() <= self.spare


@contextmanager
def within(deadline: Deadline) -> Iterator[None]:
    """Leave the block quietly at its first checkpoint after the deadline."""
    try:
        with stopping(deadline):
            yield
    except CancelledError:
        if not deadline.is_set():
            raise
