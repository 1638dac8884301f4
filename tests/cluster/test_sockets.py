"""The guards of the workers' connections. Each test starts its own listener on loopback, and calls no other."""

import os
import pickle
import socket
import struct
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("distributed", reason="the dask extra is not installed")

from foldwise.cluster.communicator import Rendezvous, SocketCommunicator
from foldwise.cluster.sockets import MAX_UNPROVEN, Credentials
from foldwise.cluster.tasks import ClusterError, WorkerLost
from foldwise.runtime.threads import stopping

PATIENCE = 60  # seconds; only a failing test waits so long


def member(rank, secret=b"this fit"):
    return Credentials(secret, rank, time.monotonic() + PATIENCE)


class Listening:
    """Rank 0, which waits for rank 1."""

    def __init__(self, opened, security):
        self.keep, self.pool = opened.enter_context, opened.enter_context(ThreadPoolExecutor(1))
        self.tls = security and security.get_connection_args("worker")["ssl_context"]
        listener = self.keep(socket.create_server(("127.0.0.1", 0)))
        self.address = listener.getsockname()
        tls = security and security.get_listen_args("worker")["ssl_context"]
        self.accepted = self.pool.submit(member(0).accept, listener, [1], tls)

    def stranger(self, says=b""):
        connection = self.keep(socket.create_connection(self.address, PATIENCE))
        connection.sendall(says)
        return connection

    def pair(self):
        """Rank 1 calls. Gives the sockets of ranks 0 and 1."""
        caller = self.keep(member(1).call(self.address, 0, self.tls))
        return self.keep(self.accepted.result()[1]), caller

    def assert_the_true_peer_joins(self, size=3):
        first, second = self.pair()
        other = self.pool.submit(network(second, 1).all_reduce, np.arange(size))
        assert np.array_equal(network(first, 0).all_reduce(np.ones(size, np.int64)), np.arange(size) + 1)
        assert np.array_equal(other.result(), np.arange(size) + 1)


def network(connection, rank):
    return SocketCommunicator({1 - rank: connection}, ["first", "second"], rank)


def heard(connection):
    """All that arrives until the other end hangs up."""
    data = b""
    with suppress(ConnectionError):
        while part := connection.recv(4096):
            data += part
    return data


@pytest.fixture(params=["tcp", "tls"])
def listening(request):
    with ExitStack() as opened:
        yield Listening(opened, request.getfixturevalue("security") if request.param == "tls" else None)


without_tls = pytest.mark.parametrize("listening", ["tcp"], indirect=True)


def test_arrays_larger_than_the_buffers_cross_both_ways(listening):
    listening.assert_the_true_peer_joins(size=3_000_000)


def test_strangers_that_stall_or_leave_are_not_waited_for(listening):
    listening.stranger().close()
    reset = listening.stranger()
    reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reset.close()
    stalled = [listening.stranger(), listening.stranger(b"\x16")]
    listening.assert_the_true_peer_joins()
    assert all(len(heard(connection)) <= 32 for connection in stalled)


def test_a_crowd_loses_its_oldest(listening):
    crowd = [listening.stranger() for _ in range(MAX_UNPROVEN + 3)]
    assert all(len(heard(connection)) <= 32 for connection in crowd[:3])
    listening.assert_the_true_peer_joins()


def test_garbage_is_dropped_unread(listening, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    for garbage in (b"\xff" * 5_000, struct.pack("!I", 1) + bytes(64), pickle.dumps(Planted()).ljust(100)):
        assert len(heard(listening.stranger(garbage))) <= 32  # the challenge, and no proof
    listening.assert_the_true_peer_joins()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rank", "secret", "called"),
    [(1, b"another fit", 0), (2, b"this fit", 0), (1, b"this fit", 3)],
    ids=["another secret", "a rank that is not awaited", "a proof for another listener"],
)
def test_a_wrong_caller_does_not_join(listening, rank, secret, called):
    with pytest.raises(OSError):
        member(rank, secret).call(listening.address, called, listening.tls)
    listening.assert_the_true_peer_joins()


@without_tls
def test_a_proof_serves_one_connection_and_one_rank(listening):
    first, second = listening.stranger(), listening.stranger()
    challenge, nonce = first.recv(32, socket.MSG_WAITALL), bytes(32)
    second.sendall(struct.pack("!I", 1) + nonce + member(1)._proofs(1, 0, challenge + nonce)[0])
    first.sendall(struct.pack("!I", 1) + nonce + member(2)._proofs(2, 0, challenge + nonce)[0])
    assert (len(heard(first)), len(heard(second))) == (0, 32)
    listening.assert_the_true_peer_joins()


def test_a_listener_that_echoes_the_proof_is_refused():
    def echo(listener):
        for _ in range(10):
            with listener.accept()[0] as caller:
                caller.sendall(bytes(32))
                caller.sendall(caller.recv(68, socket.MSG_WAITALL)[-32:])
                assert heard(caller) == b""

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(PATIENCE)
        echoed = pool.submit(echo, listener)
        with pytest.raises(PermissionError):
            member(1).call(listener.getsockname(), 0)
        echoed.result()


def test_a_dropped_worker_calls_again():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        called = pool.submit(member(1).call, listener.getsockname(), 0)
        listener.accept()[0].close()
        with member(0).accept(listener, [1])[1] as accepted, called.result() as caller:
            assert accepted.getpeername() == caller.getsockname()


@without_tls
@pytest.mark.parametrize("header", [(1, b"<i8", 2**60), (1, b"<f8", 24), (1, b"|O", 24), (2, b"<i8", 24)], ids=str)
def test_a_peer_cannot_choose_the_size_or_the_type(listening, header):
    first, second = listening.pair()
    second.send(struct.pack("!Q4sQ", *header))
    with pytest.raises(ClusterError, match="second sent an array that does not match"):
        network(first, 0).all_reduce(np.arange(3))


def test_a_peer_that_hangs_up_is_named(listening):
    first, second = listening.pair()
    second.close()
    with pytest.raises(WorkerLost, match="lost the worker second"):
        network(first, 0).all_reduce(np.arange(3))


def test_a_wait_ends_at_the_deadline_or_when_cancelled():
    stop = threading.Event()
    stop.set()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(ClusterError, match="did not start"):
            replace(member(0), deadline=0).accept(listener, [1])
        with stopping(stop), pytest.raises(CancelledError):
            member(0).accept(listener, [1])


def test_each_fit_has_its_own_secret_and_does_not_print_it():
    first, second = Rendezvous("fit"), Rendezvous("fit")
    assert first.secret != second.secret and len(first.secret) == 32
    assert repr(first.secret) not in repr(first) + repr(member(0, first.secret))
