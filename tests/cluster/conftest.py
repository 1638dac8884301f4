"""One real cluster for all these tests: two worker processes on loopback, which are restarted when killed."""

import os
import shutil
import signal
import subprocess
import time

import pytest


@pytest.fixture(scope="session")
def _client():
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    from foldwise.cluster.connection import local_cluster

    with local_cluster(2) as workers, distributed.Client(workers, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(_client):
    _client.wait_for_workers(2, timeout=120)
    yield _client
    plugins = _client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert not [name for name in plugins if name.startswith("foldwise")], "data was left on the cluster"


@pytest.fixture
def kill_a_worker(client):
    """Gives a function that kills the last worker, and returns once the scheduler knows."""
    address, process = max(client.run(os.getpid).items())

    def kill():
        os.kill(process, getattr(signal, "SIGKILL", signal.SIGTERM))
        while address in client.nthreads():
            time.sleep(0.01)

    return kill


@pytest.fixture(scope="session")
def security(tmp_path_factory):
    """Dask's TLS settings, with one new certificate for every role."""
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    key, cert = str(folder / "key.pem"), str(folder / "cert.pem")
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key, "-out", cert]
    subprocess.run(["openssl", *request], check=True, capture_output=True)
    files = {
        f"tls_{role}_{kind}": path
        for role in ("client", "scheduler", "worker")
        for kind, path in (("key", key), ("cert", cert))
    }
    return distributed.Security(require_encryption=True, tls_ca_file=cert, **files)
