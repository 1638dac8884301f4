"""A real server, on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPResponse

import httpx
import psutil
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from foldwise.cli import main
from tests.fitted.make_fixtures import FORMAT_1

MODEL, ROW = str(FORMAT_1 / "ensemble.fw"), json.loads((FORMAT_1 / "rows.json").read_text())[-3]
EXAMPLES = int(os.environ.get("FOLDWISE_FUZZ", 15))


@pytest.fixture(scope="module")
def serving():
    """The last test to use it stops it."""
    command = [sys.executable, "-m", "foldwise", "serve", MODEL, "--port", "0", "--workers", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            assert address.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                while server.poll() is None:
                    with suppress(httpx.ConnectError):
                        assert client.get("/health").status_code == 200
                        break
                    time.sleep(0.05)
                yield server, client
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(), server]:
                    process.kill()


def test_schemathesis_finds_no_server_error_and_nothing_undocumented(serving):
    _, client = serving
    schema = schemathesis.openapi.from_url(str(client.base_url.join("/openapi.json")))
    statuses = set()
    for mode in schemathesis.GenerationMode:

        @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
        @given(schema["/predict"]["POST"].as_strategy(generation_mode=mode))
        def check(case):
            response = case.call()
            statuses.add(response.status_code)
            case.validate_response(
                response, checks=[not_a_server_error, status_code_conformance, response_schema_conformance]
            )

        check()
    assert statuses >= {200, 422}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no signal that asks a process to stop")
def test_workers_finish_a_request_in_flight_when_stopped_and_log_no_cell(serving):
    body = json.dumps({"rows": [ROW | {"town": "secret"}]}).encode()
    server, client = serving
    assert client.post("/predict?town=secret", json={"rows": [ROW | {"size": "secret"}]}).status_code == 422
    address = client.base_url.host, client.base_url.port
    with socket.create_connection(address) as connection:
        head = f"POST /predict HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.terminate()
        with pytest.raises(subprocess.TimeoutExpired):  # the supervisor looks for signals twice a second
            server.wait(1)
        connection.sendall(body)
        (response := HTTPResponse(connection)).begin()
        assert len(json.load(response)["predictions"]) == 1
    assert "secret" not in server.communicate(timeout=60)[0]
    assert server.returncode == 0


def test_a_mistake_at_the_start_is_one_line(capsys, monkeypatch):
    def complaint(*arguments):
        with pytest.raises(SystemExit, match="2"):
            main(["serve", *arguments])
        return capsys.readouterr().err.splitlines()[-1]

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --host or --port" in complaint(MODEL, "--port", str(taken.getsockname()[1]))
    assert "not a foldwise model" in complaint(__file__)
    assert "Give a size above 0" in complaint(MODEL, "--max-body-mb", "0")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "needs the serve extra" in complaint(MODEL)


def test_one_worker_answers_as_soon_as_it_has_printed_its_address():
    command = [sys.executable, "-m", "foldwise", "serve", str(FORMAT_1 / "baseline.fw"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127.0.0.1:(\d+)", line)))
            with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
                connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert connection.recv(100).startswith(b"HTTP/1.1 200")
        finally:
            server.kill()
