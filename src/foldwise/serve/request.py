"""The body of a request to /predict, and the error that answers a mistake in it."""

import re
from typing import Annotated, Any, Self, TypedDict

from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from pydantic_core import from_json

from foldwise.table.cells import CellError

MAX_ROWS, MAX_EXPLAINED_ROWS, MAX_REASONS = 10_000, 100, 100
_FLAG_AS_CURE = re.compile(r"(Respell it, or c|C)hoose with --[-\w ,.]+$")  # a client has no flags
# By field. Pydantic's own errors name no cure, and hold the client's values.
_CURES = {
    "rows": 'The body has no list of rows. Send {"rows": [{"column": value}]}.',
    "coverage": "Give a coverage between 0 and 1, such as 0.9.",
    "reasons": f"Give a number of reasons from 0 to {MAX_REASONS}, such as 3.",
}
_WHOLE_FLOAT = BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)


class PredictRequest(BaseModel, extra="forbid", strict=True):
    """The rows, and options."""

    rows: list[Any] = Field(min_length=1, description="An object for each row.")
    coverage: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None, description="Adds an interval, or a set of classes, that holds the truth in this share of rows."
    )
    reasons: Annotated[int, Field(ge=0, le=MAX_REASONS), _WHOLE_FLOAT] | None = Field(
        default=None, description="Adds up to this many sentences on what moved each prediction."
    )


class ErrorDetail(TypedDict):
    """In the shape of FastAPI's own errors, which generated clients expect."""

    loc: list[str | int]
    msg: str
    type: str


class ErrorBody(TypedDict):
    detail: list[ErrorDetail]


class RequestError(Exception):
    """A client's mistake. `loc` leads from the body to it. The message may quote a cell, so it is never logged."""

    def __init__(self, message: str, *loc: str | int, status: int = 422) -> None:
        super().__init__(message)
        self.loc, self.status = loc, status

    @classmethod
    def of_rows(cls, error: ValueError) -> Self:
        if not isinstance(error, CellError):
            return cls(str(error), "rows")
        message = _FLAG_AS_CURE.sub("Send a JSON number or an ISO date.", str(error))
        return cls(message, "rows", error.row, *([] if error.column is None else [error.column]))

    def body(self) -> ErrorBody:
        kind = "too_large" if self.status == 413 else "value_error"
        return {"detail": [{"loc": ["body", *self.loc], "msg": str(self), "type": kind}]}


def parse(body: bytes) -> PredictRequest:
    try:
        # For 1,000 rows, `model_validate_json` takes a third longer. NaN passes: Python writes a missing number so.
        request = PredictRequest.model_validate(from_json(body, cache_strings="keys"))
    except ValidationError as error:
        raise _with_cure(error) from None
    except ValueError as error:
        raise RequestError(f"The body is not JSON: {error}.") from None
    if (rows := len(request.rows)) > (most := MAX_EXPLAINED_ROWS if request.reasons else MAX_ROWS):
        limit = f"the limit{' with reasons' * bool(request.reasons)} is {most:,}"
        raise RequestError(f"There are {rows:,} rows, and {limit}. Send them in parts.", "rows", status=413)
    return request


def _with_cure(error: ValidationError) -> RequestError:
    first = error.errors()[0]
    name = str(first["loc"][0]) if first["loc"] else "rows"
    if first["type"] == "too_short":
        return RequestError("The list of rows is empty. Send at least one.", name)
    unknown = f"There is no option {name!r:.60}. The options are coverage and reasons."
    return RequestError(_CURES.get(name, unknown), name[:60])
