"""The processes that listen."""

import json
import os
import socket
import sys
from contextlib import AbstractContextManager, suppress

import uvicorn
from fastapi import FastAPI

from foldwise.errors import InputError
from foldwise.runtime.threads import thread_count
from foldwise.serve.app import create_app
from foldwise.store.output import PathLike
from foldwise.store.records import Json

SECONDS_TO_FINISH = 30
_OPTIONS = "FOLDWISE_SERVE_OPTIONS"  # workers are fresh interpreters, and uvicorn passes them no arguments


def run_server(
    model: PathLike,
    host: str,
    port: int,
    workers: int,
    threads: int | None,
    max_body_mb: float,
    while_loading: AbstractContextManager[object],
) -> None:
    """Serve until a signal says to stop. The port opens only once the model can answer."""
    if not 0 < max_body_mb < 1e6:
        raise InputError(f"The body limit is {max_body_mb} MB. Give a size above 0, such as 10.")
    options: Json = {
        "model": os.fspath(model),
        "max_body_mb": max_body_mb,
        "threads": max(1, thread_count(None) // workers) if threads is None else threads,
    }
    with while_loading:  # here a bad file is one message, and the kernels are compiled once for all workers
        app: FastAPI | str = create_app(**options)
    if workers > 1:
        app, os.environ[_OPTIONS] = f"{__name__}:worker_app", json.dumps(options)
    port = _free_port(host, port)
    settings: Json = {
        "host": host,
        "port": port,
        "workers": workers,
        "ws": "none",
        "log_level": "warning",
        "access_log": False,  # a client can put anything in a query string
        "proxy_headers": False,
        "timeout_graceful_shutdown": SECONDS_TO_FINISH,
    }
    if workers > 1:
        _announce(f"Starting {workers} workers", host, port)
        uvicorn.run(app, factory=True, **settings)
    else:
        with suppress(KeyboardInterrupt):
            _Server(uvicorn.Config(app, **settings)).run()


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """A script may connect as soon as it has read the address."""
        await super().startup(sockets)
        _announce("Serving", self.config.host, self.config.port)


def _announce(state: str, host: str, port: int) -> None:
    print(f"{state} on http://{f'[{host}]' if ':' in host else host}:{port} (see /docs)", file=sys.stderr, flush=True)


def worker_app() -> FastAPI:
    return create_app(**json.loads(os.environ[_OPTIONS]))


def _free_port(host: str, port: int) -> int:
    """`port`, or for 0 the system's choice."""
    try:
        if not host:  # which would mean every interface
            raise OSError("the host is empty")
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            return trial.getsockname()[1]
    except (OSError, TypeError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {host!r}, port {port}: {cause}. Choose another --host or --port."
        ) from error
