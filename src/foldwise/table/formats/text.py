"""A text file as blocks of UTF-8."""

import codecs
import io
import logging
import re
from typing import IO

from foldwise.errors import InputError
from foldwise.table.limits import MAX_ROW_BYTES, MEGABYTE

BLOCK_BYTES = 8 * MEGABYTE
# Among all the encodings that there are, a few accented letters could be anything.
_LIKELY_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "gb18030", "cp949"),
)
_EVIDENCE_BYTES = 1 << 16
_SHOWN_CHARACTERS = 120
_UNUSUAL_BYTE = re.compile(rb"[^\x01-\x7f]")

logger = logging.getLogger(__name__)


class Text:
    """A reader takes whole rows from the start of `pending`, and calls `extend` for more."""

    def __init__(self, head: bytes, rest: IO[bytes], origin: str, encoding: str | None) -> None:
        self.origin = origin
        self.pending = b""
        self.line = 1  # the number of the first pending line
        self.is_last = False  # whether `pending` runs to the end of the file
        self._rest, self._encoding = rest, codecs.lookup(encoding or _encoding_of(head)).name
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self._add(head, BLOCK_BYTES)
        self.pending = self.pending.removeprefix(codecs.BOM_UTF8)
        if encoding is None and not self._encoding.startswith("utf"):
            # The bytes cannot settle which code page a file is in, but its owner can tell at a glance.
            sample = next((line for line in io.BytesIO(self.pending) if not line.isascii()), b"")
            logger.warning(
                "%s is not Unicode, so it is read as %s, which gives %r. If that is wrong, name the --encoding.",
                origin,
                self._encoding,
                sample.decode(errors="replace").strip()[:_SHOWN_CHARACTERS],
            )

    @property
    def is_json(self) -> bool:
        return bool(re.match(rb'\s*(\[\s*)?\{\s*("(\\.|[^"\\])*"\s*:|\})', self.pending))

    def take(self, size: int, lines: int) -> None:
        self.pending = self.pending[size:]
        self.line += lines

    def extend(self, blocks: int = 1) -> bool:
        """Read on, or say that the file has ended."""
        if self.is_last:
            return False
        if len(self.pending) > MAX_ROW_BYTES:
            raise InputError(
                f"The row on line {self.line} of {self.origin} is over {MAX_ROW_BYTES // MEGABYTE} MB, the limit. "
                "Shorten it, or look for an unclosed quote."
            )
        self._add(self._rest.read(blocks * BLOCK_BYTES), blocks * BLOCK_BYTES)
        return True

    def _add(self, block: bytes, asked: int) -> None:
        self.is_last = len(block) < asked
        try:
            if not (self._encoding == "utf-8" and block.isascii() and not self._decoder.getstate()[0]):
                block = self._decoder.decode(block, self.is_last).encode()
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self.line + self.pending.count(b"\n") + before.count(b"\n")
            raise InputError(
                f"Line {line} of {self.origin} is not {self._encoding} text. Name the file's encoding with --encoding."
            ) from error
        self.pending += block
        if self.is_last:
            self.pending = self.pending.rstrip(b"\x1a")  # the end-of-file mark of DOS programs


def _encoding_of(head: bytes) -> str:
    if head.isascii() and b"\0" not in head:
        return "utf-8"
    import chardet

    # The evidence is where the text stops being ASCII. Units of four bytes keep UTF-16 and UTF-32 aligned.
    start = max(0, next(_UNUSUAL_BYTE.finditer(head)).start() - 256) // 4 * 4
    found = chardet.detect(head[start:], max_bytes=_EVIDENCE_BYTES, include_encodings=_LIKELY_ENCODINGS)
    return found["encoding"] or "utf-8"
