"""Output files: checked before the work starts, and replaced whole or not at all."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from foldwise.errors import InputError

PathLike = str | os.PathLike[str]

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TABLE_SUFFIXES = (
    ".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".jsonl", ".ndjson", ".arrow", ".feather", ".gz", ".zip",
)  # fmt: skip


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Return the file that writing to `path` would replace, or say why it cannot be written."""
    with _explaining_failure(path):
        destination = Path(os.path.realpath(Path(path).expanduser()))
        if not destination.parent.is_dir():
            raise _refusal(path, "its folder does not exist", "Create the folder, or choose another path")
        if destination.exists():
            if not destination.is_file():
                raise _refusal(path, "it is a folder or a device", "Name a file")
            sources = [Path(source).expanduser() for source in inputs]
            if any(source.exists() and destination.samefile(source) for source in sources):
                raise _refusal(path, "it is an input of this run")
            if not os.access(destination, os.W_OK):
                raise _refusal(path, "it is read-only")
        # Only a real attempt sees read-only mounts and access control lists.
        tempfile.TemporaryFile(dir=destination.parent).close()
    return destination


def check_model(path: PathLike) -> None:
    """A model does not know the file that it was fitted on, so it replaces no table at all."""
    _spare(path, _TABLE_SUFFIXES, ".fw")


def check_report(path: PathLike) -> None:
    _spare(path, (*_TABLE_SUFFIXES, ".fw"), ".html")


def _spare(path: PathLike, suffixes: tuple[str, ...], usual: str) -> None:
    destination = check_output(path)
    if destination.suffix.lower() in suffixes and destination.exists():
        raise _refusal(path, f"that would replace a {destination.suffix} file", f"End the name with {usual}")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes become the file at `path` once the block has succeeded."""
    destination = check_output(path)
    temporary = destination.with_name(f".foldwise-{uuid.uuid4().hex}.tmp")
    try:
        with _explaining_failure(path):
            with temporary.open("xb") as stream:
                if destination.exists():
                    shutil.copymode(destination, temporary)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(destination)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _explaining_failure(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_refusal(repr(os.fspath(path)), error, "choose another path") from error


def write_refusal(what: str, error: OSError, cure: str) -> InputError:
    """What a user is told of a write that failed."""
    cure = f"Free some space, or {cure}" if error.errno in _OUT_OF_SPACE else cure[0].upper() + cure[1:]
    return InputError(f"Cannot write {what}: {error.strerror or error}. {cure}.")


def _refusal(path: PathLike, cause: str, cure: str = "Choose another path") -> InputError:
    return InputError(f"Cannot write {os.fspath(path)!r}: {cause}. {cure}.")
