import asyncio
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


@pytest.mark.parametrize("count", [1, 3, 4, 7])
def test_any_number_of_workers_add_and_gather(count):
    """Workers in this process are enough here, and they still talk over TCP."""
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    from foldwise.cluster.communicator import Rendezvous, communicator

    def connect_peers(addresses, rank):
        with communicator("rendezvous", addresses, rank) as network:
            return (
                network.all_reduce(np.array([[1, 2**rank]])).tolist(),
                network.all_gather(str(rank)),
                network.all_reduce(np.array([0.1 * rank])),
            )

    async def run():
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with (
            distributed.Scheduler(port=0, **local) as scheduler,
            distributed.Client(scheduler.address, asynchronous=True, set_as_default=False) as client,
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
        assert (sums, gathered, floats) == ([[count, 2**count - 1]], [*map(str, range(count))], found[0][2])
