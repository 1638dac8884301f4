"""What the service says of itself: /model, the OpenAPI document, and /docs, which shows that document with a form.

OpenAPI viewers render descriptions as Markdown, so names from the user's table appear only as keys and values.
"""

import json
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Literal, NotRequired, TypedDict

from jinja2 import StrictUndefined, Template
from pydantic import Field, TypeAdapter

from foldwise.fitted.record import Fitted
from foldwise.report.rendering import script_digest
from foldwise.serve.request import MAX_EXPLAINED_ROWS, MAX_ROWS, ErrorBody, PredictRequest
from foldwise.store.records import Annotation, Json

_REFERENCE = "#/components/schemas/{model}"
# For each kind: its JSON types, what it is, and an example that comes from no training row.
_CELLS: dict[str, tuple[list[str], str, object]] = {
    "number": (["number", "string", "boolean"], "A number, or a string that spells one.", 0),
    "boolean": (["boolean", "string", "number"], "True or false, yes or no, 1 or 0.", False),
    "category": (["string", "number", "boolean"], "A category. A new one counts as unknown.", None),
    "date": (["string", "number"], "A date, with or without a time.", "2024-01-31T14:30:00"),
    "text": (["string", "number", "boolean"], "Free text.", "some words"),
}
_SCRIPT = """
const [request, send, answer] = ["request", "send", "answer"].map((id) => document.getElementById(id));
send.addEventListener("click", async () => {
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch("predict", { method: "POST", headers, body: request.value });
    answer.textContent = `Status ${response.status}\\n${await response.text()}`;
  } catch (error) {
    answer.textContent = error;
  }
});
"""


class RegressionAnswer(TypedDict):
    """A number past the range of a float is null."""

    predictions: list[float | None]
    warnings: list[str]
    intervals: NotRequired[list[Annotated[list[float | None], Field(min_length=2, max_length=2)]]]
    reasons: NotRequired[list[list[str]]]


class ClassificationAnswer[Label](TypedDict):
    """Each row's probabilities are in the order of `classes`."""

    predictions: list[Label]
    probabilities: list[list[float]]
    classes: list[Label]
    warnings: list[str]
    sets: NotRequired[list[list[Label]]]
    reasons: NotRequired[list[list[str]]]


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
    health = {"type": "object", "properties": {"status": {"const": "ok"}}, "required": ["status"]}
    return {
        "openapi": "3.1.0",
        "info": {"title": "foldwise", "version": version("foldwise")},
        "paths": {
            "/predict": {"post": predict},
            "/health": _getter("health", "Whether the service is ready", health),
            "/model": _getter("model", "The model's task, columns, test scores and limits", {"type": "object"}),
        },
        "components": {"schemas": _schemas(fitted)},
    }


def _schemas(fitted: Fitted) -> Json:
    answer: Annotation = RegressionAnswer
    if classes := tuple(fitted.target.classes.tolist()):
        answer = ClassificationAnswer[Literal[classes]]  # type: ignore[valid-type]
    schemas: Json = {
        name: TypeAdapter(annotation).json_schema(ref_template=_REFERENCE) | {"title": name}
        for name, annotation in {"Question": PredictRequest, "Answer": answer, "Refusal": ErrorBody}.items()
    }
    schemas |= schemas["Refusal"].pop("$defs")
    # A row is checked by the table's readers, and may have too many columns to be worth a Pydantic model.
    kinds = {column.name: _CELLS[column.kind] for column in fitted.schema.columns}
    cells = {name: {"type": [*types, "null"], "description": text} for name, (types, text, _) in kinds.items()}
    description = "Null is a missing value. Other keys are ignored."
    schemas["Row"] = {"type": "object", "properties": cells, "required": list(cells), "description": description}
    schemas["Question"]["properties"]["rows"] |= {"items": _named("Row"), "maxItems": MAX_ROWS}
    schemas["Question"]["examples"] = [{"rows": [{name: example for name, (_, _, example) in kinds.items()}]}]
    return schemas


def _getter(name: str, summary: str, schema: Json) -> Json:
    return {"get": {"operationId": name, "summary": summary, "responses": {"200": _content("Success.", schema)}}}


def _content(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _named(name: str) -> Json:
    return {"$ref": _REFERENCE.format(model=name)}


def docs_page(document: Json, facts: Json) -> str:
    """It loads nothing, so it works offline."""
    source, schemas = (files("foldwise.serve") / "page.html").read_text("utf-8"), document["components"]["schemas"]
    return Template(source, autoescape=True, undefined=StrictUndefined).render(
        facts=facts,
        schemas=schemas,
        responses=document["paths"]["/predict"]["post"]["responses"],
        example=json.dumps(schemas["Question"]["examples"][0], indent=2, ensure_ascii=False),
        script=_SCRIPT,
        digest=script_digest(_SCRIPT),
    )
