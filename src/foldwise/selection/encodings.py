"""Training rows in each encoding that is asked for, each learned once."""

import threading
from collections import defaultdict
from typing import NamedTuple

from foldwise.families.base import Device, Sample
from foldwise.features import CrossedEncoder, DenseEncoder, Encoder, LinearEncoder, Matrix, TreeEncoder
from foldwise.features.cells import Cells, cells_of
from foldwise.features.encoders import Start, start_from
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs


class Encoded(NamedTuple):
    encoder: Encoder
    sample: Sample
    queries: Matrix | None


class Encodings:
    def __init__(self, rows: Dataset, classes: int, seed: int, device: Device, queries: Inputs | None = None) -> None:
        self.rows, self._classes, self._seed, self._queries = rows, classes, seed, queries
        self._device = device
        self._first: tuple[Start, Cells | None] | None = None
        self._found: dict[type[Encoder], Encoded] = {}
        self._locks: dict[type, threading.Lock] = defaultdict(threading.Lock)

    def of(self, kind: type[Encoder]) -> Encoded:
        kind = plain_kind(kind, self.rows)
        with self._locks[kind]:
            if kind not in self._found:
                self._found[kind] = self._learn(kind)
            return self._found[kind]

    def _learn(self, kind: type[Encoder]) -> Encoded:
        rows, (start, cells) = self.rows, self._shared()
        encoder: Encoder
        if kind is CrossedEncoder:
            plain = self.of(TreeEncoder)
            assert isinstance(plain.encoder, TreeEncoder)
            encoder, matrix = CrossedEncoder.extend(plain.encoder, plain.sample.features, rows, self._seed)
        else:
            encoder, matrix = kind.learn(rows, self._seed, start)
        sample = Sample.of(rows, encoder, matrix, self._classes, self._device)
        return Encoded(encoder, sample, None if self._queries is None else encoder.encode(self._queries, cells))

    def _shared(self) -> tuple[Start, Cells | None]:
        """The steps that all encodings take, for the training rows and for the queries."""
        with self._locks[Encoder]:
            if self._first is None:
                start = start_from(self.rows.inputs)
                self._first = start, None if self._queries is None else cells_of(self._queries, *start[0])
            return self._first


def plain_kind(kind: type[Encoder], rows: Dataset) -> type[Encoder]:
    """Without text, two of the encodings are one."""
    return DenseEncoder if kind is LinearEncoder and not rows.inputs.texts else kind
