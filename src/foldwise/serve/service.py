"""A model's answers as plain values, for one request or for a micro-batch of them."""

import asyncio
from contextlib import suppress
from itertools import compress

import numpy as np

from foldwise.errors import InputError
from foldwise.explain.reasons import top_reasons
from foldwise.fitted.record import Fitted
from foldwise.pipeline.new_data import read_rows
from foldwise.serve.request import PredictRequest, RequestError
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Lines

# Engines choose their kernels by the number of rows, and by how far those lie from the training rows.
_WARM_UP_ROWS = (1, 2, 100, 6_000)
_WARM_UP_CELLS = 500_000
_FAR_AWAY = 1e300

type Answer = dict[str, list[object]]


class Service:
    def __init__(self, fitted: Fitted, threads: int) -> None:
        self.fitted, self._pipeline, self._threads = fitted, fitted.pipeline, threads
        self._reader, self._classes = fitted.schema.row_reader, fitted.target.classes.tolist()

    def read(self, request: PredictRequest, usual_only: bool = False) -> tuple[Lines, list[str]]:
        """The rows' values, and the warnings about them."""
        return read_rows(self._pipeline, request.rows, usual_only=usual_only)

    def predict(self, values: Lines) -> Answer:
        """The parts of an answer that have an item for each row."""
        return self._parts(self._pipeline.predict(self._reader.inputs(values), self._threads))

    def _parts(self, prediction: np.ndarray) -> Answer:
        found = {"predictions": self._pipeline.decide(prediction).tolist()}
        return found | {"probabilities": prediction.tolist()} if self._classes else found

    def finish(self, parts: Answer, warnings: list[str]) -> dict[str, object]:
        return parts | ({"classes": self._classes, "warnings": warnings} if self._classes else {"warnings": warnings})

    def answer(self, request: PredictRequest) -> dict[str, object]:
        values, warnings = self.read(request)
        inputs = self._reader.inputs(values)
        prediction = self._pipeline.predict(inputs, self._threads)
        parts = self._parts(prediction)
        if request.coverage:
            try:
                parts |= self._bounds(inputs, prediction, request.coverage)
            except InputError as error:
                raise RequestError(str(error), "coverage") from None
            warnings += filter(None, [self._pipeline.conformal.caveat])
        if request.reasons:
            parts["reasons"] = [*top_reasons(self.fitted, inputs, request.reasons, self._threads)]
        return self.finish(parts, warnings)

    def _bounds(self, inputs: Inputs, prediction: np.ndarray, coverage: float) -> Answer:
        conformal = self._pipeline.conformal
        if not self._classes:
            return {"intervals": conformal.interval(inputs, prediction, self._threads, coverage).tolist()}
        return {"sets": [list(compress(self._classes, row)) for row in conformal.sets(prediction, coverage).tolist()]}

    def warm_up(self) -> None:
        """Compile or load every kernel that a request can need, and build the search structures."""
        blank, conformal = dict.fromkeys(self._reader.names), self.fitted.decision.conformal
        far = blank | {column.name: _FAR_AWAY for column in self._reader.columns if column.kind == "number"}
        coverage = None if conformal is None else conformal.coverages[-1] / 2
        request = PredictRequest.model_construct
        sizes = [min(rows, _WARM_UP_CELLS // len(blank)) for rows in _WARM_UP_ROWS]
        plain = [*(request(rows=[blank] * size, coverage=coverage) for size in sizes), request(rows=[far])]
        for one in [*plain, *(request(rows=[blank] * size, reasons=1) for size in (1, 2))]:
            with suppress(InputError, RequestError):
                self.answer(one)


class MicroBatcher:
    """Predicts small requests together, since most of one row's time is the same for thirty.

    No request waits for others: a batch is whatever the event loop had ready in one turn.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: list[tuple[Lines, asyncio.Future[Answer]]] = []

    def predict(self, values: Lines) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((values, future := loop.create_future()))
        return future

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._resolve([(values, future) for values, future in waiting if not future.cancelled()])

    def _resolve(self, waiting: list[tuple[Lines, asyncio.Future[Answer]]]) -> None:
        try:
            parts = self._service.predict([line for values, _ in waiting for line in values])
        except Exception as error:
            if len(waiting) == 1:
                waiting[0][1].set_exception(error)
            else:  # one client's row must not fail another's
                for request in waiting:
                    self._resolve([request])
            return
        start = 0
        for values, future in waiting:
            future.set_result({name: items[start : start + len(values)] for name, items in parts.items()})
            start += len(values)
