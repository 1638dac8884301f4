"""The body of a request to /predict."""

import re
from typing import Any, NamedTuple

from pydantic_core import from_json

from foldwise.table.cells import CellError

MAX_ROWS, MAX_EXPLAINED_ROWS, MAX_REASONS = 10_000, 100, 100
_FLAG_AS_CURE = re.compile(r"(Respell it, or c|C)hoose with --[-\w ,.]+$")  # a client has no flags


class Question(NamedTuple):
    rows: list[Any]
    coverage: float | None = None
    reasons: int = 0


class Refusal(Exception):
    """A client's mistake. `place` leads from the body to it. The message may quote a cell, so it is never logged."""

    def __init__(self, message: str, *place: str | int, status: int = 422) -> None:
        super().__init__(message)
        self.place, self.status = place, status

    @classmethod
    def of_rows(cls, error: ValueError) -> Refusal:
        if not isinstance(error, CellError):
            return cls(str(error), "rows")
        message = _FLAG_AS_CURE.sub("Send a JSON number or an ISO date.", str(error))
        return cls(message, "rows", error.row, *([] if error.column is None else [error.column]))

    def body(self) -> dict[str, Any]:
        """In the shape of FastAPI's own errors, which generated clients expect."""
        kind = "too_large" if self.status == 413 else "value_error"
        return {"detail": [{"loc": ["body", *self.place], "msg": str(self), "type": kind}]}


def parse(body: bytes) -> Question:
    try:
        fields = from_json(body, cache_strings="keys")  # it takes NaN, which is how Python writes a missing number
    except ValueError as error:
        raise Refusal(f"The body is not JSON: {error}.") from None
    if not isinstance(fields, dict) or not isinstance(rows := fields.get("rows"), list):
        raise Refusal('The body has no list of rows. Send {"rows": [{"column": value}]}.', "rows")
    for name in fields.keys() - Question._fields:
        raise Refusal(f"There is no option {name!r:.60}. The options are coverage and reasons.", name[:60])
    coverage, reasons = fields.get("coverage"), fields.get("reasons")
    if coverage is not None and not (type(coverage) is float and 0 < coverage < 1):
        raise Refusal("Give a coverage between 0 and 1, such as 0.9.", "coverage")
    if reasons is not None and not (type(reasons) in (int, float) and reasons in range(MAX_REASONS + 1)):
        raise Refusal(f"Give a number of reasons from 0 to {MAX_REASONS}, such as 3.", "reasons")
    if not rows:
        raise Refusal("The list of rows is empty. Send at least one.", "rows")
    if len(rows) > (most := MAX_EXPLAINED_ROWS if reasons else MAX_ROWS):
        limit = f"the limit{' with reasons' * bool(reasons)} is {most:,}"
        raise Refusal(f"There are {len(rows):,} rows, and {limit}. Send them in parts.", "rows", status=413)
    return Question(rows, coverage, int(reasons or 0))
