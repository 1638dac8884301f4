"""The client's side of a cluster: connecting, sharing a value with all workers, and waiting without hanging."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any

from distributed import Client, Future, KilledWorker, LocalCluster

from foldwise.cluster.tasks import (
    POLL_SECONDS,
    BroadcastPlugin,
    ClusterError,
    NamedPlugin,
    Shared,
    WorkerLost,
    unique_name,
)
from foldwise.errors import InputError
from foldwise.runtime.threads import checkpoint

# How long a cluster may have no worker before we give up on it.
WORKERLESS_SECONDS = 60.0
_LIVENESS_SECONDS = 1.0
# Results are the same only where these are.
_PACKAGES = ("foldwise", "numba", "numpy", "polars")
_LOOPBACK = "127.0.0.1"


@contextmanager
def connected(scheduler: object, threads: int) -> Iterator["Cluster"]:
    """`scheduler` is "local", an address, or a client, which stays open."""
    with ExitStack() as opened:
        if isinstance(scheduler, Client):
            client = scheduler
        elif scheduler == "local":
            client = opened.enter_context(Client(opened.enter_context(local_cluster(threads)), set_as_default=False))
        elif isinstance(scheduler, str) and ":" in scheduler:
            try:
                client = opened.enter_context(Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {scheduler!r}. Check the address.") from error
        else:
            raise InputError(
                f"The scheduler is {scheduler!r:.60}. Give 'local', an address such as tcp://host:8786, or a Client."
            )
        if client.asynchronous or client.status != "running":
            raise InputError("The Dask client is closed or asynchronous. Give an ordinary one that is running.")
        cluster = Cluster(client, opened)
        cluster.require_equal_versions()
        yield cluster


def local_cluster(workers: int) -> LocalCluster:
    """Processes of one thread, which listen on this machine only. Each may use all of its memory, as threads could."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        memory_limit=None,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
        silence_logs=logging.CRITICAL,
    )


class Cluster:
    def __init__(self, client: Client, closing: ExitStack) -> None:
        self.client, self._closing = client, closing
        self._last_liveness_check = time.monotonic()

    def workers(self) -> dict[str, int]:
        """The threads of each, by address. It waits a while for the first."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        with _reachable():
            while not (found := self.client.nthreads()):
                if time.monotonic() > deadline:
                    raise ClusterError(f"The cluster has had no worker for {WORKERLESS_SECONDS:g} s. Start some.")
                checkpoint()
                time.sleep(POLL_SECONDS)
        return dict(sorted(found.items()))

    def require_equal_versions(self) -> None:
        def versions() -> dict[str, str]:  # local, so that it travels by value to a worker that lacks foldwise
            return {name: version(name) for name in names}

        names = _PACKAGES
        self.workers()
        with _reachable():
            answers = self.client.run(versions, on_error="return")
        for address, found in answers.items():
            if found != versions() and not isinstance(found, OSError):
                wanted = " ".join(f"{name}=={number}" for name, number in versions().items())
                raise ClusterError(f"The worker {address} has other packages than this machine. Install {wanted}.")

    @contextmanager
    def installed(self, plugin: NamedPlugin) -> Iterator[None]:
        """The scheduler keeps a plugin and hands it to every worker, including those that start later."""
        try:
            # The scheduler has it before it calls any worker, so one that dies just now harms no other.
            with _reachable(), suppress(OSError):
                self.client.register_plugin(plugin)
            yield
        finally:
            if self.client.status == "running":
                with suppress(OSError, ValueError, KeyError):
                    self.client.unregister_worker_plugin(plugin.name)

    @contextmanager
    def sharing(self, value: object) -> Iterator[Shared]:
        """Send a value once to each worker. Unlike scattered data, it is neither lost nor evicted."""
        holder = BroadcastPlugin(unique_name("shared"), value)
        with self.installed(holder):
            yield Shared(holder.name)

    def share(self, value: object) -> Shared:
        """As `sharing`, for as long as we are connected."""
        return self._closing.enter_context(self.sharing(value))

    def submit(self, name: str, function: Callable[..., object], *arguments: object, **options: Any) -> Future:
        with _reachable():
            if self.client.status != "running":
                raise OSError("the client has closed")
            return self.client.submit(function, *arguments, key=unique_name(name), **options)

    def results(self, futures: Sequence[Future], needed: Collection[str] = ()) -> list[Any]:
        """Wait for all, or for the first error. The workers in `needed` cannot be replaced.

        Dask's own wait never ends if a finished result is lost and no worker can make it again, so we watch over it.
        """
        try:
            gathering = self.client.gather(list(futures), asynchronous=True)
            loop = self.client.loop.asyncio_loop  # type: ignore[union-attr]
            gathered = asyncio.run_coroutine_threadsafe(gathering, loop)
            while not wait([gathered], POLL_SECONDS).done and not any(future.cancelled() for future in futures):
                checkpoint()
                self._require_alive(needed)
            if any(future.cancelled() for future in futures):
                raise ClusterError("The scheduler was lost or restarted, and cancelled the work. Run it again.")
            if needed and gathered.exception():
                time.sleep(POLL_SECONDS)  # the cause may be reported just after its effects
            with _reachable():
                errors = [future.exception() for future in futures if future.status == "error"]
                for error in sorted(errors, key=lambda error: isinstance(error, WorkerLost)):
                    raise error
                return list(gathered.result())
        except KilledWorker as error:
            raise ClusterError("Several workers died on the same task. Give them more memory.") from error
        finally:
            for future in futures:
                future.release()  # which stops those that still run, at their next checkpoint

    def _require_alive(self, needed: Collection[str]) -> None:
        if time.monotonic() - self._last_liveness_check > _LIVENESS_SECONDS:
            self._last_liveness_check = time.monotonic()
            with _reachable():
                if needed and (lost := set(needed) - self.client.nthreads().keys()):
                    raise WorkerLost.to(min(lost))
            self.workers()


@contextmanager
def _reachable() -> Iterator[None]:
    """Dask's own cancellation must not pass for ours, which ends a search quietly."""
    try:
        yield
    except (OSError, CancelledError) as error:
        if type(error) is CancelledError:
            raise
        raise ClusterError(f"The cluster failed: {str(error)[:200]}. Check it, and run again.") from error
