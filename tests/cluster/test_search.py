import ipaddress
import os
import subprocess
import sys
import threading
import time
from itertools import count

import numpy as np
import polars as pl
import psutil
import pytest
from sklearn.dummy import DummyClassifier

import foldwise
from foldwise import InputError

OPTIONS = {"effort": "quick", "folds": 3, "models": ["linear", "boosting", "tree", "ensemble"]}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    x, kind = random.normal(size=(3, 500)), random.integers(30, size=500)
    y = x[0] + x[1] * x[2] + kind % 2 + random.normal(size=500) > 0.5
    return pl.DataFrame({"a": x[0], "b": x[1], "c": x[2], "kind": [f"kind {code}" for code in kind], "y": y})


def saved(model, folder):
    model.save(folder / "model.fw")
    return (folder / "model.fw").read_bytes()


@pytest.fixture(scope="module")
def local_file(table, tmp_path_factory):
    return saved(foldwise.fit(table, "y", **OPTIONS), tmp_path_factory.mktemp("local"))


def test_the_file_equals_the_local_one_and_every_unit_runs_on_a_worker(
    client, table, local_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("foldwise.selection.trials.Trials.run", None)
    model = foldwise.fit(table, "y", scheduler=client.scheduler.address, **OPTIONS)
    assert saved(model, tmp_path) == local_file


def test_a_killed_worker_changes_nothing(client, kill_a_worker, table, local_file, tmp_path, monkeypatch):
    from foldwise.cluster.connection import Cluster

    calls, results, killed = count(), Cluster.results, []

    def kill_at_the_sixth(cluster, futures):
        if next(calls) == 5:
            killed.append(kill_a_worker())
        return results(cluster, futures)

    monkeypatch.setattr(Cluster, "results", kill_at_the_sixth)
    assert saved(foldwise.fit(table, "y", scheduler=client, **OPTIONS), tmp_path) == local_file
    assert killed


def test_guests_travel_and_fail_as_they_do_here(client, table):
    class Broken(DummyClassifier):
        def fit(self, X, y):
            raise OSError("no luck")

    options = {"models": [DummyClassifier(), Broken()], "folds": 2, "diagnostics": False}
    summary = foldwise.fit(table, "y", scheduler=client, **options).summary()
    assert summary == foldwise.fit(table, "y", **options).summary()
    assert summary["failed"] == [{"name": "Broken", "reason": "OSError: no luck"}]


def test_a_stopped_wait_stops_the_task(client):
    from concurrent.futures import CancelledError

    from foldwise.cluster import cluster_for
    from foldwise.cluster.tasks import cancellable
    from foldwise.runtime.threads import checkpoint, stopping

    def endless():
        with cancellable():
            while True:
                checkpoint()
                time.sleep(0.01)

    def running():
        return sum(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())

    stop = threading.Event()
    with cluster_for(client, 1) as cluster:
        future = cluster.submit("endless", endless)
        while not running():
            time.sleep(0.01)
        stop.set()
        with stopping(stop), pytest.raises(CancelledError):
            cluster.results([future])
    assert any(not running() or time.sleep(0.05) for _ in range(600))


def test_a_cluster_without_workers_is_an_error_and_no_failed_candidate(client, table, monkeypatch):
    from foldwise.cluster import connection

    monkeypatch.setattr(connection, "WORKERLESS_SECONDS", 0.1)
    with connection.local_cluster(0) as empty, pytest.raises(InputError, match="no worker"):
        foldwise.fit(table, "y", scheduler=empty.scheduler_address)


def test_a_local_cluster_listens_only_on_loopback(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    hosts = [one.laddr.ip for process in processes for one in process.net_connections() if one.status == "LISTEN"]
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)


def test_a_wrong_scheduler_is_named(client, table):
    with pytest.raises(InputError, match="Give 'local', an address"):
        foldwise.fit(table, "y", scheduler="threads")


def test_without_the_extra_one_line_says_what_to_install(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"dask extra.*pip install"):
        foldwise.fit(table, "y", scheduler="local")


def test_dask_is_imported_only_for_a_cluster():
    script = "import sys, foldwise.pipeline.predicting; sys.exit('dask' in sys.modules)"
    assert not subprocess.run([sys.executable, "-c", script]).returncode
