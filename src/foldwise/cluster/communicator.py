"""All-reduce between the workers of one fit, over sockets of their own, without the scheduler.

Workers pair up by recursive doubling: in step k each swaps what it has with the one whose rank differs in bit k. Those
beyond the largest power of two first hand their value to a partner, and get the result from it.

A message is a fixed header and an array's bytes. All workers make the same calls, so the receiver knows what the header
must be, and reads into a buffer that it has sized itself. Nothing that arrives is decoded.
"""

import asyncio
import secrets
import socket
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from distributed import Worker, get_worker
from distributed.comm import parse_address

from foldwise.cluster.sockets import Credentials, Transfer, check_deadline, complete, receive, send
from foldwise.cluster.tasks import POLL_SECONDS, ClusterError, NamedPlugin, WorkerLost, plugin

# How long a worker waits for the others to start their tasks.
RENDEZVOUS_SECONDS = 600.0
_HEADER = struct.Struct("!Q4sQ")  # the number of the all-reduce, the dtype, and the bytes that follow
# This much is copied behind the header, so that a small message takes one system call.
_JOINED_BYTES = 1 << 16


class Rendezvous(NamedPlugin):
    """Brings one fit's secret to the workers, and tells them where each other's tasks listen, over Dask's own comms."""

    def __init__(self, name: str) -> None:
        # As a task's argument, the secret would be printed in Dask's logs.
        self.name, self.secret = name, secrets.token_bytes(32)
        self.address: tuple[str, int] | None = None

    def setup(self, worker: Worker) -> None:
        worker.handlers[self.name] = lambda: self.address

    def teardown(self, worker: Worker) -> None:
        worker.handlers.pop(self.name, None)

    def address_of(self, peer: str, worker: Worker, deadline: float) -> tuple[str, int]:
        """Where the task of the worker `peer` listens, once it does."""

        async def ask() -> tuple[str, int]:
            pause = 0.001
            while not (address := await getattr(worker.rpc(peer), self.name)()):
                await asyncio.sleep(pause := min(2 * pause, POLL_SECONDS))
            return address[0], address[1]

        answer = asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop)  # type: ignore[attr-defined]
        try:
            while not wait([answer], POLL_SECONDS).done:
                check_deadline(deadline)
            return answer.result()
        finally:
            answer.cancel()


@contextmanager
def communicator(name: str, addresses: Sequence[str], rank: int) -> Iterator["SocketCommunicator"]:
    """However the block ends, this worker hangs up. So after an error, all the others fail in turn.

    Of each pair the higher rank calls the lower. A worker listens after its own calls, and only until all have come.
    """
    rendezvous: Rendezvous = plugin(name)
    worker, credentials = get_worker(), Credentials(rendezvous.secret, rank, time.monotonic() + RENDEZVOUS_SECONDS)
    scheme = parse_address(worker.address)[0]
    is_encrypted = scheme in ("tls", "wss") or worker.security.require_encryption
    others = sorted({step.other for step in _steps(rank, len(addresses))})
    with ExitStack() as opened:
        peers = {}
        for other in (other for other in others if other < rank):
            tls = worker.connection_args["ssl_context"] if is_encrypted else None
            try:
                address = rendezvous.address_of(addresses[other], worker, credentials.deadline)
                peers[other] = opened.enter_context(credentials.call(address, other, tls))
            except OSError as error:
                raise WorkerLost.to(addresses[other]) from error
        if callers := [other for other in others if other > rank]:
            tls = worker.security.get_listen_args("worker")["ssl_context"] if is_encrypted else None
            host = "127.0.0.1" if scheme == "inproc" else worker.ip
            with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
                rendezvous.address = listener.getsockname()[:2]
                accepted = credentials.accept(listener, callers, tls)
            peers |= {other: opened.enter_context(peer) for other, peer in accepted.items()}
        yield SocketCommunicator(peers, addresses, rank)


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


class SocketCommunicator:
    """The engine's `Communicator`."""

    def __init__(self, peers: Mapping[int, socket.socket], addresses: Sequence[str], rank: int) -> None:
        self.rank, self.size, self.bytes_sent, self.collectives = rank, len(addresses), 0, 0
        self._peers, self._addresses = peers, addresses
        self._steps, self._inbox = _steps(rank, self.size), np.empty(0, np.uint8)

    def all_reduce(self, values: np.ndarray) -> np.ndarray:
        """In place. Addition commutes, so both of a pair get the same bits."""
        total = np.ascontiguousarray(values)
        if len(self._inbox) < total.nbytes:
            self._inbox = np.empty(total.nbytes, np.uint8)
        inbox, own = self._inbox[: total.nbytes], total.reshape(-1).view(np.uint8)
        self.collectives += 1
        header = _HEADER.pack(self.collectives, total.dtype.str.encode(), total.nbytes)
        for other, sends, receives, is_final in self._steps:
            transfers = []
            if sends:
                transfers.append(self._send(other, header, own))
                self.bytes_sent += len(header) + total.nbytes
            if receives:
                transfers.append(self._receive(other, header, own if is_final else inbox))
            try:
                complete(self._peers[other], *transfers)
            except OSError as error:
                raise WorkerLost.to(self._addresses[other]) from error
            if receives and not is_final:
                total += inbox.view(total.dtype).reshape(total.shape)
        return total

    def _send(self, other: int, header: bytes, data: np.ndarray) -> Transfer[None]:
        yield from send(self._peers[other], header + data[:_JOINED_BYTES].tobytes())
        yield from send(self._peers[other], data[_JOINED_BYTES:].data)

    def _receive(self, other: int, expected: bytes, into: np.ndarray) -> Transfer[None]:
        header = bytearray(len(expected))
        yield from receive(self._peers[other], header)
        if header != expected:
            raise ClusterError(
                f"The worker {self._addresses[other]} sent an array that does not match this one's, so there is no "
                "model. Check that all workers have the same packages, and run again."
            )
        yield from receive(self._peers[other], into.data)
