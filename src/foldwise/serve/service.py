"""A model's answers as plain values."""

from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.explain.reasons import top_reasons
from foldwise.fitted.record import Fitted
from foldwise.pipeline.later import read_rows
from foldwise.serve.question import Question, Refusal
from foldwise.table.inputs import Inputs
from foldwise.table.rows import Lines

# Engines choose their kernels by the number of rows, and by how far those lie from the training rows.
_WARM_UP_ROWS = (1, 2, 100, 6_000)
_WARM_UP_CELLS = 500_000
_FAR_AWAY = 1e300


class Service:
    def __init__(self, fitted: Fitted, threads: int) -> None:
        self.fitted, self._threads = fitted, threads
        self._reader, self._classes = fitted.schema.row_reader, fitted.target.classes.tolist()

    def read(self, question: Question, usual_only: bool = False) -> tuple[Lines, list[str]]:
        """The rows' values, and the warnings about them."""
        try:
            values, novelties = read_rows(self.fitted, question.rows, usual_only=usual_only)
        except InputError as error:
            raise Refusal.of_rows(error) from None
        return values, novelties.messages()

    def predict(self, values: Lines) -> dict[str, list[Any]]:
        """The parts of an answer that have an item for each row."""
        return self._parts(self._predict(self._reader.inputs(values)))

    def _predict(self, inputs: Inputs) -> np.ndarray:
        try:
            return self.fitted.predict(inputs, self._threads)
        except InputError as error:
            raise Refusal.of_rows(error) from None

    def _parts(self, prediction: np.ndarray) -> dict[str, list[Any]]:
        found = {"predictions": self.fitted.decide(prediction).tolist()}
        return found | {"probabilities": prediction.tolist()} if self._classes else found

    def finish(self, parts: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
        return parts | ({"classes": self._classes, "warnings": warnings} if self._classes else {"warnings": warnings})

    def answer(self, question: Question) -> dict[str, Any]:
        values, warnings = self.read(question)
        inputs = self._reader.inputs(values)
        prediction = self._predict(inputs)
        parts = self._parts(prediction)
        if question.coverage:
            parts |= self._bounds(inputs, prediction, question.coverage)
            warnings += filter(None, [self.fitted.conformal.caveat])
        if question.reasons:
            parts["reasons"] = self._reasons(inputs, question.reasons)
        return self.finish(parts, warnings)

    def _bounds(self, inputs: Inputs, prediction: np.ndarray, coverage: float) -> dict[str, list[Any]]:
        try:
            if not self._classes:
                return {
                    "intervals": self.fitted.conformal.interval(inputs, prediction, self._threads, coverage).tolist()
                }
            chosen = self.fitted.conformal.sets(prediction, coverage).tolist()
        except InputError as error:
            raise Refusal(str(error), "coverage") from None
        return {"sets": [list(compress(self._classes, row)) for row in chosen]}

    def _reasons(self, inputs: Inputs, count: int) -> list[list[str]]:
        try:
            return top_reasons(self.fitted, inputs, count, self._threads)
        except InputError as error:
            raise Refusal.of_rows(error) from None

    def warm_up(self) -> None:
        """Compile or load every kernel that a request can need, and build the search structures."""
        blank, conformal = dict.fromkeys(self._reader.names), self.fitted.decision.conformal
        far = blank | {column.name: _FAR_AWAY for column in self._reader.columns if column.kind == "number"}
        coverage = None if conformal is None else conformal.coverages[-1] / 2
        questions = [Question([blank] * min(rows, _WARM_UP_CELLS // len(blank)), coverage) for rows in _WARM_UP_ROWS]
        for question in [*questions, Question([far]), *(Question([blank] * rows, reasons=1) for rows in (1, 2))]:
            with suppress(Refusal):
                self.answer(question)
