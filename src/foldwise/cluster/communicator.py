"""All-reduce and all-gather between the workers of one fit, over Dask's comms, without the scheduler.

Workers pair up by recursive doubling: in step k each swaps what it has with the one whose rank differs in bit k. Those
beyond the largest power of two first hand their value to a partner, and get the result from it.

The comms belong to an event loop in the task's own thread, so that a message wakes no other thread.
"""

import asyncio
import pickle
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from contextvars import Context
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker, rpc
from distributed.comm import connect, listen, parse_address, unparse_host_port

from foldwise.cluster.tasks import ClusterError, NamedPlugin, WorkerLost, plugin
from foldwise.runtime.threads import checkpoint

# How long a worker waits for the others to start their tasks.
RENDEZVOUS_SECONDS = 600.0
_POLL_SECONDS = 0.1

type Comm = Any  # Dask's TCP or TLS comm, whose `stream` is Tornado's


class Rendezvous(NamedPlugin):
    """Tells the other workers of one fit where this one's task listens, once it does."""

    def __init__(self, name: str) -> None:
        self.name = name

    def setup(self, worker: Worker) -> None:
        self.address: Future[str] = Future()
        worker.handlers[self.name] = self._answer

    async def _answer(self) -> str:
        return await asyncio.wrap_future(self.address)

    def teardown(self, worker: Worker) -> None:
        worker.handlers.pop(self.name, None)
        if not self.address.done():
            self.address.set_result("")


@contextmanager
def communicator(rendezvous: str, addresses: Sequence[str], rank: int) -> Iterator["DaskCommunicator"]:
    """However the block ends, this worker hangs up. So after an error, all the others fail in turn."""
    with closing(asyncio.SelectorEventLoop()) as loop, closing(DaskCommunicator(loop, addresses, rank)) as network:
        network.connect_peers(plugin(rendezvous), get_worker())
        yield network


class _Step(NamedTuple):
    other: int
    sends: bool
    receives: bool
    is_final: bool = False  # what arrives is the result


def _steps(rank: int, workers: int) -> list[_Step]:
    paired = 1 << workers.bit_length() - 1
    if rank >= paired:
        return [_Step(rank - paired, True, False), _Step(rank - paired, False, True, is_final=True)]
    steps = [_Step(rank ^ 1 << bit, True, True) for bit in range(paired.bit_length() - 1)]
    if rank + paired < workers:
        return [_Step(rank + paired, False, True), *steps, _Step(rank + paired, True, False)]
    return steps


class DaskCommunicator:
    """The engine's `Communicator`."""

    def __init__(self, loop: asyncio.AbstractEventLoop, addresses: Sequence[str], rank: int) -> None:
        self.rank, self.bytes_sent, self.collectives = rank, 0, 0
        self._loop, self._addresses = loop, addresses
        self._steps, self._inbox = _steps(rank, len(addresses)), np.empty(0, np.uint8)
        self._comms: dict[int, asyncio.Future[Comm]] = defaultdict(loop.create_future)
        loop.call_soon(self._tick)

    def connect_peers(self, rendezvous: Rendezvous, worker: Worker) -> None:
        self._run(self._connect_peers(rendezvous, worker), RENDEZVOUS_SECONDS)

    def close(self) -> None:
        waiting = asyncio.all_tasks(self._loop)
        for task in waiting:
            task.cancel()
        while not all(task.done() for task in waiting):
            self._loop.run_forever()
        for arrival in self._comms.values():
            if arrival.done() and not arrival.cancelled():
                arrival.result().abort()

    def all_reduce(self, values: np.ndarray) -> np.ndarray:
        """In place, and as bare bytes on the comm's stream. With no framing, a message allocates no memory."""
        total = np.ascontiguousarray(values)
        if len(self._inbox) < total.nbytes:
            self._inbox = np.empty(total.nbytes, np.uint8)
        inbox, outbox = self._inbox[: total.nbytes], total.reshape(-1).view(np.uint8)

        async def send(comm: Comm) -> int:
            comm.stream.write(outbox.data)
            return total.nbytes

        async def receive(comm: Comm, is_final: bool) -> None:
            await comm.stream.read_into((outbox if is_final else inbox).data)

        def merge() -> None:
            np.add(total, inbox.view(total.dtype).reshape(total.shape), out=total)

        self._run(self._reduce(send, receive, merge))
        return total

    def all_gather[T](self, value: T) -> list[T]:
        found, arrived = {self.rank: pickle.dumps(value)}, dict[int, bytes]()

        async def send(comm: Comm) -> int:
            return int(await comm.write(list(found.items())))

        async def receive(comm: Comm, is_final: bool) -> None:
            (found if is_final else arrived).update(await comm.read())

        self._run(self._reduce(send, receive, lambda: found.update(arrived)))
        return [pickle.loads(found[rank]) for rank in sorted(found)]

    async def _connect_peers(self, rendezvous: Rendezvous, worker: Worker) -> None:
        """The higher rank of each pair calls the lower. The listener has the worker's host and security."""

        async def welcome(comm: Comm) -> None:
            self._comms[await comm.read()].set_result(comm)

        scheme = parse_address(worker.address)[0]
        host = unparse_host_port("127.0.0.1" if scheme == "inproc" else worker.ip, 0)
        address = f"{'tls' if scheme in ('tls', 'wss') else 'tcp'}://{host}"
        async with listen(address, welcome, allow_offload=False, **worker.security.get_listen_args("worker")) as own:
            rendezvous.address.set_result(own.contact_address)
            for other in sorted({step.other for step in self._steps}):
                if other < self.rank:
                    try:
                        async with rpc(self._addresses[other], connection_args=worker.connection_args) as theirs:
                            address = await getattr(theirs, rendezvous.name)()
                        comm = await connect(address, **worker.connection_args)
                        self._comms[other].set_result(comm)
                        await comm.write(self.rank)
                    except (OSError, ValueError) as error:
                        raise WorkerLost.to(self._addresses[other]) from error
                    comm.allow_offload = False  # weighing a message takes longer than sending it
                await self._comms[other]

    async def _reduce(
        self,
        send: Callable[[Comm], Awaitable[int]],
        receive: Callable[[Comm, bool], Awaitable[None]],
        merge: Callable[[], None],
    ) -> None:
        """`merge` must commute, so that both of a pair get the same bits."""
        self.collectives += 1
        for other, sends, receives, is_final in self._steps:
            comm = self._comms[other].result()
            try:
                if sends:
                    self.bytes_sent += await send(comm)
                if receives:
                    await receive(comm, is_final)
                if comm.stream.writing():  # the loop stands still between collectives
                    await comm.stream.write(b"")
            except OSError as error:
                raise WorkerLost.to(self._addresses[other]) from error
            if receives and not is_final:
                merge()

    def _tick(self) -> None:
        self._loop.stop()
        self._loop.call_later(_POLL_SECONDS, self._tick)

    def _run(self, coroutine: Awaitable[None], seconds: float = np.inf) -> None:
        """In an empty context, or Dask would keep a record of every message until the task ends."""

        async def run_and_stop() -> None:
            try:
                await coroutine
            finally:
                self._loop.stop()

        task, deadline = self._loop.create_task(run_and_stop(), context=Context()), time.monotonic() + seconds
        self._loop.run_forever()
        while not task.done():
            checkpoint()
            if time.monotonic() > deadline:
                raise ClusterError(f"A worker did not start within {seconds:g} s. Free the cluster, and run again.")
            self._loop.run_forever()
        task.result()
