"""What the service says of itself: /model, and the OpenAPI document.

OpenAPI viewers render descriptions as Markdown, so names from the user's table appear only as keys and values.
"""

from importlib.metadata import version
from typing import Any

from foldwise.fitted.record import Fitted
from foldwise.serve.question import MAX_EXPLAINED_ROWS, MAX_REASONS, MAX_ROWS

Json = dict[str, Any]

_NUMBER, _STRING = {"type": "number"}, {"type": "string"}
# For each kind: its JSON types, what it is, and an example that comes from no training row.
_CELLS: dict[str, tuple[list[str], str, Any]] = {
    "number": (["number", "string", "boolean"], "A number, or a string that spells one.", 0),
    "boolean": (["boolean", "string", "number"], "True or false, yes or no, 1 or 0.", False),
    "category": (["string", "number", "boolean"], "A category. A new one counts as unknown.", None),
    "date": (["string", "number"], "A date, with or without a time.", "2024-01-31T14:30:00"),
    "text": (["string", "number", "boolean"], "Free text.", "some words"),
}


def model_facts(fitted: Fitted, max_bytes: int) -> Json:
    """Not the whole summary, whose findings and insights quote the training table."""
    target, results, conformal = fitted.target, fitted.results, fitted.decision.conformal
    return {
        "task": target.task,
        "target": target.name,
        "classes": target.classes.tolist() or None,
        "positive": None if target.positive is None else target.classes[target.positive].item(),
        "columns": {column.name: column.kind for column in fitted.schema.columns},
        "chosen": results.ranking.chosen,
        "metric": results.setup.metric,
        "test": results.test,
        "limits": {
            "body_bytes": max_bytes,
            "rows": MAX_ROWS,
            "rows_with_reasons": MAX_EXPLAINED_ROWS,
            "coverage": None if conformal is None else float(conformal.coverages[-1]),
        },
    }


def openapi_document(fitted: Fitted, max_bytes: int) -> Json:
    limits = f"{max_bytes:,} bytes or {MAX_ROWS:,} rows, or {MAX_EXPLAINED_ROWS} rows with reasons"
    predict = {
        "operationId": "predict",
        "summary": "Predict some rows",
        "requestBody": {"required": True, **_content("The rows, and options.", _named("Question"))},
        "responses": {
            "200": _content("An item for each row, in order.", _named("Answer")),
            "413": _content(f"The body is over {limits}.", _named("Refusal")),
            "422": _content("A mistake. For a cell, `loc` ends with its row, from 0, and column.", _named("Refusal")),
        },
    }
    mistake = _object({"loc": _list({"type": ["string", "integer"]}), "msg": _STRING, "type": _STRING})
    return {
        "openapi": "3.1.0",
        "info": {"title": "foldwise", "version": version("foldwise")},
        "paths": {
            "/predict": {"post": predict},
            "/health": _getter("health", "Whether the service is ready", _object({"status": {"const": "ok"}})),
            "/model": _getter("model", "The model's task, columns, test scores and limits", {"type": "object"}),
        },
        "components": {
            "schemas": {
                "Row": _row(fitted),
                "Question": _question(fitted),
                "Answer": _answer(fitted),
                "Refusal": _object({"detail": _list(mistake)}),
            }
        },
    }


def _row(fitted: Fitted) -> Json:
    cells = {}
    for column in fitted.schema.columns:
        types, description, _ = _CELLS[column.kind]
        cells[column.name] = {"type": [*types, "null"], "description": description}
    return _object(cells) | {"description": "Null is a missing value. Other keys are ignored."}


def _question(fitted: Fitted) -> Json:
    bounds = "an interval" if fitted.target.task == "regression" else "a set of classes"
    rows = _list(_named("Row")) | {"minItems": 1, "maxItems": MAX_ROWS, "description": "An object for each row."}
    coverage = {"type": ["number", "null"], "exclusiveMinimum": 0, "exclusiveMaximum": 1}
    reasons = {"type": ["integer", "null"], "minimum": 0, "maximum": MAX_REASONS}
    options = {
        "coverage": coverage | {"description": f"Adds {bounds} that holds the truth in this share of rows."},
        "reasons": reasons | {"description": "Adds up to this many sentences on what moved each prediction."},
    }
    example = {"rows": [{column.name: _CELLS[column.kind][2] for column in fitted.schema.columns}]}
    return _object({"rows": rows}, options) | {"additionalProperties": False, "examples": [example]}


def _answer(fitted: Fitted) -> Json:
    amount = {"type": ["number", "null"]}  # null past the range of a float
    reasons, warnings = _list(_list(_STRING)), _list(_STRING)
    if fitted.target.task == "regression":
        intervals = _list(_list(amount) | {"minItems": 2, "maxItems": 2})
        return _object(
            {"predictions": _list(amount), "warnings": warnings}, {"intervals": intervals, "reasons": reasons}
        )
    labels = _list({"enum": fitted.target.classes.tolist()})
    probabilities = _list(_list(_NUMBER)) | {"description": "For each row, in the order of `classes`."}
    always = {"predictions": labels, "probabilities": probabilities, "classes": labels, "warnings": warnings}
    return _object(always, {"sets": _list(labels), "reasons": reasons})


def _getter(name: str, summary: str, schema: Json) -> Json:
    return {"get": {"operationId": name, "summary": summary, "responses": {"200": _content("Success.", schema)}}}


def _content(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}
