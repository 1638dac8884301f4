"""Training rows in each encoding that is asked for, each fitted once."""

import threading
from typing import NamedTuple

from foldwise.choices import Device
from foldwise.families.base import Encoding, Sample
from foldwise.features.fitting import EncoderFitter
from foldwise.models.encoders import DenseEncoder, Encoder, LinearEncoder, Matrix
from foldwise.models.encoders.base import Arrays, preprocess
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs


class Encoded(NamedTuple):
    encoder: Encoder
    sample: Sample
    queries: Matrix | None


class Encodings:
    """Threads may share one. `queries` are the rows to predict."""

    def __init__(self, rows: Dataset, classes: int, seed: int, device: Device, queries: Inputs | None = None) -> None:
        self.rows, self._classes, self._seed, self._queries = rows, classes, seed, queries
        self._device = device
        self._shared: tuple[EncoderFitter, Arrays | None] | None = None
        self._encoded: dict[Encoding, Encoded] = {}
        self._locks: dict[Encoding | None, threading.Lock] = {}

    def of(self, encoding: Encoding) -> Encoded:
        encoding = plainest(encoding, self.rows)
        with self._locks.setdefault(encoding, threading.Lock()):
            if encoding not in self._encoded:
                fitter, preprocessed = self._shared_steps()
                encoder, matrix = fitter.fit(encoding.kind, encoding.is_screened)
                sample = Sample.of(self.rows, encoder, matrix, self._classes, self._device)
                queries = None if self._queries is None else encoder.transform(self._queries, preprocessed)
                self._encoded[encoding] = Encoded(encoder, sample, queries)
            return self._encoded[encoding]

    def _shared_steps(self) -> tuple[EncoderFitter, Arrays | None]:
        """What all encodings have in common, for the training rows and for the queries."""
        with self._locks.setdefault(None, threading.Lock()):
            if self._shared is None:
                fitter = EncoderFitter(self.rows, self._seed)
                self._shared = fitter, None if self._queries is None else preprocess(self._queries, *fitter.steps)
            return self._shared


def plainest(encoding: Encoding, rows: Dataset) -> Encoding:
    """Without text, two of the encoders are one."""
    is_dense = encoding.kind is LinearEncoder and not rows.inputs.texts
    return encoding._replace(kind=DenseEncoder) if is_dense else encoding
