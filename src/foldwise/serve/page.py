"""/docs: the OpenAPI document as a page with a form. It loads nothing, so it works offline."""

import json
from importlib.resources import files

from jinja2 import StrictUndefined, Template

from foldwise.report.rendering import script_digest
from foldwise.serve.document import Json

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


def docs_page(document: Json, facts: Json) -> str:
    source, schemas = (files("foldwise.serve") / "page.html").read_text("utf-8"), document["components"]["schemas"]
    return Template(source, autoescape=True, undefined=StrictUndefined).render(
        facts=facts,
        schemas=schemas,
        responses=document["paths"]["/predict"]["post"]["responses"],
        example=json.dumps(schemas["Question"]["examples"][0], indent=2, ensure_ascii=False),
        script=_SCRIPT,
        digest=script_digest(_SCRIPT),
    )
