"""Connections between the workers of one fit, which each end opens only to one that proves that it belongs.

The proof is a mutual challenge and response, with messages of fixed sizes:

    listener -> caller    a nonce
    caller -> listener    its rank, a nonce, and the caller's proof
    listener -> caller    the listener's proof

A proof is an HMAC, under the fit's secret, of the role, both ranks and both nonces. So it is of no use in another
fit, connection, rank or direction, and a stranger who calls is sent nothing that depends on the secret.

Sockets never block. A *transfer* is a generator that yields the selector event which it waits for. That lets one thread
send while it receives, hear many callers at once, and stop at a checkpoint.
"""

import hmac
import math
import secrets
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Buffer, Callable, Collection, Generator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from foldwise.cluster.tasks import POLL_SECONDS, ClusterError
from foldwise.runtime.threads import checkpoint

# One more caller drops the one that has waited longest, so that strangers cannot use up the worker's descriptors.
MAX_UNPROVEN = 64
_CALLS, _CONNECT_SECONDS = 10, 30.0
_NONCE_BYTES = _PROOF_BYTES = 32
_RESPONSE = struct.Struct(f"!I{_NONCE_BYTES}s{_PROOF_BYTES}s")
# Small messages leave at once, and a peer that the network has cut off is given up after 30 s, as Dask does.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 10}
# Unlike epoll, these cost no system call to set up.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

type Transfer[Result] = Generator[int, None, Result]


def send(connection: socket.socket, data: Buffer) -> Transfer[None]:
    return _transfer(connection.send, memoryview(data), selectors.EVENT_WRITE)


def receive(connection: socket.socket, into: Buffer) -> Transfer[None]:
    """Fill a buffer of bytes. Nothing that arrives can decide how much is read."""
    return _transfer(connection.recv_into, memoryview(into), selectors.EVENT_READ)


def _transfer(move: Callable[[memoryview], int], rest: memoryview, event: int) -> Transfer[None]:
    while rest:
        try:
            if not (moved := move(rest)):
                raise ConnectionError("the peer hung up")
            rest = rest[moved:]
        except BlockingIOError:
            yield event
        except ssl.SSLWantReadError:
            yield selectors.EVENT_READ
        except ssl.SSLWantWriteError:
            yield selectors.EVENT_WRITE


def complete(connection: socket.socket, *transfers: Transfer[None], deadline: float = math.inf) -> None:
    """Run transfers side by side. Two peers that each sent before receiving would stall once their buffers filled."""
    while True:
        events = 0
        for transfer in transfers:
            events |= next(transfer, 0)
        if not events:
            return
        _ready({connection: events}, deadline)


def check_deadline(deadline: float) -> None:
    checkpoint()
    if time.monotonic() > deadline:
        raise ClusterError("A worker did not start its task in time. Free the cluster, and run again.")


def _ready(awaited: Mapping[socket.socket, int], deadline: float) -> list[socket.socket]:
    """Those that get their event within a short wait."""
    check_deadline(deadline)
    with _Selector() as selector:
        for connection, events in awaited.items():
            selector.register(connection, events, connection)
        return [key.data for key, _ in selector.select(POLL_SECONDS)]


@dataclass(frozen=True, repr=False)
class Credentials:
    """One worker's place in one fit."""

    secret: bytes
    rank: int
    deadline: float  # for connecting, by `time.monotonic`

    def call(self, address: tuple[str, int], rank: int, tls: ssl.SSLContext | None = None) -> socket.socket:
        """A connection to the worker of that `rank`, or an `OSError`. A crowded listener may drop a call, so retry."""
        for calls_left in reversed(range(_CALLS)):
            with ExitStack() as opened:
                connection = opened.enter_context(socket.create_connection(address, _CONNECT_SECONDS))
                try:
                    connection = opened.enter_context(_prepared(connection, tls, is_listener=False))
                    complete(connection, self._respond(connection, rank), deadline=self.deadline)
                except OSError:
                    if calls_left:
                        continue
                    raise
                opened.pop_all()
                break
        return connection

    def accept(
        self, listener: socket.socket, ranks: Collection[int], tls: ssl.SSLContext | None = None
    ) -> dict[int, socket.socket]:
        """A connection from each of `ranks`. Callers are heard side by side, so one that stalls delays no other."""
        peers: dict[int, socket.socket] = {}
        challenges: dict[socket.socket, Transfer[int]] = {}  # the oldest first
        awaited = {listener: selectors.EVENT_READ}

        def forget(caller: socket.socket) -> socket.socket:
            del challenges[caller], awaited[caller]
            return caller

        listener.setblocking(False)
        try:
            while len(peers) < len(ranks):
                ready = _ready(awaited, self.deadline)
                for caller in filter(challenges.__contains__, ready):
                    try:
                        awaited[caller] = next(challenges[caller])
                    except StopIteration as proven:
                        if proven.value in peers:
                            peers[proven.value].close()  # it has called again
                        peers[proven.value] = forget(caller)
                    except OSError:
                        forget(caller).close()
                if listener in ready:
                    if len(challenges) == MAX_UNPROVEN:
                        forget(next(iter(challenges))).close()
                    with suppress(OSError), listener.accept()[0] as arrived:  # it may have left already
                        caller = _prepared(arrived, tls, is_listener=True)
                        challenges[caller], awaited[caller] = self._challenge(caller, ranks), selectors.EVENT_WRITE
        except BaseException:
            for peer in peers.values():
                peer.close()
            raise
        finally:
            for caller in challenges:
                caller.close()
        return peers

    def _challenge(self, caller: socket.socket, ranks: Collection[int]) -> Transfer[int]:
        """The listener's side. Gives the caller's rank."""
        challenge, response = secrets.token_bytes(_NONCE_BYTES), bytearray(_RESPONSE.size)
        yield from send(caller, challenge)
        yield from receive(caller, response)
        rank, nonce, proof = _RESPONSE.unpack(response)
        callers, listeners = self._proofs(rank, self.rank, challenge + nonce)
        if not hmac.compare_digest(proof, callers) or rank not in ranks:
            raise PermissionError("the caller is no peer in this fit")
        yield from send(caller, listeners)
        return int(rank)

    def _respond(self, listener: socket.socket, rank: int) -> Transfer[None]:
        """The caller's side."""
        challenge, nonce, proof = bytearray(_NONCE_BYTES), secrets.token_bytes(_NONCE_BYTES), bytearray(_PROOF_BYTES)
        yield from receive(listener, challenge)
        callers, listeners = self._proofs(self.rank, rank, bytes(challenge) + nonce)
        yield from send(listener, _RESPONSE.pack(self.rank, nonce, callers))
        yield from receive(listener, proof)
        if not hmac.compare_digest(proof, listeners):
            raise PermissionError("the listener is no peer in this fit")

    def _proofs(self, caller: int, listener: int, nonces: bytes) -> list[bytes]:
        """The caller's and the listener's."""
        transcript = struct.pack("!II", caller, listener) + nonces
        return [hmac.digest(self.secret, role + transcript, "sha256") for role in (b"caller", b"listener")]


def _prepared(connection: socket.socket, tls: ssl.SSLContext | None, is_listener: bool) -> socket.socket:
    """A socket that takes the place of `connection`. TLS shakes hands during its first transfer."""
    connection.setblocking(False)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection.dup() if tls is None else tls.wrap_socket(connection, is_listener, do_handshake_on_connect=False)
