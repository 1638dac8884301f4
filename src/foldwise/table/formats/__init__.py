"""Files as batches of rows. A file's first bytes tell its format, so standard input needs no name."""

import gzip
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import polars as pl

from foldwise.errors import InputError
from foldwise.table.cells import Table
from foldwise.table.formats.columnar import read_arrow_stream, read_columnar
from foldwise.table.formats.delimited import read_delimited
from foldwise.table.formats.excel import read_excel
from foldwise.table.formats.json_lines import read_json_lines
from foldwise.table.formats.text import BLOCK_BYTES, Text
from foldwise.table.limits import MAX_EXPANSION, require_expansion
from foldwise.table.options import Expected, Reading

STANDARD_INPUT = "-"

_GZIP = b"\x1f\x8b"
_BINARY_READERS: dict[bytes, Callable[..., Iterator[tuple[Table, float]]]] = {
    b"PAR1": partial(read_columnar, pl.scan_parquet),
    b"ARROW1": partial(read_columnar, pl.scan_ipc),
    b"\xff\xff\xff\xff": read_arrow_stream,
    b"PK\x03\x04": read_excel,
    b"\xd0\xcf\x11\xe0": read_excel,
}
_OTHER_COMPRESSIONS = (b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")  # xz, Zstandard and bzip2
_NO_TABLES = (b"FOLDWISE", b"%PDF-", b"\x89PNG", b"\x93NUMPY", b"SQLite format", *_OTHER_COMPRESSIONS)
_BINARY_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".xlsx")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LIBRARY_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, zlib.error, EOFError, gzip.BadGzipFile)


def read_file(path: Path, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    """Each batch, and about what share of the file has been read by its end."""
    is_piped = str(path) == STANDARD_INPUT
    origin = "standard input" if is_piped else repr(str(path))
    try:
        with nullcontext(sys.stdin.buffer) if is_piped else path.open("rb") as stream:
            yield from _read(stream, None if is_piped or not path.is_file() else path, origin, reading, expected)
    except _LIBRARY_ERRORS as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"Cannot read {origin}: {cause}. Export the table again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {origin}: {error.strerror or error}. Check the path.") from error


def _read(
    stream: IO[bytes], path: Path | None, origin: str, reading: Reading, expected: Expected
) -> Iterator[tuple[Table, float]]:
    """`path` is None for a pipe, which can be read only once and in order."""
    suffix = path.suffix.lower() if path else ""
    with ExitStack() as cleanup:

        def spooled(head: bytes, rest: IO[bytes]) -> Path:
            copy = Path(cleanup.enter_context(TemporaryDirectory(prefix="foldwise-"))) / "table"
            with copy.open("wb") as file:
                file.write(head)
                shutil.copyfileobj(rest, file)
            return copy

        head, disk = stream.read(BLOCK_BYTES), stream if path else None
        if head.startswith(_GZIP):
            disk = cleanup.enter_context((path or spooled(head, stream)).open("rb"))
            _refuse_bomb(disk, origin)
            stream, path = cast(IO[bytes], cleanup.enter_context(gzip.GzipFile(fileobj=disk))), None
            head = stream.read(BLOCK_BYTES)
        for magic, reader in _BINARY_READERS.items():
            if head.startswith(magic) and (b"\0" in head or not magic.isalnum()):
                yield from reader(path or spooled(head, stream), origin, reading, expected)
                return
        if head.startswith(_NO_TABLES) or suffix in _BINARY_SUFFIXES:
            raise InputError(
                f"Cannot read {origin}: it is damaged, or of another format. "
                "Give CSV, Parquet, Arrow, Excel or JSON lines, plain or gzipped."
            )
        text = Text(head, stream, origin, reading.encoding)
        is_json = (text.is_json or suffix in _JSON_SUFFIXES) and reading.separator is None
        for batch in read_json_lines(text) if is_json else read_delimited(text, reading, expected):
            yield batch, min(1.0, disk.tell() / (os.fstat(disk.fileno()).st_size or 1)) if disk else 1.0


def _refuse_bomb(packed: IO[bytes], origin: str) -> None:
    """Look ahead without keeping anything, for only as long as the file expands beyond belief."""
    size, unpacked = os.fstat(packed.fileno()).st_size, 0
    with gzip.GzipFile(fileobj=packed) as stream:
        while (length := len(stream.read(BLOCK_BYTES))) and (unpacked := unpacked + length):
            require_expansion(min(size, packed.tell()), unpacked, origin)
            if unpacked > 8 * BLOCK_BYTES and unpacked < MAX_EXPANSION * packed.tell():
                break
    packed.seek(0)
