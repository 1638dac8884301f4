"""Standard output that takes every byte, or fails with a message.

Python's own may drop the rest of a short write when it is unbuffered, and when it is buffered reports a failure only as
it exits. This one holds nothing back, so a failure is raised by the write that met it.
"""

import errno
import io
import os
import select
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import BinaryIO

from foldwise.store.output import write_refusal


class _WholeWriter(io.BufferedIOBase):
    name = "<stdout>"

    def __init__(self, stream: BinaryIO | None) -> None:
        """`stream` is None if the process was started with its output closed."""
        self._stream = stream

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        return super().fileno() if self._stream is None else self._stream.fileno()

    def write(self, content: Buffer) -> int:
        rest = whole = memoryview(content).cast("B")
        with _explaining_failure():
            while rest:
                if self._stream is None:
                    raise OSError(errno.EBADF, "it is closed")
                if not (written := self._stream.write(rest)):  # a non-blocking pipe that is full
                    select.select([], [self._stream], [])
                rest = rest[written or 0 :]
        return len(whole)


@contextmanager
def checked_stdout() -> Iterator[None]:
    """While the block runs, a failed write raises `InputError`, and a closed pipe `BrokenPipeError`."""
    given = sys.stdout
    if given is not None and not isinstance(given, io.TextIOWrapper):  # a notebook's, or another stand-in
        yield
        return
    if given is not None:
        given.flush()
    stream = None if given is None else getattr(given.buffer, "raw", given.buffer)
    # A label need not fit the terminal's encoding.
    encoding = None if given is None else given.encoding
    text = io.TextIOWrapper(_WholeWriter(stream), encoding, "backslashreplace", write_through=True)
    with redirect_stdout(text):
        try:
            yield
        finally:
            if isinstance(stream, io.FileIO):
                with _explaining_failure():  # a network disk may report a failure only when a descriptor closes
                    os.close(os.dup(stream.fileno()))


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise write_refusal("the whole result to standard output", error, "send it elsewhere") from error
