"""The worker's side of a cluster: shared values, and tasks that stop when they are no longer wanted."""

import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self
from uuid import uuid4

import cloudpickle  # type: ignore[import-untyped]
from distributed import Reschedule, WorkerPlugin, get_worker

from foldwise.errors import InputError
from foldwise.runtime.threads import stopping

POLL_SECONDS = 0.1  # the longest that any wait goes without a checkpoint
_unpacking = threading.Lock()


class ClusterError(InputError):
    """Like any other mistake that the user can cure, it is told in a line or two."""


class WorkerLost(ClusterError):
    @classmethod
    def to(cls, address: str) -> Self:
        return cls(
            f"Training on all rows lost the worker {address} and its share of them, so there is no model. "
            "Run it again, with more workers or memory if that ran out."
        )


def unique_name(kind: str) -> str:
    return f"foldwise_{kind}-{uuid4().hex}"


class NamedPlugin(WorkerPlugin):
    name: str


class BroadcastPlugin(NamedPlugin):
    """Holds a value on a worker. The first task unpacks it, since that could stall the worker's event loop."""

    def __init__(self, name: str, value: object) -> None:
        self.name, self._packed, self._value = name, cloudpickle.dumps(value), None

    def value(self) -> Any:
        with _unpacking:
            if self._packed:
                self._value, self._packed = pickle.loads(self._packed), b""
            return self._value


@dataclass(frozen=True)
class Shared:
    """What a task needs to find a shared value."""

    name: str

    def get(self) -> Any:
        return plugin(self.name).value()


def plugin(name: str) -> Any:
    if (found := get_worker().plugins.get(name)) is None:
        raise ClusterError("A worker did not receive the data. Check its log, and run again.")
    return found


class _TaskCancelled:
    def __init__(self) -> None:
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def is_set(self) -> bool:
        return bool(self._task.state == "cancelled")


@contextmanager
def cancellable() -> Iterator[None]:
    """Dask lets a cancelled task run on. In this block it ends at the next checkpoint."""
    try:
        with stopping(_TaskCancelled()):
            yield
    except CancelledError:
        raise Reschedule from None  # which gives no result, and logs no error
