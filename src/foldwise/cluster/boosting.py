"""Boosting on rows that stay on the workers: one long task on each, which holds a shard."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from distributed import Future, get_worker, secede

from foldwise.cluster.communicator import Rendezvous, communicator
from foldwise.cluster.connection import Cluster
from foldwise.cluster.pieces import deal
from foldwise.cluster.tasks import cancellable, unique_name
from foldwise.engines.trees.binning import Bins, blank_table
from foldwise.engines.trees.boosting import BoostingProblem, BoostingSettings
from foldwise.engines.trees.boosting.distributed import boost_part
from foldwise.models.trees.boosted import BoostedTrees, BoostingLoss

# Consecutive rows: their bins as (columns, rows) uint8, their target, and their weights if any.
Chunk = tuple[np.ndarray, np.ndarray, np.ndarray | None]
Job = tuple[BoostingLoss, BoostingSettings]


@dataclass(frozen=True)
class Trained:
    models: list[BoostedTrees]
    rows: int
    collectives: int  # the first worker's all-reduces
    bytes_sent: int  # by that worker


def boost_sharded(cluster: Cluster, chunks: Sequence[Future], bins: Bins, jobs: Sequence[Job]) -> Trained:
    """For each job, the model that `boost` would fit to all the chunks in order, or else a `ClusterError`."""
    counts = cluster.results([cluster.submit("count", _count, chunk) for chunk in chunks])
    shards: dict[str, list[Future]] = {}
    for chunk, count, address in zip(chunks, counts, deal(counts, cluster.workers()), strict=True):
        if count:
            shards.setdefault(address, []).append(chunk)
    rendezvous, addresses = Rendezvous(unique_name("rendezvous")), list(shards)
    with cluster.installed(rendezvous):
        futures = [
            cluster.submit(
                "boost", partial(_boost, rendezvous.name, addresses, rank, bins, jobs), shard, workers=[address]
            )
            for rank, (address, shard) in enumerate(shards.items())
        ]
        models, collectives, bytes_sent = pickle.loads(cluster.results(futures, needed=addresses)[0])
    return Trained(models, sum(counts), collectives, bytes_sent)


def _count(chunk: Chunk) -> int:
    return len(chunk[1])


def _boost(
    rendezvous: str, addresses: list[str], rank: int, bins: Bins, jobs: Sequence[Job], shard: list[Chunk]
) -> bytes:
    secede()  # or two fits at once could each hold a thread that the other waits for
    with cancellable(), communicator(rendezvous, addresses, rank) as network:
        columns, targets, weights = zip(*shard, strict=True)
        y = np.concatenate(targets, dtype=np.float64)
        weight = None if weights[0] is None else np.concatenate(weights)
        table = blank_table(bins, np.zeros(len(y), bool))
        np.concatenate(columns, axis=1, out=table.columns[:, : len(y)])
        threads = get_worker().state.nthreads
        models = [
            boost_part(BoostingProblem(table, y, weight, loss), settings, threads, network) for loss, settings in jobs
        ]
    # For the client, over Dask's own comms. As bytes, for the reason that `trials._run` gives.
    return b"" if rank else pickle.dumps((models, network.collectives, network.bytes_sent))
