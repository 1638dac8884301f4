import asyncio
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from foldwise import InputError
from foldwise.cluster import cluster_for
from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.engines.trees.boosting.distributed import all_gather
from foldwise.models.trees.boosted import BoostingLoss
from tests.engines.trees.test_distributed import make, saved

BINARY, ENDLESS = BoostingLoss("log_loss", 2), BoostingSettings(rounds=10**7, learning_rate=1e-6)


def train(client, loss, settings, cuts=(0, 900, 900, 1_700, 3_000)):
    from foldwise.cluster.boosting import boost_sharded

    features, y, weight = make(cuts[-1], loss, True)
    table = bin_table(features, np.arange(11) == 1)
    with cluster_for(client, 1) as cluster:
        parts = [(table.columns[:, a:b], y[a:b], weight[a:b]) for a, b in pairwise(cuts)]
        chunks = [cluster.submit("chunk", partial(tuple, part)) for part in parts]
        trained = boost_sharded(cluster, chunks, table.bins, [(loss, settings)])
    return trained, boost(table, y, weight, loss, settings).model


@pytest.mark.parametrize(
    "loss",
    [BINARY, BoostingLoss("log_loss", 3), BoostingLoss("squared_error"), BoostingLoss("absolute_error")],
    ids=str,
)
def test_the_model_is_that_of_one_machine(client, loss):
    trained, expected = train(client, loss, BoostingSettings(rounds=3, max_leaves=9, row_share=0.7))
    assert saved(trained.models[0]) == saved(expected)
    assert trained.rows == 3_000


def test_what_is_sent_does_not_grow_with_the_rows(client):
    settings = BoostingSettings(rounds=2, max_leaves=6)
    few, many = (train(client, BINARY, settings, (0, rows, 2 * rows))[0].bytes_sent for rows in (1_000, 20_000))
    assert 0 < few <= many < 1.01 * few


def test_two_fits_at_once_do_not_wait_for_each_other(client):
    with ThreadPoolExecutor(2) as pool:
        for trained, expected in pool.map(partial(train, client, BINARY), [BoostingSettings(rounds=2)] * 2):
            assert saved(trained.models[0]) == saved(expected)


def _training(client):
    return sum(client.run(lambda dask_worker: sum("boost" in key for key in dask_worker.active_keys)).values())


def test_a_killed_worker_is_a_clear_error_and_the_others_stop(client, kill_a_worker):
    def kill_in_training():
        while _training(client) < 2:
            time.sleep(0.02)
        time.sleep(0.3)
        kill_a_worker()

    killer = threading.Thread(target=kill_in_training, daemon=True)
    killer.start()
    with pytest.raises(InputError, match=r"lost the worker tcp://127.0.0.1:\d+ .* no model"):
        train(client, BINARY, ENDLESS)
    killer.join()
    assert any(not _training(client) or time.sleep(0.05) for _ in range(600))


def test_a_result_that_dies_with_its_worker_is_a_clear_error(client, kill_a_worker, monkeypatch):
    """It dies after it has finished and before it is fetched, and its task may run nowhere else."""
    address, gather = max(client.nthreads()), client.gather

    def kill_and_gather(futures, **options):
        assert futures[0].exception() is None  # which waits for the task
        kill_a_worker()
        return gather(futures, **options)

    monkeypatch.setattr(client, "gather", kill_and_gather)
    with cluster_for(client, 1) as cluster, pytest.raises(InputError, match="lost the worker"):
        cluster.results([cluster.submit("pinned", int, workers=[address])], needed=[address])


@pytest.mark.parametrize(("count", "protocol"), [(1, "tcp"), (3, "tcp"), (4, "tcp"), (7, "tcp"), (3, "tls")])
def test_any_number_of_workers_add_and_gather(count, protocol, request):
    """Workers in this process are enough here, and they still talk over TCP."""
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    from foldwise.cluster.communicator import Rendezvous, communicator

    def connect_peers(addresses, rank):
        with communicator("rendezvous", addresses, rank) as network:
            assert all(isinstance(peer, ssl.SSLSocket) == (protocol == "tls") for peer in network._peers.values())
            return (
                network.all_reduce(np.array([[1, 2**rank]])).tolist(),
                all_gather(network, np.array([-0.1 * rank])).tobytes(),
                network.all_reduce(np.array([0.1 * rank])),
            )

    async def run():
        security = request.getfixturevalue("security") if protocol == "tls" else None
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": protocol, "security": security}
        async with (
            distributed.Scheduler(port=0, **local) as scheduler,
            distributed.Client(scheduler.address, security=security, asynchronous=True, set_as_default=False) as client,
        ):
            workers = [await distributed.Worker(scheduler.address, nthreads=1, **local) for _ in range(count)]
            await client.register_plugin(Rendezvous("rendezvous"))
            addresses = [worker.address for worker in workers]
            found = await client.gather(
                [
                    client.submit(connect_peers, addresses, rank, workers=address)
                    for rank, address in enumerate(addresses)
                ]
            )
            await client.unregister_worker_plugin("rendezvous")
            await asyncio.gather(*(worker.close() for worker in workers))
            return found

    found = asyncio.run(run())
    for sums, gathered, floats in found:
        assert (sums, gathered, floats) == ([[count, 2**count - 1]], (-0.1 * np.arange(count)).tobytes(), found[0][2])
