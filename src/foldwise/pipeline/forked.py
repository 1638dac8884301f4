"""Working in a forked child, where Polars would wait for ever on threads that the fork did not copy.

There, calls go to one fresh interpreter, which lives as long as the child does.
"""

import io
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module

import polars as pl

from foldwise.errors import InputError

# The probe takes a millisecond. On a machine so busy that it does not answer, the helper process is only slower.
_PROBE_SECONDS = 2.0

_polars_works_in: dict[int, bool] = {}  # by process; a fork copies its ancestors'


def fork_safe[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a module-level function that uses Polars. Its arguments and result must pickle."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if _polars_works(os.getpid()):
            return function(*arguments, **options)
        return _helper_process(os.getpid()).call(function, arguments, options)

    return call


def _polars_works(process: int) -> bool:
    """Not if an ancestor called us. It may also have used Polars by itself, so a thread that may be lost tries it."""
    if process not in _polars_works_in:
        works = _polars_works_in.keys() <= {process}
        if works and hasattr(os, "fork"):
            probe = threading.Thread(target=lambda: pl.read_csv(b"a\n2\n1\n").to_series().sort(), daemon=True)
            probe.start()
            probe.join(_PROBE_SECONDS)
            works = not probe.is_alive()
        _polars_works_in.setdefault(process, works)
    return _polars_works_in[process]


class _Pickler(pickle.Pickler):
    """Polars' own pickling needs its threads. Lists do not."""

    def reducer_override(self, value: object) -> tuple[type, tuple[object, ...]]:
        if isinstance(value, pl.LazyFrame):
            raise InputError("A forked process cannot collect a LazyFrame. Collect it first, or start with spawn.")
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, ({column.name: column for column in value},)
        if isinstance(value, pl.Series):
            return pl.Series, (value.name, value.to_list(), pl.String if value.dtype == pl.Categorical else value.dtype)
        return NotImplemented


def _pickled(value: object) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


class _HelperProcess:
    def __init__(self) -> None:
        from multiprocessing.connection import Pipe

        self._lock = threading.Lock()
        self._connection, far_end = Pipe()
        with far_end:
            script = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve({far_end.fileno()})"
            command = [sys.executable, "-c", script, *map(str, sys.path)]
            self._process = subprocess.Popen(command, pass_fds=[far_end.fileno()])

    def call[Result](self, function: Callable[..., Result], arguments: object, options: object) -> Result:
        request = _pickled((os.getcwd(), function.__module__, function.__name__, arguments, options))  # noqa: PTH109
        with self._lock:
            try:
                self._connection.send_bytes(request)
                result, error, warnings = self._connection.recv()
            except BaseException as failure:  # a half-finished exchange cannot be resumed
                _helper_process.cache_clear()
                self._process.kill()
                self._process.wait()
                if isinstance(failure, EOFError | ConnectionError):
                    raise RuntimeError("The process that works for this forked one has ended.") from failure
                raise
        for name, message in warnings:
            logging.getLogger(name).warning("%s", message)
        if error is not None:
            raise error
        return result


@cache
def _helper_process(process: int) -> _HelperProcess:
    return _HelperProcess()


def serve(descriptor: int) -> None:
    """Answer calls until the other end closes."""
    from logging.handlers import BufferingHandler
    from multiprocessing.connection import Connection

    connection, log = Connection(descriptor), BufferingHandler(sys.maxsize)
    logging.getLogger("foldwise").addHandler(log)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while request := connection.recv_bytes():
            result, error = None, None
            try:
                folder, module, name, arguments, options = pickle.loads(request)
                os.chdir(folder)
                result = getattr(import_module(module), name).__wrapped__(*arguments, **options)
            except Exception as raised:
                error = raised
            connection.send_bytes(_pickled((result, error, [(line.name, line.getMessage()) for line in log.buffer])))
            log.flush()
