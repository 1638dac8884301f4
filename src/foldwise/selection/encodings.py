"""Training rows in each encoding that is asked for, each learned once."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from foldwise.families.base import Device, Encoding, Sample
from foldwise.features import CrossedEncoder, DenseEncoder, Encoder, LinearEncoder, Matrix, TreeEncoder
from foldwise.features.cells import Cells, cells_of
from foldwise.features.screening import screen
from foldwise.features.start import Start
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

Made = TypeVar("Made")


class Encoded(NamedTuple):
    encoder: Encoder
    sample: Sample
    queries: Matrix | None


class Encodings:
    def __init__(self, rows: Dataset, classes: int, seed: int, device: Device, queries: Inputs | None = None) -> None:
        self.rows, self._classes, self._seed, self._queries = rows, classes, seed, queries
        self._device = device
        self._found: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)

    def of(self, encoding: Encoding) -> Encoded:
        encoding = plainest(encoding, self.rows)
        return self._once(encoding, lambda: self._learn(encoding))

    def _once(self, key: object, make: Callable[[], Made]) -> Made:
        with self._locks[key]:
            if key not in self._found:
                self._found[key] = make()
            return self._found[key]

    def _learn(self, encoding: Encoding) -> Encoded:
        rows, (start, cells) = self.rows, self._once("shared", self._shared)
        encoder: Encoder
        if encoding.kind is CrossedEncoder:
            plain = self.of(encoding._replace(kind=TreeEncoder))
            assert isinstance(plain.encoder, TreeEncoder)
            encoder, matrix = CrossedEncoder.extend(plain.encoder, plain.sample.features, rows, self._seed)
        else:
            kept = self._once("kept", lambda: screen(rows, self._seed)) if encoding.is_screened else None
            encoder, matrix = encoding.kind.learn(rows, self._seed, start, kept)
        sample = Sample.of(rows, encoder, matrix, self._classes, self._device)
        return Encoded(encoder, sample, None if self._queries is None else encoder.encode(self._queries, cells))

    def _shared(self) -> tuple[Start, Cells | None]:
        """The steps that all encodings take, for the training rows and for the queries."""
        start = Start.of(self.rows, self._seed)
        return start, None if self._queries is None else cells_of(self._queries, *start.steps)


def plainest(encoding: Encoding, rows: Dataset) -> Encoding:
    """Without text, two of the encoders are one."""
    is_dense = encoding.kind is LinearEncoder and not rows.inputs.texts
    return encoding._replace(kind=DenseEncoder) if is_dense else encoding
