"""The model file: a header with a version and a checksum, one line of JSON, then arrays in NumPy's format."""

import hashlib
import io
import json
import math
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError
from typing import TypeVar

import numpy as np
from numpy.lib import format as npy

from foldwise.errors import InputError
from foldwise.store.output import PathLike, replacing
from foldwise.store.records import decode, encode

MAGIC = b"FOLDWISE"
FORMAT_VERSION = 1
HEADER = struct.Struct("<8sI32s")  # magic, format version, SHA-256 of everything after the header

Record = TypeVar("Record")


def save_record(record: object, path: PathLike) -> None:
    """Write a frozen dataclass to `path`, atomically."""
    arrays: list[np.ndarray] = []
    body = io.BytesIO()
    body.write(json.dumps(encode(record, arrays), allow_nan=False).encode() + b"\n")
    for array in arrays:
        npy.write_array(body, np.asarray(array, order="C"), version=(2, 0), allow_pickle=False)
    with replacing(path) as stream:
        stream.write(HEADER.pack(MAGIC, FORMAT_VERSION, hashlib.sha256(body.getbuffer()).digest()))
        stream.write(body.getbuffer())


def load_record(path: PathLike, root: type[Record], parts: Iterable[type]) -> Record:
    """Read a record of type `root`, which may hold records of the types in `parts` and of no other."""
    body = _verified_body(path)
    stream = io.BytesIO(body)
    try:
        tree = json.loads(stream.readline())
        arrays = []
        while stream.tell() < len(body):
            arrays.append(_read_array(stream))
        record = decode(tree, arrays, [root, *parts])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, SyntaxError, TokenError) as error:
        raise damaged(path, str(error)) from error
    if not isinstance(record, root):
        raise damaged(path, "it holds no model")
    return record


def damaged(path: PathLike, cause: str) -> InputError:
    """The error for a model file that cannot be trusted."""
    return InputError(f"The model file {os.fspath(path)!r} is damaged: {cause}. Copy it again, or fit a new model.")


def _verified_body(path: PathLike) -> bytes:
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
        raise damaged(path, "it is cut short")
    _, version, checksum = HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format {version}, and this foldwise reads {FORMAT_VERSION}. Upgrade foldwise.")
    if version < FORMAT_VERSION or hashlib.sha256(body).digest() != checksum:
        raise damaged(path, "its checksum does not match")
    return body


def _read_array(stream: io.BytesIO) -> np.ndarray:
    """Unlike `numpy.load`, allocate only what the file holds, whatever shape its header claims."""
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_2_0(stream)
    if fortran_order or min(shape, default=0) < 0:
        raise ValueError("an array has a wrong layout")
    data = stream.read(math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()  # frombuffer refuses Python objects
