"""Output files: checked before the work starts, and replaced whole or not at all."""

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
        raise _refusal(path, error.strerror or str(error)) from error


def _refusal(path: PathLike, cause: str, cure: str = "Choose another path") -> InputError:
    return InputError(f"Cannot write {os.fspath(path)!r}: {cause}. {cure}.")
