"""The model file: a header with a version and a checksum, one line of JSON, then arrays in NumPy's format."""

import hashlib
import io
import json
import math
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb

import numpy as np
from numpy.lib import format as npy

from foldwise.errors import InputError
from foldwise.store.output import PathLike, replacing
from foldwise.store.records import MAX_USES, as_tree, decode
from foldwise.store.upgrades import FORMAT_VERSION, upgrade

MAGIC = b"FOLDWISE"
HEADER = struct.Struct("<8sI32s")  # magic, format version, SHA-256 of everything after the header
_MOST_DIMENSIONS, _LARGEST_EMPTY_SHAPE = 4, 1 << 16


class _Arrays:
    """The arrays in their saved form. Equal ones are kept once, since several members may hold the same rows."""

    def __init__(self) -> None:
        self.saved: list[bytes] = []
        self._positions: dict[bytes, tuple[int, int]] = {}  # the latest position, and how often it is used

    def store(self, array: np.ndarray) -> int:
        npy.write_array(stream := io.BytesIO(), np.asarray(array, order="C"), version=(2, 0), allow_pickle=False)
        content = stream.getvalue()
        position, uses = self._positions.get(content, (0, MAX_USES))
        if uses == MAX_USES:
            position, uses = len(self.saved), 0
            self.saved.append(content)
        self._positions[content] = position, uses + 1
        return position


def save_record(record: object, path: PathLike) -> None:
    """Write a frozen dataclass to `path`, atomically."""
    arrays, checksum = _Arrays(), hashlib.sha256()
    parts = [json.dumps(as_tree(record, arrays.store), allow_nan=False).encode() + b"\n", *arrays.saved]
    for part in parts:
        checksum.update(part)
    with replacing(path) as stream:
        stream.writelines([HEADER.pack(MAGIC, FORMAT_VERSION, checksum.digest()), *parts])


def load_record[T](path: PathLike, root: type[T]) -> T:
    """Read a record of type `root` from a file of this format or an earlier one."""
    version, body = _verified(path)
    stream = io.BytesIO(body)
    with blaming(path):
        tree = json.loads(stream.readline())
        arrays = []
        while stream.tell() < len(body):
            arrays.append(_read_array(stream, len(body)))
        return decode(upgrade(tree, version), root, arrays)


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """For a block that first uses a file's contents. Wrong ones can make any check fail in any way."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        # Only compiling and the kernel cache run Numba's Python code, and their failures are this machine's.
        if any(frame.f_globals.get("__name__", "").startswith("numba.") for frame, _ in walk_tb(error.__traceback__)):
            raise
        raise _damaged(path, str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__) from error


def _damaged(path: PathLike, cause: str) -> InputError:
    return InputError(f"The model file {os.fspath(path)!r} is damaged: {cause}. Copy it again, or fit a new model.")


def _verified(path: PathLike) -> tuple[int, bytes]:
    """The file's format, and what follows its header."""
    name = repr(os.fspath(path))
    try:
        with Path(path).expanduser().open("rb") as stream:
            header = stream.read(HEADER.size)
            if not header.startswith(MAGIC):
                raise InputError(f"{name} is not a foldwise model. Give a file that `foldwise fit` wrote.")
            body = stream.read()
    except OSError as error:
        raise InputError(f"Cannot read the model {name}: {error.strerror}. Check the path.") from error
    if len(header) < HEADER.size:
        raise _damaged(path, "it is cut short")
    _, version, checksum = HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format {version}, and this foldwise reads {FORMAT_VERSION}. Upgrade foldwise.")
    if version < 1 or hashlib.sha256(body).digest() != checksum:
        raise _damaged(path, "its checksum does not match")
    return version, body


def _read_array(stream: io.BytesIO, size: int) -> np.ndarray:
    """Unlike `numpy.load`, allocate only what the file holds, whatever shape its header claims."""
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_2_0(stream)
    if fortran_order or len(shape) > _MOST_DIMENSIONS or min(shape, default=0) < 0 or not _is_plain(dtype):
        raise ValueError("an array has a wrong layout")
    # An empty array costs no bytes, but what is computed from it can be as large as its other dimensions.
    if math.prod(filter(None, shape)) > max(size, _LARGEST_EMPTY_SHAPE):
        raise ValueError("an array is larger than the file")
    data = stream.read(math.prod(shape) * dtype.itemsize)
    largest = {"b": ("u1", 1), "U": ("u4", sys.maxunicode)}.get(dtype.kind)
    if largest and np.frombuffer(data, largest[0]).max(initial=0) > largest[1]:
        raise ValueError("an array holds a value that its type does not have")
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _is_plain(dtype: np.dtype) -> bool:
    """Booleans, numbers or strings, or a structure of numbers."""
    if dtype.names:
        return all(dtype[name].kind in "iuf" and _is_plain(dtype[name]) for name in dtype.names)
    return dtype.isnative and (
        dtype.itemsize > 0 if dtype.kind == "U" else dtype.kind in "biuf" and dtype.itemsize <= 8
    )
